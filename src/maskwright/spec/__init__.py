"""Model configs and metadata, without the weights. Nothing here imports torch."""
