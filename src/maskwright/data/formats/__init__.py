"""File formats, each read as rows."""
