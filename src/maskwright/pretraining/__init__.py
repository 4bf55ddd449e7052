"""Pretraining a masked language model, and the tools for its corpus and tokenizer."""
