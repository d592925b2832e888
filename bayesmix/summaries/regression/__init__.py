"""What regressions, gates and random effects predict."""
