"""Absolute risks, in one round: each site sends its arms' curves, and their differences at the horizon."""
