"""The fields of a study, of a re-analysis and of a forecast."""

from copy import deepcopy
from typing import get_args

from rifl import limits
from rifl.models.families import FAMILIES
from rifl.models.family import Measure
from rifl.study.analysis import Purpose
from rifl.study.variables import Transform
from rifl_server.console.forms import entries
from rifl_server.console.forms import spellings as as_
from rifl_server.console.forms.parts import FURTHER, Entries, Field, Group, Part, Rows, choice
from rifl_server.console.forms.reading import Reading
from rifl_server.console.forms.text import Document

_UNDECIDED = {"undecided": True}
_KINDS = {"Regression": "regression", "Description (Table 1)": "description", "Absolute risks": "risk"}
_FAMILIES = {family.title[0].upper() + family.title[1:]: name for name, family in FAMILIES.items()}
_MISSING = {"Drop those patients": "drop", "Impute": "impute"}
_AGREEMENT = {"Each target alone": "target", "The whole model": "model"}
_MAJORITIES = {
    "More than half the sites": {},
    "Three quarters of the sites": {"share": 0.75},
    "Sites with most of the patients": {"patients": 0.5},
    "Sites with 80% of the patients": {"patients": 0.8},
    "All the sites": {"share": 1.0},
}


def _more(*parts: Part, title: str = "More") -> Group:
    return Group(title, [*parts, FURTHER], folded=True)


def _levels(table: str = "") -> list[Part]:
    return [
        Field(f"{table}levels", "Levels", as_.LIST, "The reference first: N, Y"),
        Field(f"{table}cuts", "Or cut into bands at", as_.NUMBERS, "As in 65, 80"),
    ]


def _events(table: str = "") -> list[Part]:
    return [
        Field(f"{table}event_value", "Values for an event", as_.VALUES, "By default 1"),
        Field(f"{table}non_event_value", "Values for no event", as_.VALUES, "By default 0"),
        Field(f"{table}time", "Follow-up time column", hint="For a time to an event"),
    ]


def _covariates(path: str, noun: str) -> Rows:
    more = _more(
        Field("name", "Name of its terms"),
        Field("range", "Plausible range", as_.NUMBERS, "As in 16, 110"),
        choice("transform", "Transform", "None", {name: name for name in get_args(Transform)}),
        Field("center", "Centre", as_.NUMBER),
        Field("scale", "Effect per", as_.NUMBER, "As in 10, for a decade"),
        Field("knots", "Spline knots", as_.NUMBERS, "Three or more"),
        Field("missing_value", "Values for not known", as_.VALUES),
        Field("merge", "Merged levels", as_.LEVEL_VALUES, "One to a line: impaired = drowsy, coma"),
    )
    column = Field("column", "Column", hint="A number, unless it has levels")
    return Rows(path, noun, [column, *_levels(), more], limits.TERMS)


def _outcome() -> list[Part]:
    return [Field("model.outcome.column", "Outcome column"), *_events("model.outcome.")]


def _majority(default: str) -> list[Part]:
    others = [
        Field("majority.sites", "A number of sites", as_.NUMBER),
        Field("majority.share", "Or a share of sites", as_.NUMBER, "From 0.5 to 1"),
        Field("majority.patients", "Or a share of patients", as_.NUMBER, "From 0.5"),
    ]
    return [
        choice("majority", "Who is assumed to agree", default, _MAJORITIES),
        Group("Another majority", others, folded=True),
    ]


_CRITERIA = Rows(
    "include",
    "criterion",
    [
        Field("column", "Column"),
        Field("min", "At least", as_.NUMBER),
        Field("max", "At most", as_.NUMBER),
        Field("one_of", "Or one of", as_.LIST),
        _more(),
    ],
    limits.CRITERIA,
)
_SUBGROUPS = Rows(
    "subgroups",
    "subgroup",
    [
        Field("column", "Column", hint="A covariate's name is enough", alone=True),
        *_levels(),
        _more(Field("name", "Called")),
    ],
    limits.SUBGROUPS,
)
_TARGETS = Field(
    "targets", "Targets", as_.LINES, "The terms to report, one to a line, as in RXASP=Y. By default all."
)
_OUTCOME_DETAILS: list[Part] = [
    Field("model.outcome.missing_value", "Values for not known", as_.VALUES),
    Field("model.outcome.competing_value", "Values for a competing event", as_.VALUES),
    Field("model.outcome.horizon", "Censor follow-up at", as_.NUMBER),
    Field("model.outcome.start_date", "Start date column", hint="In place of a time"),
    Field("model.outcome.end_date", "End date column"),
    Field("model.outcome.entry", "Entry time column"),
    Field("model.outcome.range", "Plausible range", as_.NUMBERS, "Of a measurement or time"),
    Field("model.outcome.name", "Name of a composite"),
    Rows(
        "model.outcome.any_of",
        "part of a composite",
        [Field("column", "Column"), *_events(), _more()],
        limits.COMPONENTS,
    ),
]
_KIND_DETAILS: list[Part] = [
    Field("analysis.times", "Times of the risk curves", as_.NUMBERS),
    _covariates("analysis.columns", "column to describe"),
]
_INHERITED = "As inherited"
_ANALYSES = Rows(
    "analyses",
    "analysis",
    [
        Field("name", "Name"),
        choice(
            "role", "Role", "None", {role.replace("_", " ").capitalize(): role for role in get_args(Purpose)}
        ),
        choice("analysis.kind", "Kind", _INHERITED, _KINDS, alone=True),
        Field("like", "Like the earlier analysis"),
        Group("Other patients, or subgroups", [_CRITERIA, _SUBGROUPS], folded=True),
        Group(
            "Another outcome",
            [choice("model.family", "Model", _INHERITED, _FAMILIES), *_outcome(), *_OUTCOME_DETAILS],
            folded=True,
        ),
        _more(
            _TARGETS,
            choice("model.missing", "Missing covariates", _INHERITED, _MISSING),
            *_KIND_DETAILS,
            _covariates("model.covariates", "replacement covariate"),
        ),
    ],
    limits.ANALYSES,
)
_LABELS = Rows(
    "labels",
    "label",
    [
        Field("of", "Column"),
        Field("label", "Called", alone=True),
        Field("unit", "Unit"),
        _more(Field("levels", "Words for its levels", as_.LEVEL_WORDS, "One to a line: Y = Aspirin")),
    ],
    limits.TERMS,
    key="of",
)

STUDY: list[Part] = [
    Group(
        "What and why",
        [
            Field("name", "Study name"),
            Field("ethics", "Ethics reference"),
            Field(
                "description",
                "Purpose",
                as_.WORDS,
                "Each hospital's data steward reads this before deciding.",
            ),
        ],
    ),
    Group(
        "Sites and patients",
        [
            Field("dataset", "Data set", hint="Its alias at the sites, if not the default"),
            Field("deadline", "Time to answer", hint="As in 48h; by default 7d"),
            Field("quorum", "Quorum", as_.NUMBER, "Replies; by default over half"),
            Field("sites", "Sites to ask", as_.TICKS, "With none ticked, every enrolled site"),
            _CRITERIA,
        ],
    ),
    Group(
        "Outcome",
        [
            choice(
                "analysis.kind", "Kind of analysis", "Regression", dict([*_KINDS.items()][1:]), alone=True
            ),
            choice("model.family", "Model", "Choose…", _FAMILIES),
            Group("", _outcome()),
            Group("Dates, competing events and composites", _OUTCOME_DETAILS, folded=True),
        ],
    ),
    Group(
        "Covariates",
        [
            _covariates("model.covariates", "covariate"),
            _TARGETS,
            Group(
                "Arms, subgroups, risk curves and Table 1",
                [
                    Field("arm.column", "Arm", hint="A covariate's name is enough", alone=True),
                    *_levels("arm."),
                    _SUBGROUPS,
                    *_KIND_DETAILS,
                ],
                folded=True,
            ),
            Group(
                "Missing values and propensity weights",
                [
                    choice(
                        "model.missing", "Missing covariates", "Drop those patients", {"Impute": "impute"}
                    ),
                    Field(
                        "model.propensity.treatment",
                        "Weight by the propensity for",
                        hint="A covariate of two levels",
                    ),
                    choice(
                        "model.propensity.weights",
                        "To stand for",
                        "The overlap",
                        {"Everyone": "ate", "The treated": "att"},
                    ),
                    _covariates("model.propensity.covariates", "confounder"),
                ],
                folded=True,
            ),
            Group(
                "Interactions, strata and clusters",
                [
                    Field("model.strata", "Strata column"),
                    Field("model.cluster", "Cluster column"),
                    Field("model.patient", "Patient column", hint="If one has several rows"),
                    Field("model.weights", "Weights column"),
                    Field("model.offset.column", "Offset column"),
                    choice("model.offset.transform", "Offset's transform", "None", {"log": "log"}),
                    Field("model.interactions", "Interactions", as_.PAIRS, "A pair to a line: RXASP, AGE"),
                ],
                folded=True,
            ),
        ],
    ),
    Group(
        "Several analyses",
        [_ANALYSES],
        "With none, the model above is the study. Otherwise list every analysis, the primary too: "
        "each inherits what it does not state.",
    ),
    Group(
        "Assumption",
        [
            *_majority("Choose…"),
            choice("agree_on", "They agree on", "Each target alone", {"The whole model": "model"}),
            Field("alpha", "Alpha", as_.NUMBER, "By default 0.05"),
            Field("simultaneous", "The targets' intervals hold together", as_.CHECK),
            Field("share_estimates", "Each site sees the others' estimates", as_.CHECK),
        ],
        "Choose it now, before anyone has seen a result.",
    ),
    Group("Words for the report", [_LABELS, _more(title="Anything else")]),
]

_AS_PLANNED = "As in the study"
REANALYSIS: list[Part] = [
    Field("label", "Label", hint="It is shown on the result and in its files' names"),
    *_majority(_AS_PLANNED),
    choice("agree_on", "They agree on", _AS_PLANNED, _AGREEMENT),
    choice(
        "simultaneous", "The targets' intervals hold", _AS_PLANNED, {"Together": True, "Each alone": False}
    ),
    Field("alpha", "Alpha", as_.NUMBER),
    _more(),
]

FORECAST: list[Part] = [
    Field("sizes", "Patients at each site", as_.WORDS, "As in 1200, 900, 400, 150, 80"),
    Field("event_rate", "Share with the event", as_.NUMBER, "As in 0.2"),
    Field("sd", "Or a numeric outcome's SD", as_.NUMBER),
    Field("exposed", "Share exposed", as_.NUMBER, "By default 0.5"),
    choice("measure", "Measure", "To suit", {measure: measure for measure in get_args(Measure)}),
]


def entries_of(document: Document) -> Entries:
    """A file that states no majority means most sites, while the form starts undecided."""
    document = {"majority": {}} | with_false_for_null(document)
    if document["majority"] == _UNDECIDED:
        del document["majority"]
    return entries.standing_for(STUDY, document)


def read(given: Entries) -> Reading:
    reading = Reading(STUDY, given)
    reading.document.setdefault("majority", _UNDECIDED)
    return reading


def with_false_for_null(document: Document) -> Document:
    """In JSON, null may remove what an analysis inherits. TOML has only `false` for that."""
    document = deepcopy(document)
    for analysis in document["analyses"] if isinstance(document.get("analyses"), list) else ():
        match analysis:
            case {"model": dict(model)}:
                outcome = model.get("outcome")
                amends = isinstance(outcome, dict) and not {"column", "any_of"} & {*outcome}
                for table in (model, model["outcome"]) if amends else (model,):
                    table.update({name: False for name, value in table.items() if value is None})
    return document
