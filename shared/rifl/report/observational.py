"""What the sites released of their imputations and weights, for one analysis."""

from statistics import fmean

from rifl.disclosure.description import count_sd
from rifl.disclosure.diagnostics import Limit
from rifl.report.exhibits import Exhibit
from rifl.report.figures.balance import love_plot, overlap
from rifl.report.scale import NOTHING
from rifl.report.tables import Table
from rifl.report.wording import names
from rifl.report.wording.balance import limit_of, named_balance, pooled_sites
from rifl.results.findings import Findings
from rifl.results.sites import SiteReport
from rifl.results.steps import TermBalance, pooled_preferences
from rifl.study.labels import Naming
from rifl.text import listing

MOST_TERMS = 30  # in the plot
_LIMITS: dict[Limit, str] = {
    "standardised_difference": "balance",
    "effective_size": "effective size",
    "equipoise": "equipoise",
}


def exhibits(findings: Findings) -> list[Exhibit]:
    if (naming := names.naming(findings)) is None or not naming.model.steps:
        return []
    sites = pooled_sites(findings)
    noisy = " The numbers carry noise that protects patients." if any(s.protected for s in sites) else ""
    found = [
        Exhibit(
            "Values imputed",
            _missing(sites, naming),
            f"Among the patients analysed. The other covariates have few gaps, or none.{noisy}",
        ),
        Exhibit(
            "Fraction of missing information",
            _information(findings, sites),
            f"The share of a site's variance that is due to the missing values.{noisy}",
        ),
    ]
    if (propensity := naming.model.propensity) is None:
        return found
    terms = named_balance(sites, naming)
    worst = sorted(terms, key=lambda entry: -max(abs(entry[1].before), abs(entry[1].after)))[:MOST_TERMS]
    treatment = naming.model.variables[propensity.treatment]
    arms = [
        f"{naming.covariate(treatment)}: {naming.level(treatment, level)}" for level in treatment.categories
    ]
    averaged = "Standardised differences, treated less untreated"
    averaged += "." if findings.own_site else ", averaged over the sites that contributed."
    exact = " Overlap weights from a logistic model balance each of its terms exactly."
    return [
        *found,
        Exhibit(
            "Balance before and after weighting",
            love_plot(worst, limit_of(naming)),
            averaged + (f" These are the {MOST_TERMS} largest." if len(terms) > MOST_TERMS else ""),
        ),
        Exhibit(
            "Standardised differences",
            _balance_table(terms, several=len(sites) > 1),
            f"{averaged} A term that rests on few patients is left out."
            f"{exact if propensity.weights == 'overlap' else ''}{noisy}",
        ),
        Exhibit(
            "Overlap of the arms",
            overlap(pooled_preferences(sites), arms),
            "The share of each arm by preference score, before weighting. That is the propensity score "
            "that a patient would have if half at their site were treated. The shaded band is equipoise.",
        ),
        Exhibit(
            "Weights at each site",
            _by_site(findings),
            "Pairs are of the untreated and the treated. An effective size is the number of equally weighted "
            f"patients that would be as informative.{noisy}",
        ),
    ]


def _missing(sites: list[SiteReport], naming: Naming) -> Table:
    """Without the covariates whose count may be all noise."""
    covariates = {covariate.column: covariate for covariate in naming.model.variables.values()}
    by_chance = 3 * count_sd(len(covariates)) * sum(site.protected for site in sites) ** 0.5
    rows = []
    for column, covariate in covariates.items():
        counts = [
            (site.steps.missing[column], max(site.n or sum(site.steps.patients or ()), 1))
            for site in sites
            if site.steps and column in site.steps.missing
        ]
        if (missing := sum(count for count, _ in counts)) > by_chance:
            share = min(missing / sum(n for _, n in counts), 1)
            row = {"Covariate": naming.covariate(covariate), "Missing": f"{missing:,} ({share:.1%})"}
            rows.append(row | _range([min(max(count / n, 0), 1) for count, n in counts]))
    return Table.of(rows)


def _information(findings: Findings, sites: list[SiteReport]) -> Table:
    given = [site.steps.missing_information for site in sites if site.steps]
    titles = {
        term: names.term(findings, term)
        for term in (findings.planned.needed_terms if findings.planned else ())
    }
    titles |= {target.name: names.title(findings, target, contrast=False) for target in findings.targets}
    return Table.of(
        [
            {"Term": title, "Missing information": f"{fmean(shares):.0%}"} | _range(shares)
            for name, title in titles.items()
            if (shares := [own[name] for own in given if name in own])
        ]
    )


def _range(shares: list[float]) -> dict[str, str]:
    return {"Range over sites": f"{min(shares):.0%} to {max(shares):.0%}" if len(shares) > 1 else NOTHING}


def _balance_table(terms: list[tuple[str, TermBalance]], *, several: bool) -> Table:
    return Table.of(
        [
            {
                "Term": name,
                "Before": f"{term.before:z.2f}",
                "After": f"{term.after:z.2f}",
                "Largest after, at one site": f"{term.largest:.2f}" if several else NOTHING,
            }
            for name, term in terms
        ]
    )


def _by_site(findings: Findings) -> Table:
    rows = []
    for site in findings.sites:
        if not ((steps := site.steps) and steps.patients and steps.effective_sizes):
            continue
        largest = max((abs(after) for _, after in steps.balance.values()), default=None)
        failed = listing([_LIMITS[limit] for limit in steps.failed]) if steps.failed else ""
        rows.append(
            {
                "Site": site.name,
                "Patients": " / ".join(f"{max(count, 0):,}" for count in steps.patients),
                "Effective size": " / ".join(f"{size:,.0f}" for size in steps.effective_sizes),
                "In equipoise": NOTHING if steps.equipoise is None else f"{steps.equipoise:.0%}",
                "Largest difference after": NOTHING if largest is None else f"{largest:.2f}",
                "Gave no effect": f"Fails on {failed}" if failed else NOTHING,
            }
        )
    return Table.of(rows, words=["Gave no effect"])
