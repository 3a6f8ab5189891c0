"""What things are called: in the study's own words where it has them."""

from datetime import date

from rifl.analyses.kind import Words
from rifl.analyses.table import words_of
from rifl.report.reading import headline, stated
from rifl.results.findings import Findings
from rifl.results.targets import Target
from rifl.study.covariates.spline import Spline
from rifl.study.labels import Naming
from rifl.text import level, listing, plural

_UNNAMED = "effect"  # the one term of summaries that name none


def words(findings: Findings) -> Words:
    return words_of(findings.analyses[0].analysis)


def naming(findings: Findings) -> Naming | None:
    planned = findings.planned
    return Naming(planned.model, findings.run.study.labels) if planned and findings.run else None


def term(findings: Findings, name: str, *, contrast: bool = False) -> str:
    """A term, or a target that stands for one. Any other name stays as it is."""
    planned, named = findings.planned, naming(findings)
    if planned is None or named is None:
        return name
    model, own = planned.model, words(findings).term_of(planned, name)
    if own not in model.term_names:
        return name
    return named.term(model.terms[model.term_names.index(own)], contrast=contrast)


def title(findings: Findings, target: Target, *, contrast: bool = True) -> str:
    name, aspect = compared(findings, target, contrast), _aspect(findings, target, None)
    return f"{name} ({aspect})" if aspect else name


def compared(findings: Findings, target: Target, contrast: bool = True) -> str:
    for spline in splines(findings):
        if target.name in spline.points and (named := naming(findings)):
            return named.point(spline, spline.points[target.name], contrast=contrast)
    return term(findings, target.name, contrast=contrast) if target.kind == "coefficient" else target.name


def _aspect(findings: Findings, target: Target, named: Naming | None) -> str:
    planned, aspect = findings.planned, words(findings).aspect
    return aspect(planned, named, target.name) if planned and aspect else ""


def splines(findings: Findings) -> list[Spline]:
    planned = findings.planned
    return [c for c in planned.model.covariates if isinstance(c, Spline)] if planned else []


def analysis(findings: Findings) -> str:
    """Its name, or for a subgroup's level, its parent's and the level in the study's words."""
    planned, named = findings.planned, naming(findings)
    if not (planned and named and (subgroup := planned.subgroup)):
        return findings.name
    return f"{subgroup.of}; {named.covariate(subgroup.by)}: {named.level(subgroup.by, subgroup.category)}"


def role(findings: Findings) -> str:
    return (findings.analyses[0].role or "").replace("_", " ")


def briefly(findings: Findings, targets: list[Target], most: int = 8) -> str:
    return _listed([title(findings, target, contrast=False) for target in targets], most)


def terms(findings: Findings, names: list[str] | tuple[str, ...], most: int = 8) -> str:
    return _listed([term(findings, name) for name in names], most)


def _listed(names: list[str], most: int) -> str:
    return listing([f'"{name}"' if ", " in name or " and " in name else name for name in names], most)


def quantity(findings: Findings, target: Target) -> str:
    """As in "hazard ratio for death"."""
    measure = "squared norm" if target.kind == "squared_norm" else findings.measure
    if (named := naming(findings)) is None:
        return measure
    if aspect := _aspect(findings, target, named):
        return f"{measure} in {aspect}"
    link = "in" if measure == "difference" else "for"
    return f"{words(findings).measure or f'{measure} {link}'} {named.outcome}"


def subject(findings: Findings, target: Target) -> str:
    """As in "Aspirin, against none: hazard ratio for death"."""
    what = f"{quantity(findings, target)} {words(findings).whose}".strip()
    if target.name == _UNNAMED and findings.run is None:
        return capital(what)
    return f"{compared(findings, target)}: {what}"


def interval(findings: Findings, target: Target) -> str:
    """Which interval the target leads with."""
    lead = headline(target)
    if lead is None or lead.basis == "guaranteed":
        return words(findings).interval
    return "middle" if lead.basis == "middle" else "guaranteed-and-middle"


def interval_in_full(findings: Findings, target: Target) -> str:
    name = f"{level(findings.alpha)} {interval(findings, target)} interval"
    return f"simultaneous {name}" if findings.simultaneous else name


def capital(text: str) -> str:
    """Unlike `str.capitalize`, it leaves a label's own capitals."""
    return text[:1].upper() + text[1:]


def day(when: date) -> str:
    return f"{when.day} {when:%B %Y}"


def subtitle(findings: Findings) -> str:
    count = len(stated(findings))
    several, levels = count > 1, len(findings.analyses) - count
    parts = [f"{count} analyses" if several else words(findings).title]
    if levels:
        parts[0] += f", and {plural(levels, 'subgroup')}"
    if findings.run and findings.run.label:
        parts.append(f'Re-analysis "{findings.run.label}", with assumptions changed after the study ran')
    if findings.own_site:
        parts.append(f"The copy for {findings.own_site}, which leaves out the other sites")
    elif findings.only_site:
        parts.append("The copy for readers, which leaves out the sites' own answers")
    elif several:
        used_once = {site.name for one in findings.analyses for site in one.sites if site.status == "ok"}
        parts.append(f"{len(used_once)} of {plural(len(findings.sites), 'site')} contributed to one or more")
    else:
        sources = [site for site in findings.sites if site.role == "source"]
        used = [site for site in sources if site.status == "ok"]
        patients = sum(site.n or 0 for site in used)
        parts.append(
            f"{len(used)} of {plural(len(sources), 'site')} contributed"
            + (f", with {plural(patients, 'patient')}" if patients else "")
        )
    return ". ".join(parts) + "."
