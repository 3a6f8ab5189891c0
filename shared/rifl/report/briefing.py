"""A study in plain words, before it runs: for the steward who approves it, and the analyst who drafts it."""

from collections.abc import Mapping, Sequence

from rifl.analyses.table import kind_of, words_of
from rifl.disclosure.rules import exact_parts
from rifl.disclosure.summaries import Released
from rifl.report.exhibits import Block, Exhibit, Prose, Section
from rifl.report.tables import Table
from rifl.report.wording.names import capital
from rifl.study.analysis import Analysis
from rifl.study.labels import Naming
from rifl.study.study import Study
from rifl.text import listing

_MOST_COLUMNS = 200


def briefing(study: Study, site: str = "", local: Mapping[str, str] | None = None) -> list[Block]:
    """For this site, if one is named. `local` has its own name for each column."""
    stated = [analysis for analysis in study.analyses if not analysis.subgroup]
    return [
        Section("Which patients", [Prose([_patients(study, site)])]),
        Section(
            "What is asked", [Exhibit("", Table.of([_asked(study, one, site) for one in stated], _ASKED))]
        ),
        Section("Which columns are read", _columns(study, site, local or {})),
        Section("What leaves the hospital", [Prose(_what_leaves(study.analyses))]),
        Section("Who will see it", [Prose(_who_sees(study))]),
    ]


def protection(study: Study, *, exact: bool) -> str:
    if exact:
        return "NONE: this site's policy is to send exact numbers. Two such answers can describe one patient."
    parts = exact_parts(kind for one in study.analyses for kind in kind_of(one.kind).messages(one))
    noise = "random noise as large as one patient's influence on it"
    if not parts:
        return f"Every number carries {noise}, to hide each patient's part."
    return f"Each number carries {noise}, but these are EXACT: {'; '.join(parts)}."


_ASKED = ("Question", "Patients")


def _patients(study: Study, site: str) -> str:
    first = study.analyses[0]
    naming = Naming(first.model, study.labels)
    criteria = [naming.criterion(c, "is") for c in first.criteria_at(site) if c in study.include]
    who = f"Patients whose {listing(criteria, 50)}" if criteria else "All patients"
    role = " This hospital only stands for the population of interest." if site == study.target_site else ""
    return f'{who}, in the data set "{study.dataset}".{role}'


def _asked(study: Study, analysis: Analysis, site: str) -> dict[str, str]:
    model, naming = analysis.model, Naming(analysis.model, study.labels)
    by = f", by {naming.covariate(analysis.arm)}" if analysis.arm else ""
    covariates = model.covariates[1:] if by and not analysis.options.TAKES_TARGETS else model.covariates
    others = [naming.covariate(covariate) for covariate in covariates]
    match analysis.kind:
        case "description":
            question = (
                f"Describe {listing([*others, *filter(None, [naming.outcome])] or ['the patients'], 20)}{by}."
            )
        case "feasibility":
            question = "Whether this hospital has the patients and columns for a study."
        case "risk":
            question = f"The risk of {naming.outcome}{by}."
        case _:
            method = (
                model.distribution.title if analysis.kind == "regression" else words_of(analysis.kind).title
            )
            question = f"How {naming.outcome} depends on {listing(others, 20)} ({method})."
    if model.imputation:
        question += " Missing values are filled in from other patients'."
    if model.propensity:
        question += " Patients are weighted to make the groups alike."
    own = [naming.criterion(c, "is") for c in analysis.criteria_at(site) if c not in study.include]
    levels = (one.subgroup for one in study.analyses if one.subgroup and one.subgroup.of == analysis.name)
    divisions = [*dict.fromkeys(naming.covariate(level.by) for level in levels)]
    patients = f"Those whose {listing(own, 50)}" if own else "All of them"
    patients += f"; and again in each group of {listing(divisions, 20)}" if divisions else ""
    return {"Analysis": analysis.name, "Question": question, "Patients": patients}


def _columns(study: Study, site: str, local: Mapping[str, str]) -> list[Block]:
    columns = study.columns_at(site)
    rows = [
        {"Column": column}
        | ({"Meaning": given.label} if (given := study.labels.get(column)) and given.label else {})
        | ({"Here it is": local[column]} if local.get(column, column) != column else {})
        for column in columns[:_MOST_COLUMNS]
    ]
    table = Table.of(rows, words=["Meaning", "Here it is"])
    if len(table.headers) < 2 or len(columns) > _MOST_COLUMNS:
        return [Prose([f"{listing(columns, _MOST_COLUMNS)}."])]
    return [Exhibit("", table)]


def _what_leaves(analyses: Sequence[Analysis]) -> list[str]:
    kinds = (kind for one in analyses for kind in kind_of(one.kind).messages(one))
    parts = [kind.IN_WORDS for kind in kinds if issubclass(kind, Released)]
    if any(one.kind != "feasibility" for one in analyses):
        parts.append("how many patients were excluded, and how many lacked a value")
    if any(one.kind == "regression" and one.model.outcome.KIND == "time_to_event" for one in analyses):
        parts.append("a test of whether the effect is steady over time")
    if any(one.has_baseline and one.kind != "feasibility" for one in analyses):
        parts.append("the average and spread, or the counts, of each covariate")
    if any(one.model.imputation for one in analyses):
        parts.append("how many values were filled in")
    if any(one.model.propensity for one in analyses):
        parts.append("how alike the groups are, before and after weighting")
    return [
        "Only summaries, or a code if the hospital declines. No patient's row, identifier or cell leaves.",
        *(f"{capital(part)}." for part in dict.fromkeys(parts)),
        "Until then, a notice that the study awaits approval, or of which of its columns need mending.",
    ]


def _who_sees(study: Study) -> list[str]:
    peers = [*dict.fromkeys(filter(None, (words_of(one.kind).seen_by_peers(one) for one in study.analyses)))]
    if study.share_estimates:
        peers.insert(0, "Every site will receive this site's whole answer and its standing.")
    return [
        "The consortium's analysts and operator, and readers whom the operator allows, see this hospital's "
        "answer under its name.",
        *(peers or ["Other hospitals get only the consortium's result, which names no hospital's estimate."]),
    ]
