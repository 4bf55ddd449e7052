"""Using a model. Only `backends.pytorch` imports torch, so an exported model needs none."""
