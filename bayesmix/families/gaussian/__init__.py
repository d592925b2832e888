"""Normal components in all their forms, and the families that are built on them."""
