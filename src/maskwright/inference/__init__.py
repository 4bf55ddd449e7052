"""Putting a model to work. Only `native` imports torch, so an exported model needs none."""
