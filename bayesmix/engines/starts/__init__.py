"""The start search that every engine begins with."""

from bayesmix.engines.starts.sample import SAMPLE_ROWS
from bayesmix.engines.starts.seeding import Seeder
from bayesmix.engines.starts.stages import Found, Settings, require_starts, search

__all__ = ["SAMPLE_ROWS", "Found", "Seeder", "Settings", "require_starts", "search"]
