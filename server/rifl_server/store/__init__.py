"""The database, which is the only state."""
