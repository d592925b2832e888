"""Families of answers, levels and counts."""
