"""From scores to verdicts and reports."""
