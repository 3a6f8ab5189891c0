"""What an agent must know to run a study. One that lacks any of it says so, and does not run the study.

Families, covariates and kinds of analysis are features by their names. A new field that changes what a site
does needs a name in both places here.
"""

from typing import get_args

from rifl.models.families import FAMILIES
from rifl.study.covariates import COVARIATE_KINDS
from rifl.study.options import KindName
from rifl.study.study import Study

_EVERY_STUDY = frozenset({"analyses"})

FEATURES = _EVERY_STUDY.union(
    {"labels", "imputation", "propensity"},
    FAMILIES,
    get_args(KindName),
    (kind.KIND for kind in COVARIATE_KINDS),
)


def required(study: Study) -> frozenset[str]:
    return _EVERY_STUDY.union(
        {"labels"} if study.labels else (),
        *(
            {a.kind, a.model.family or a.kind, *a.model.steps.values()}
            | {covariate.KIND for covariate in a.model.variables.values()}
            for a in study.analyses
        ),
    )
