"""Detects the format of a data file or folder, and reads it as a table."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from maskwright.data.files import ABOUT_THE_DATA, files_under
from maskwright.data.formats import conll, delimited, excel, race, records, squad
from maskwright.data.formats.text import NotText, TextFile, open_text
from maskwright.data.rows import Row, RowError
from maskwright.data.settings import DataSettings
from maskwright.data.table import Table
from maskwright.errors import require


def read_table(
    path: Path,
    settings: DataSettings,
    labelled: bool,
    part_rows: int | None = None,
    quiet: bool = False,
) -> Table:
    table = Table(
        str(path), settings.skip_bad if labelled else None, quiet=quiet, part_rows=part_rows
    )
    if path.is_dir():
        return _folder(table, path, settings, labelled)
    require(path.is_file(), f"{path}: is not a regular file; data is read more than once")
    if excel.is_workbook(path):
        return excel.read_sheet(table, path, settings)
    require(settings.sheet is None, f"--sheet applies to Excel files, and {path} is not one")
    if records.is_parquet(path):
        return table.started("Parquet", records.parquet_rows(path))
    file = open_text(path, settings.encoding)
    if file.guessed:
        table.note(file.notice)
    form = records.json_form(file)
    if form == "json":
        content = records.json_content(file)
        if squad.is_squad(content):
            return table.filled("SQuAD", squad.squad_rows(content))
        table.filled("JSON", records.json_rows(content))
    elif form == "lines":
        table.started("JSON Lines", records.json_lines_rows(file))
    elif conll.is_conll(file, settings, labelled):
        return conll.read_sentences(table, file, settings)
    elif _is_plain(file, settings, labelled):
        lines = (
            Row(f"line {n}", {"text": text.rstrip("\n")}) for n, text in enumerate(file.lines(), 1)
        )
        return table.started("one text a line", lines)
    else:
        return _delimited(table, file, settings, labelled)
    return race.by_question(table.filled(table.form, table.rest)) if race.is_race(table) else table


def _is_plain(file: TextFile, settings: DataSettings, labelled: bool) -> bool:
    """Returns whether an unlabelled file is one text per line, with commas as punctuation."""
    explicit = settings.text or settings.delimiter or settings.header
    if labelled or explicit or file.suffix in delimited.SUFFIXES:
        return False
    first = next((line for line in file.lines() if line.strip()), "")
    names = ["text", *settings.remembered.get("text", ())]
    named = any(delimited.has_column(first, name) for name in names if not name.isdecimal())
    return not named and "\t" not in first.strip()


def _delimited(table: Table, file: TextFile, settings: DataSettings, labelled: bool) -> Table:
    dialect = delimited.find_dialect(file, settings.delimiter, settings.quoting, settings.header)
    if dialect.width == 1 and not labelled:
        known = [*settings.text, *settings.remembered.get("text", ())]
        phrase = (
            dialect.header and " " in dialect.header[0].strip() and dialect.columns[0] not in known
        )
        header = [] if phrase and not settings.header else dialect.header
        dialect = replace(dialect, header=header, keeps_blanks=True)
    table.columns, table.separator = dialect.columns, dialect.separator
    table.has_header = bool(dialect.header)
    named = zip(dialect.columns, dialect.header, strict=False)
    table.unnamed = [column for column, name in named if not name.strip()]
    return table.started(str(dialect), delimited.delimited_rows(file, table.note, dialect))


def _folder(table: Table, folder: Path, settings: DataSettings, labelled: bool) -> Table:
    files = []
    for path in files_under(folder):
        if ABOUT_THE_DATA.fullmatch(path.name):
            table.note(f"passed over {path.relative_to(folder)}, which describes the data")
        else:
            files.append(path)
    require(files, f"{table.name}: this folder holds no text files")
    first = next(_file_rows(folder, files[:1], settings))
    if isinstance(first, Row) and race.is_race_text(str(first.cells["text"])):
        passages = (race.passage_row(row) for row in _file_rows(folder, files, settings))
        return race.by_question(table.filled("RACE", passages))
    require(
        not labelled or any(path.parent != folder for path in files),
        f"{table.name}: holds neither a folder for each class nor a file named train; "
        "name the data file itself",
    )
    form = "a folder for each class" if labelled else "a text a file"
    return table.started(form, _file_rows(folder, files, settings))


def _file_rows(folder: Path, files: list[Path], settings: DataSettings) -> Iterator[Row | RowError]:
    for path in files:
        inner = path.relative_to(folder)
        try:
            text = "".join(open_text(path, settings.encoding).lines())
        except NotText as error:
            yield RowError(inner.as_posix(), error.reason)
        else:
            label = {"label": inner.parts[0]} if inner.parts[1:] else {}
            yield Row(inner.as_posix(), {"file": inner.as_posix(), "text": text, **label})
