"""What runs the functions that JAX traces: the native core, or XLA."""

from bayesmix.backends.choice import current, preferred, traced, using

__all__ = ["current", "preferred", "traced", "using"]
