"""Metrics in NumPy. Each takes a weight for every example, so a bootstrap only reweights."""
