"""Feasibility, in one round: each site says how its columns suit a draft study, and counts its patients."""
