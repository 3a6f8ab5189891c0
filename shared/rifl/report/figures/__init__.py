"""Each figure is a function from findings to a drawing."""
