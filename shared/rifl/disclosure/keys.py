"""The same question of the same data gets the same noise, and any other gets new noise.

- Names, order and units are no part of a question, so changing them gains nothing.
- Criteria, cuts and ranges are, even where they change no row. Otherwise two equal answers would show that
  no patient lies between two cuts.
- The data are the whole table's columns, not the cohort's. Otherwise the one subgroup whose answer changed
  would show where a corrected patient is.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rifl.disclosure.noise import Noise
from rifl.disclosure.protection import Protection
from rifl.study.analysis import Analysis
from rifl.study.covariates.number import Number
from rifl.study.model import AUXILIARY, CONFOUNDER, Model

_IDENTIFIED = {"outcome", "covariates", "interactions", "offset", "weights", "strata", "cluster", "patient"}
_STEPS = {"missing", "propensity"}
_STATED = {"options", "model", "targets"}


@dataclass
class Identities:
    """Each variable's definition, physical columns and checksums."""

    criteria: list[str] = field(default_factory=list)
    covariates: dict[str, str] = field(default_factory=dict)  # by key in `Model.variables`
    outcome: str = ""
    roles: dict[str, str] = field(default_factory=dict)  # of the offset, weights and groups
    described: dict[str, int] = field(default_factory=dict)  # Table 1's covariates, and a checksum of each


class Contents(NamedTuple):
    rows: int
    patients: int
    checksum: int  # of all the columns read, together


def noise_keys(
    analysis: Analysis, site: str, identities: Identities, contents: Contents, secret: Noise, seed: int
) -> Noise:
    """The cohort's layer, and the question's own."""
    model, of = analysis.model_at(site), identities.covariates
    cohort = secret.about("cohort", contents.rows, sorted(set(identities.criteria)))
    # A column may enter twice, so each term is known by its own factors' centres.
    centres = {
        c.label: repr((c.center, c.transform)) for c in model.covariates if isinstance(c, Number) and c.center
    }
    naming = Protection(covariates={label: of[label] + centres.get(label, "") for label in of})
    needed = set(analysis.needed_terms)
    question: list[object] = [
        contents,
        identities.outcome,
        sorted(identities.roles.items()),
        model.model_dump_json(exclude_defaults=True, exclude=_IDENTIFIED | _STEPS),
        sorted((naming.term_identity(term), term.name in needed) for term in model.terms),
        sorted((of[label], checksum) for label, checksum in identities.described.items()),
    ]
    if model.steps:
        question.append(_steps(model, of))
    if model.imputation:  # which decides whether the covariance is raised for a Wald test
        question.append(analysis.agree_on == "target")
    if not analysis.options.TAKES_TARGETS:
        question += [analysis.options.definition, analysis.arm and of[analysis.arm.label]]
    if analysis.kind == "description":  # it counts each patient under the first criterion that they fail
        question.append(identities.criteria)
    if not analysis.options.UNIT_FREE:
        question += [analysis.model_dump_json(exclude_defaults=True, include=_STATED), seed]
    return Noise((*cohort.keys, *cohort.about(*question).keys))


def _steps(model: Model, of: Mapping[str, str]) -> list[object]:
    """Limits are left out: they are judged on the released numbers, so other limits need no other noise."""
    found: list[object] = []
    if imputation := model.imputation:
        found.append(imputation.model_dump_json(exclude={"auxiliary"}))
        found.append(sorted({of[AUXILIARY + covariate.label] for covariate in imputation.auxiliary}))
    if propensity := model.propensity:
        naming = Protection(
            covariates={key.removeprefix(CONFOUNDER): of[key] for key in of if CONFOUNDER in key}
        )
        found += [of[propensity.treatment], propensity.weights, model.propensity_fit]
        found.append(sorted(map(naming.term_identity, model.propensity_model.terms)))
    return found
