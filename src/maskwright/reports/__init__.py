"""Self-contained HTML reports, with no scripts or external assets."""
