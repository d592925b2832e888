"""Another name for `bayesmix.density.conditionals`."""

from bayesmix.density.conditionals import *  # noqa: F403
