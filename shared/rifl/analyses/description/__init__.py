"""A description, in one round: each site sends its patient flow, Table 1 and outcome, by arm."""
