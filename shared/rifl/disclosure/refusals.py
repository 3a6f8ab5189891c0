"""The one table of codes by which a site declines an analysis, or withholds a term."""

from enum import Enum, auto
from typing import Literal, NamedTuple

Refusal = Literal[
    "too_few_patients",
    "too_few_events",
    "too_many_terms",
    "constant_covariate",
    "rare_terms",
    "no_overlap",
    "arms_apart",
    "failed_diagnostics",
    "collinear",
    "separation",
    "small_cell",
    "dominated",
    "missing_data",
    "not_converged",
    "invalid_time",
    "bad_data",
    "data_changed",
    "unknown_dataset",
    "not_permitted",
    "not_approved",
    "invalid_request",
    "internal_error",
]
Omission = Literal["level_absent", "reference_absent", "too_few_patients", "collinear", "separation"]


class Cause(Enum):
    MARGINS = auto()
    """It says nothing of the site's effect, so the site is outside the majority's count."""
    DATA = auto()
    """The site can mend it, and only its own screen says how."""
    OTHER = auto()


class Code(NamedTuple):
    words: str
    cause: Cause = Cause.OTHER


CODES: dict[Refusal | Omission, Code] = {
    "too_few_patients": Code("too few patients", Cause.MARGINS),
    "too_few_events": Code("too few events or non-events", Cause.MARGINS),
    "too_many_terms": Code("too few patients for this many terms", Cause.MARGINS),
    "constant_covariate": Code("a covariate has one value for all, or nearly all", Cause.MARGINS),
    "rare_terms": Code("every term rests on too few patients", Cause.MARGINS),
    "no_overlap": Code("its patients do not overlap the target population", Cause.MARGINS),
    "arms_apart": Code("too few treated and untreated patients are alike", Cause.MARGINS),
    "failed_diagnostics": Code("its weights fail the study's limits", Cause.MARGINS),
    "level_absent": Code("the level is absent", Cause.MARGINS),
    "reference_absent": Code("the reference level is absent", Cause.MARGINS),
    "bad_data": Code("its data do not match the study", Cause.DATA),
    "invalid_time": Code("a follow-up time is invalid", Cause.DATA),
    "unknown_dataset": Code("it does not have this data set", Cause.DATA),
    "internal_error": Code("its agent failed", Cause.DATA),
    "collinear": Code("covariates duplicate one another"),
    "separation": Code("no finite estimate"),
    "small_cell": Code("the fit would reveal a small cell"),
    "dominated": Code("a few patients dominate the outcome, weights or offset"),
    "missing_data": Code("missing values leave too few of its eligible patients"),
    "not_converged": Code("the fit did not converge"),
    "data_changed": Code("its data changed between rounds"),
    "not_permitted": Code("its policy does not permit the study"),
    "not_approved": Code("a person there declined"),
    "invalid_request": Code("the round's request did not suit the study"),
}

REASONS = {code: entry.words for code, entry in CODES.items()}
INELIGIBLE = frozenset(code for code, entry in CODES.items() if entry.cause is Cause.MARGINS)
DATA_FAULTS = frozenset(code for code, entry in CODES.items() if entry.cause is Cause.DATA)
