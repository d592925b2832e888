"""The public verbs: fit, select, compare and simulate."""
