"""A posterior as a weighted set of modes: where chains start, what each mode weighs, and the pooled draws."""
