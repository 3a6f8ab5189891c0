"""A result, with the ways to look at it."""

from rifl.analyses.findings import Findings


class Result(Findings):
    """What `rifl.combine` and the client return."""
