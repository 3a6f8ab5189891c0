"""Keeping step with the coordinator, by network or by carried files."""
