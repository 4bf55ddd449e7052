"""Token shards, and the sequences that are made from them. NumPy only."""
