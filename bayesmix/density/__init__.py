"""The seam between models and engines: a `Target`, and the pass over rows that evaluates it."""
