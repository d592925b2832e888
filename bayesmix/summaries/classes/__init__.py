"""What the classes are like, who is in them, and how they relate to other variables."""
