"""Writes the ensembles' predictions as GLUE submissions."""

import re
from pathlib import Path
from typing import Any

from maskwright.inference.predict import predict
from maskwright.studies.analysis.results import ensembles
from maskwright.studies.outline import Outline
from maskwright.studies.runner.folder import StudyFolder
from maskwright.studies.runner.runs import Chains


def submit(folder: StudyFolder, outline: Outline, chains: Chains, device: str) -> None:
    """Writes `glue.zip`, or one archive per arm and model if there are several."""
    groups = [cells for cells in ensembles(outline, folder.records(outline)) if cells[0].submit]
    owners = list(dict.fromkeys((cell.arm, cell.model) for cell in outline.cells))
    written = set[Path]()
    for cells in groups:
        first = cells[0]
        owner = f"{owners.index((first.arm, first.model)) + 1} {first.arm} {first.model}"
        name = "-".join(["glue", *re.findall(r"[\w.=]+", owner)])[:100] if owners[1:] else "glue"
        if (archive := folder.path / f"{name}.zip") not in written:
            archive.unlink(missing_ok=True)
        models = [folder.run(cell.run).model for cell in cells]
        own = chains.runs[first.run].options
        options: dict[str, Any] = {"device": device, "wnli": first.wnli, "long": own.get("long")}
        for data in first.submit:
            predict(models, data, archive, **options)
        written.add(archive)
