"""Answers about a fit, each a function of its `Record`."""
