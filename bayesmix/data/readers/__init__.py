"""Files as tables, for `bm.read` and the command line alike. Nothing here imports JAX."""
