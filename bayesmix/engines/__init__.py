"""From a Target and its rows to Draws. No engine knows about any family."""
