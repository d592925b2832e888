"""Users' own NumPyro programs, and the checks that they are mixtures."""
