"""The public verbs: each wires the parts below it and reads like the recipe."""
