"""The average treatment effect in a target population, which is a site of its own."""
