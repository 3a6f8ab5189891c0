"""The sites' diagnostics of imputation and weights, taken together."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rifl.results.sites import SiteReport


class TermBalance(NamedTuple):
    """Standardised differences, averaged over sites."""

    before: float
    after: float
    error: float  # of `after`, had treatment been randomised
    largest: float  # after, at any one site


def pooled_balance(sites: Sequence[SiteReport]) -> dict[str, TermBalance]:
    """By term. An imbalance that small sites share is lost in chance at each, and shows only here."""
    found: dict[str, list[tuple[float, float, float]]] = defaultdict(list)
    for steps in (site.steps for site in sites):
        if steps and steps.effective_sizes:
            precision = 1 / sum(1 / size for size in steps.effective_sizes)
            for term, (before, after) in steps.balance.items():
                found[term].append((precision, before, after))
    pooled = {}
    for term, entries in found.items():
        total = sum(precision for precision, _, _ in entries)
        before, after = (sum(entry[0] * entry[at] for entry in entries) / total for at in (1, 2))
        pooled[term] = TermBalance(before, after, total**-0.5, max(abs(entry[2]) for entry in entries))
    return pooled


def pooled_preferences(sites: Sequence[SiteReport]) -> list[list[float]]:
    """For the untreated and the treated, the share in each tenth of the preference score."""
    given = [site.steps.preferences for site in sites if site.steps and site.steps.preferences]
    arms = ([max(sum(counts), 0) for counts in zip(*arm, strict=True)] for arm in zip(*given, strict=True))
    return [[count / (sum(arm) or 1) for count in arm] for arm in arms]
