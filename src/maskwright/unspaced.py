"""The scripts that put no spaces between words."""

import unicodedata

# As the inside of a regular expression's character class.
THAI_AND_LAO = "\u0e00-\u0eff"
UNSPACED = (
    THAI_AND_LAO
    + "\u0f00-\u109f"  # Tibetan, Myanmar
    + "\u1780-\u17ff"  # Khmer
    + "\u2e80-\u312f\u3190-\u9fff\uf900-\ufaff\uff00-\uff9f"  # Han, kana and their punctuation
    + "\U00020000-\U0003ffff"  # rarer Han
)


def is_mark(character: str) -> bool:
    """Whether the character is drawn on the one before it, as an accent or a vowel sign is."""
    return unicodedata.category(character).startswith("M")
