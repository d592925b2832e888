"""The `Mixture` spec, and how it becomes a Target and a hierarchical NumPyro program."""
