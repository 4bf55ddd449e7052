"""The fast recipe: a head on frozen features, and then training only while that pays."""
