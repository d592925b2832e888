"""Drawing tables from a model, and fitting it again."""
