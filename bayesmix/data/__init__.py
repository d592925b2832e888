"""From the user's table to `Rows` of floats, and a frozen `Schema` that reads new tables alike."""
