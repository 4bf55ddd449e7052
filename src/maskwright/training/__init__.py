"""The one training loop, with its schedule, checkpoints and devices."""
