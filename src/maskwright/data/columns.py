"""Detects a table's text and label columns. Ambiguity is an error that names the flag."""

import re
from collections.abc import Sequence

from maskwright.data.cells import list_of, number_of
from maskwright.data.rows import TEXT_NAMES, cell_text, listed
from maskwright.data.settings import DataSettings
from maskwright.data.table import Table
from maskwright.errors import InputError, flag, require
from maskwright.unspaced import UNSPACED

_PAIRS = (
    ("text", "text_pair"),
    ("text", "text2"),
    ("sentence1", "sentence2"),
    ("sentence_a", "sentence_b"),
    ("text_a", "text_b"),
    ("text1", "text2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("#1 string", "#2 string"),
    ("question", "sentence"),
    ("question", "candidate"),
    ("query", "passage"),
    ("anchor", "positive"),
    ("query", "document"),
)
_TEXT_NAMES = (*TEXT_NAMES, "message", "review", "comment", "comment_text", "tweet", "utterance")
PASSAGES = ("context", "passage", "paragraph", "article", "story", "document", "text")
LABEL_NAMES = ("label", "gold_label", "labels")
_LABEL_WORDS = re.compile(
    r"(?<![a-z])(labels?|class(es)?|categor(y|ies)|target|sentiment|intent|topics?|tags?|score"
    r"|rating|stars|quality|decision|is_duplicate|y)(?![a-z])"
)
_IDENTIFIER = re.compile(r"(.*[\W_])?(q?id|idx|index|key|no|unnamed: )\d*|#")
_WORDY = re.compile(rf"[^\W\d]\S*\s+\S|[{UNSPACED}]{{4}}")
_INDICATORS = {"0", "1", "0.0", "1.0", "true", "false", "yes", "no", "x"}
_SAMPLE = 2000


def given_or_remembered(table: Table, settings: DataSettings, name: str) -> list[str]:
    if names := getattr(settings, name):
        return table.named(names)
    found = [table.first_of(column) for column in settings.remembered.get(name, ())]
    # A numbered column may hold something else in another file.
    usable = [column for column in found if column and not column.isdecimal()]
    return usable if len(usable) == len(found) else []


def column_for(
    table: Table, settings: DataSettings, option: str, usual: Sequence[str], what: str | None
) -> list[str]:
    """Finds columns by option or usual name. If `what` is set, finding none is an error."""
    found = given_or_remembered(table, settings, option)
    if not found and (column := table.first_of(*usual)):
        found = [column]
    require(
        found or what is None,
        f"{table.name}: has no column for {what} (found {listed(table.columns)}); "
        f"name it with {flag(option)}",
    )
    return found


def text_and_pair(table: Table, settings: DataSettings) -> tuple[list[str], list[str]]:
    text = given_or_remembered(table, settings, "text")
    pair = given_or_remembered(table, settings, "text_pair")
    if text and (pair or settings.text or not settings.needs_pairs):
        return text, pair
    taken = [*pair, *table.named([*settings.label, *filter(None, [settings.group])])]
    if not pair:
        for names in _PAIRS:
            first, second = (table.first_of(name) for name in names)
            if first and second and not {first, second} & set(taken):
                return [first], [second]
    free = [column for column in table.columns if column not in taken]
    prose = [column for column in free if _is_prose(table, column)]
    prose = [column for column in prose if column not in table.unnamed] or prose
    named = [column for column in free if column.strip().lower() in _TEXT_NAMES]
    if settings.needs_pairs and not pair and len(prose) == 2:
        return prose[:1], prose[1:]
    sentences = [column for column in prose if _mean_words(table, column) >= 4]
    clear = sentences[0] if len(sentences) == 1 and sentences[0] in named else None
    if (plain := table.first_of("text") or clear) in free:
        if unused := [column for column in prose if column != plain]:
            table.note(f"not read: {listed(unused)}; --text or --text-pair would add such text")
        return [plain], pair
    left = free if len(free) == 1 and not _LABEL_WORDS.search(free[0].lower()) else []
    for found in (prose, named, left):
        if len(found) == 1:
            return found, pair
        if found:
            raise InputError(
                f"{table.name}: the columns {listed(found)} all look like text; name one with "
                "--text, or several to join them, or add --text-pair for a pair"
            )
    raise InputError(
        f"{table.name}: no column looks like the text (found {listed(table.columns)}); "
        "name it with --text"
    )


def label_columns(table: Table, settings: DataSettings, taken: Sequence[str]) -> list[str]:
    """Returns the label column, or one indicator column per label for multi-label data."""
    if known := given_or_remembered(table, settings, "label"):
        return known
    taken = [*taken, *table.named(filter(None, [settings.group]))]
    free = [column for column in table.columns if column not in taken]
    if settings.label_kind == "classes" and settings.class_names:
        marked = [column for name in settings.class_names if (column := table.first_of(name))]
        if len(marked) == len(settings.class_names):
            return marked
    usual = table.first_of(*LABEL_NAMES)
    if usual in free and not any(map(list_of, table.cells(usual)[:_SAMPLE])):
        return [usual]
    free = [column for column in free if table.cells(column)]
    indicators = [column for column in free if _is_indicator(table, column)]
    named = [column for column in free if _LABEL_WORDS.search(column.lower())]
    free = [column for column in free if not _IDENTIFIER.fullmatch(column.lower())]
    likely = [column for column in free if _could_be_label(table, column)] or free
    if named:
        likely = list(dict.fromkeys([*named, *indicators]))
    elif (
        table.has_header is not False and not settings.remembered.get("label", ["1"])[0].isdecimal()
    ):
        # The model's label column is absent, and other numbers would be mistaken for class ids.
        likely = [column for column in likely if number_of(table.cells(column)[0]) is None]
    several = len(indicators) >= (2 if settings.label_kind == "classes" else 3)
    if several and set(likely) <= set(indicators) and len(named) in (0, len(indicators)):
        return indicators
    if len(likely) == 1:
        return likely
    if likely:
        raise InputError(
            f"{table.name}: any of {listed(likely)} could be the label; name it with --label"
            + (", or name several for a column a label" if len(indicators) > 1 else "")
        )
    raise InputError(
        f"{table.name}: has no label column (found {listed(table.columns)}); name it with --label"
    )


def score_column(table: Table, settings: DataSettings, taken: Sequence[str]) -> list[str]:
    """Returns the score column, or [] if none could be one: every pair is then positive."""
    free = set(table.columns) - {*taken, *table.named(filter(None, [settings.group]))}
    possible = (
        _LABEL_WORDS.search(column.lower())
        or number_of(str(cells[0]).replace(",", ".")) is not None
        for column in free
        if (cells := table.cells(column)) and not _IDENTIFIER.fullmatch(column.lower())
    )
    if settings.label or any(possible):
        return label_columns(table, settings, taken)
    table.note("has no scores, so each pair is taken to match")
    return []


def _is_prose(table: Table, column: str) -> bool:
    cells = table.cells(column)[:_SAMPLE]
    texts = [cell_text(cell) or "" for cell in cells]
    if column.strip().lower() in LABEL_NAMES or 10 * len(cells) < min(len(table.rows), _SAMPLE):
        return False
    if not texts or sum(bool(_WORDY.search(text)) for text in texts) < 0.4 * len(texts):
        return False
    words = _mean_words(table, column)
    if _LABEL_WORDS.search(column.lower()) and words < 8:
        return False
    # Class names can have spaces too, but they are short, and recur.
    return words >= 4 or len(set(texts)) > 0.5 * len(texts)


def _mean_words(table: Table, column: str) -> float:
    cells = table.cells(column)[:_SAMPLE]
    return sum(len((cell_text(cell) or "").split()) for cell in cells) / max(len(cells), 1)


def _is_indicator(table: Table, column: str) -> bool:
    return {str(cell).strip().lower() for cell in table.cells(column)} <= _INDICATORS


def _could_be_label(table: Table, column: str) -> bool:
    cells = table.cells(column)
    if len(cells) < 0.5 * len(table.rows):
        return _is_indicator(table, column)
    distinct = len({str(cell).strip().casefold() for cell in cells})
    numbers = [number_of(str(cell).replace(",", ".")) for cell in cells[:_SAMPLE]]
    measured = None not in numbers and any(n is not None and not n.is_integer() for n in numbers)
    return measured or 1 < distinct <= max(2, len(cells) // 2)
