"""What the training loop optimises: batches, losses and held-out scores."""
