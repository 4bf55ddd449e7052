"""What a model is, apart from its weights. Nothing here imports torch."""
