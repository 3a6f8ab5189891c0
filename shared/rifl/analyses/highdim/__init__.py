"""High-dimensional RIFL: debiased lasso estimates, then the debiased distance between each pair of sites."""
