"""`Fit`, and how it is labelled and shown."""
