"""A model folder's README. It is for sharing, so it holds none of the user's text, and no path."""

from collections.abc import Mapping, Sequence


def card_text(
    title: str, header: Mapping[str, str | None], about: Sequence[str], rows: Mapping[str, object]
) -> str:
    lines = [
        "---",
        "library_name: transformers",
        *(f"{key}: {value}" for key, value in header.items() if value),
        "---",
        f"# {title}",
        "",
        *about,
        "",
        "| Item | Value |",
        "|---|---|",
        *(f"| {name} | {value} |" for name, value in rows.items()),
    ]
    return "\n".join(lines) + "\n"
