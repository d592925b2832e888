"""The No-U-Turn sampler: its engine, its chains and their warm-up."""

from bayesmix.engines.nuts.engine import NUTS

__all__ = ["NUTS"]
