"""Users' files and frames as examples. Each becomes a table first, and each task reads tables."""
