"""The prose that ships inside Python: its help topics, and the standard library's docstrings."""

import ast
import json
import re
import sysconfig
import tokenize
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_NOT_THE_LIBRARY = {"site-packages", "dist-packages", "test", "tests", "idle_test", "pydoc_data"}
_NOT_PROSE = re.compile(r">>>|[-=*~_+]{4}")
_MIN_WORDS = 4


def write_prose(path: Path) -> Path:
    lines = (json.dumps({"text": text}) + "\n" for text in python_prose())
    path.write_text("".join(lines), encoding="utf-8")
    return path


def python_prose() -> Iterator[str]:
    """Yields one document per help topic and module. Modules are parsed, never imported."""
    with suppress(ImportError):
        from pydoc_data.topics import topics

        yield from filter(None, map(_paragraphs, topics.values()))
    library = Path(sysconfig.get_path("stdlib"))
    for folder in [library, *sorted(library.iterdir())]:
        if folder.is_dir() and folder.name not in _NOT_THE_LIBRARY:
            for path in sorted(folder.glob("*.py" if folder == library else "**/*.py")):
                wanted = _NOT_THE_LIBRARY.isdisjoint(path.relative_to(library).parts)
                if wanted and (text := _paragraphs("\n\n".join(_docstrings(path)))):
                    yield text


def _docstrings(path: Path) -> Iterator[str]:
    try:
        with tokenize.open(path) as source, warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source.read())
    except (OSError, SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield ast.get_docstring(node) or ""


def _paragraphs(text: str) -> str:
    """Returns one paragraph per line, without code samples and tables."""
    blocks = (block.split() for block in re.split(r"\n\s*\n", text) if not _NOT_PROSE.search(block))
    joined = "\n".join(" ".join(words) for words in blocks if len(words) >= _MIN_WORDS)
    return joined.encode(errors="ignore").decode()
