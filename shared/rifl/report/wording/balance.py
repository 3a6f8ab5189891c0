"""The consortium's balance after weighting, in the study's words."""

from dataclasses import replace
from statistics import NormalDist

from rifl.disclosure.diagnostics import BY_CHANCE
from rifl.report.wording import names
from rifl.results.findings import Findings
from rifl.results.sites import SiteReport
from rifl.results.steps import TermBalance, pooled_balance
from rifl.study.labels import Naming
from rifl.text import listing

USUAL_LIMIT = 0.1  # of a standardised difference, where the study states none


def pooled_sites(findings: Findings) -> list[SiteReport]:
    """Those that contributed. A site's own copy shows its diagnostics in any case."""
    return [site for site in findings.sites if site.steps and (site.status == "ok" or findings.own_site)]


def limit_of(naming: Naming) -> float:
    propensity = naming.model.propensity
    return (propensity and propensity.limits.standardised_difference) or USUAL_LIMIT


def named_balance(sites: list[SiteReport], naming: Naming) -> list[tuple[str, TermBalance]]:
    """Of the study's own terms, whatever else a site may have sent."""
    pooled, own = pooled_balance(sites), replace(naming, model=naming.model.propensity_model)
    return [
        (own.term(term, contrast=False), pooled[term.name]) for term in own.model.terms if term.name in pooled
    ]


def cautions(findings: Findings) -> list[str]:
    """A bias that sites share is one that no majority can outvote."""
    if (naming := names.naming(findings)) is None or not (
        terms := named_balance(pooled_sites(findings), naming)
    ):
        return []
    limit, z = limit_of(naming), NormalDist().inv_cdf(1 - BY_CHANCE / 2 / len(terms))
    apart = [name for name, term in terms if abs(term.after) > max(limit, z * term.error)]
    if not apart:
        return []
    return [
        f"After weighting, the arms still differ by over {limit:g} standard deviations in "
        f"{listing(apart, 8)}. The estimate may be confounded."
    ]
