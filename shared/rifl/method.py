"""The method's version, and the constants that were set by simulation. Changing one raises the version."""

METHOD_VERSION = 2  # rises when the same answers and seed would give other numbers
