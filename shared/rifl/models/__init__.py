"""Patient arrays in, fits out. No files, network, clock or database."""
