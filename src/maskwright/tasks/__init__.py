"""One file a task: its examples, its loss and its metrics."""
