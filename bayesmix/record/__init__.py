"""All that a fit holds, and how rows, other variables and uncertainty are read from it."""
