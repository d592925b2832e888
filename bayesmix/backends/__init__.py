"""What runs the functions that JAX traces: the native core, or XLA."""

from bayesmix.backends.choice import after_fit, current, for_each_draw, preferred, traced, using

__all__ = ["after_fit", "current", "for_each_draw", "preferred", "traced", "using"]
