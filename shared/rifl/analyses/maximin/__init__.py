"""Maximin: the linear model that does best under the worst mixture of the sites.

Sources fit their models; the population that the model is for multiplies them by its covariance; sources
that fitted a lasso then correct its bias along those vectors. A known covariance spares the second round.
"""
