"""Variational inference: its engine, its optimiser and the correction of its draws."""

from bayesmix.engines.svi.engine import SVI

__all__ = ["SVI"]
