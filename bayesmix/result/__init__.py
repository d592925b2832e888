"""What `fit`, `select` and `cluster` return."""
