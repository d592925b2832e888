"""The quick search of `bm.cluster`: which models suit a table, the BIC of one, and the order in which to try them."""
