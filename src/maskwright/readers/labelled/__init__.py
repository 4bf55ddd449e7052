"""Labelled files to examples. Every format becomes a table first, and each task reads tables."""
