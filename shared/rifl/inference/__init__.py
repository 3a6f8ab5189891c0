"""Site estimates in, intervals out. No files, network, clock or database.

Notation, here and in docs/methods.md: site l of L reports d coefficients t_l with covariance V_l. Of
those sites, n contribute to a target, each with an estimate b_l, a standard error s_l and a pooling weight
w_l. At least h sites are assumed to agree.

"The paper" is Guo, Li, Han and Cai (2025), Robust inference for federated meta-learning, JASA 120(551).
"""
