"""The packed batch, the encoder, its heads, and model folders."""
