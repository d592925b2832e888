"""The parameters as tables, as printed text, and as ArviZ reads them."""
