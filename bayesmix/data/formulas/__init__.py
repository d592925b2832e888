"""Formulas: their text, their factors, and the design matrices that they make."""
