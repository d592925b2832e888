"""Probabilities of tails, intervals and boxes, for values that were censored, binned or truncated."""
