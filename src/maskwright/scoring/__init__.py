"""Metrics in NumPy. Each takes per-example weights, so a bootstrap only reweights."""
