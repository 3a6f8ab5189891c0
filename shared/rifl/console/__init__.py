"""What the coordinator's console and the hospital's have in common: their look and their protections."""
