"""From your own text to a tested RoBERTa-style encoder."""
