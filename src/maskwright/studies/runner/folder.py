"""A study's folder: its outline, and a record of each finished or failed run."""

from dataclasses import asdict
from pathlib import Path

from maskwright.storage import LOCK, PARTIAL, discard, read_versioned, require_vacant, write_json
from maskwright.studies.outline import Cell, Outline, Record
from maskwright.training.run_folder import RunFolder

FORMAT_VERSION = 1
STUDY_FILE = "study.json"


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.file, self.prepared = path, path / STUDY_FILE, path / "prepared"
        self.speed = path / "speed.json"

    def require_usable(self) -> None:
        if self.file.exists():
            self.outline()
        else:
            require_vacant(self.path, ignoring=(LOCK, STUDY_FILE + PARTIAL))

    def outline(self) -> Outline:
        fields = read_versioned(self.file, FORMAT_VERSION)
        del fields["format_version"]
        fields["cells"] = [Cell(**cell) for cell in fields["cells"]]
        return Outline(**fields)

    def store_outline(self, outline: Outline) -> None:
        write_json(self.file, {"format_version": FORMAT_VERSION, **asdict(outline)})

    def run(self, key: str) -> RunFolder:
        return RunFolder(self.path / "runs" / key)

    def log(self, key: str) -> Path:
        return self.run(key).path.with_suffix(".log")

    def record(self, key: str) -> Record | None:
        if not (path := self.run(key).path.with_suffix(".json")).exists():
            return None
        fields = read_versioned(path, FORMAT_VERSION)
        del fields["format_version"]
        return Record(**fields)

    def records(self, outline: Outline) -> dict[str, Record]:
        return {key: record for key in outline.parents if (record := self.record(key))}

    def is_done(self, key: str) -> bool:
        return bool((record := self.record(key)) and not record.error)

    def store_record(self, key: str, record: Record) -> None:
        path = self.run(key).path.with_suffix(".json")
        write_json(path, {"format_version": FORMAT_VERSION, **asdict(record)})

    def has_weights(self, key: str) -> bool:
        return self.run(key).model.exists()

    def clear(self, key: str) -> None:
        discard(self.run(key).path)

    def trim(self, key: str, keep_model: bool) -> None:
        run = self.run(key)
        stages = [stage.path for stage in run.earlier_stages]
        for folder in (run.checkpoints.folder, *stages, *([] if keep_model else [run.model])):
            discard(folder)

    def clear_if_trimmed(self, key: str) -> None:
        """Clears a finished run whose weights were deleted, so that it starts over."""
        run = self.run(key)
        if run.result.exists() and not run.has_results:
            self.clear(key)

    def discard_prepared(self) -> None:
        discard(self.prepared)
