"""Models, each of which becomes a Target once it has met its data."""
