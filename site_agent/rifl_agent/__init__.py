"""A hospital's agent: the only package that opens patient data."""
