"""Reads files and data frames as tables, which each task's schema turns into examples."""
