"""Priors on z that tie rows together, or that differ between known groups."""
