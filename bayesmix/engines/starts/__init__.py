"""The start search that every engine begins with."""

from bayesmix.engines.starts.sample import SAMPLE_ROWS
from bayesmix.engines.starts.seeding import Seeder
from bayesmix.engines.starts.stages import SearchResult, Settings, require_starts, search

__all__ = ["SAMPLE_ROWS", "SearchResult", "Seeder", "Settings", "require_starts", "search"]
