"""Wrappers that say how the values of a family were recorded."""
