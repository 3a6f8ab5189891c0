"""Regression, in one round: each site fits the study's model and sends coefficients and their covariance."""
