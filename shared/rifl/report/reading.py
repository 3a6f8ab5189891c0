"""What a target leads with, and what that shows."""

from statistics import NormalDist

from rifl.results.findings import Findings
from rifl.results.targets import Headline, Interval, Standing, Target

_normal_quantile = NormalDist().inv_cdf


def stated(study: Findings) -> list[Findings]:
    """Each analysis on its own, without the levels of its subgroups."""
    names = {analysis.name for analysis in study.analyses}
    return [one for one in study.each() if one.analyses[0].subgroup_of not in names]


def leading(study: Findings) -> list[Findings]:
    """The primary analyses. If none is marked, the first with an effect of interest, or else the first."""
    each = stated(study)
    effects = [one for one in each if one.analysis != "description" and not is_control(one)]
    return [one for one in each if one.analyses[0].role == "primary"] or (effects or each)[:1]


def is_control(findings: Findings) -> bool:
    return findings.analyses[0].role == "negative_control"


def headline(target: Target) -> Headline | None:
    """Maximin results, and those of method version 1, lead with their one interval."""
    if target.headline or target.interval is None:
        return target.headline
    ends = target.interval
    return Headline(lower=ends.lower, upper=ends.upper, basis="guaranteed", estimate=target.estimate)


def has_scale(findings: Findings) -> bool:
    """Without one, no effect could be 0 or 1, and nothing is said of it."""
    return findings.measure != "estimate"


def shows_an_effect(findings: Findings, target: Target) -> bool:
    lead = headline(target)
    return has_scale(findings) and lead is not None and target.null not in lead


def lost_to_doubt(target: Target) -> bool:
    """The guaranteed interval leaves out no effect, but the wider headline does not."""
    lead = target.headline
    return bool(lead and target.interval and target.null in lead and target.null not in target.interval)


def may_tip(findings: Findings, target: Target) -> bool:
    """Whether a tipping point would mean anything."""
    return has_scale(findings) and target.interval is not None and not lost_to_doubt(target)


def estimated(target: Target) -> list[Standing]:
    """The sites that have an estimate, lowest first."""
    sites = (site for site in target.sites if site.estimate is not None and site.se is not None)
    return sorted(sites, key=lambda site: site.estimate or 0)


def own_interval(findings: Findings, site: Standing) -> Interval:
    """Of a site that has an estimate, at the study's level."""
    assert site.estimate is not None and site.se is not None
    reach = _normal_quantile(1 - findings.alpha / 2) * site.se
    return Interval(lower=site.estimate - reach, upper=site.estimate + reach)
