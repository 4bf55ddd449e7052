"""Training, loading and extending tokenizers."""
