"""From a request and the site's data to what would be released. Nothing here sends or stores."""

import hashlib
import logging
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import cast

import numpy as np

from rifl.analyses.steps import Release, Step, analysis_of
from rifl.errors import FitError, UnreachableError
from rifl.models.sample import Sample
from rifl.wire.outbound import Refusal, RegressionSummary
from rifl_agent.data.cohort import Cohort, prepare
from rifl_agent.storage.config import Config

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Draft:
    """A release, or a refusal. `detail` is for the site's screen alone."""

    cohort: Cohort | None = None
    release: Release | None = None
    refusal: Refusal | None = None
    detail: str = ""
    fingerprint: str = ""


def draft(step: Step, config: Config, folder: Path, earlier_fingerprint: str | None = None) -> Draft:
    study, cohort = step.study, None
    analysis = analysis_of(study)
    try:
        if objection := config.policy.objection(study, step.site):
            raise FitError("not_permitted", f"Under [policy] in site.toml, {objection}.")
        if study.dataset not in config.datasets:
            raise FitError("unknown_dataset", f"site.toml has no [datasets.{study.dataset}].")
        cohort = prepare(study, step.site, config.datasets[study.dataset], folder, step.minimums)
        fingerprint = _fingerprint(cohort.sample) if len(analysis.schedule(study)) > 1 else ""
        if earlier_fingerprint not in (None, fingerprint):
            raise FitError("data_changed", "The data changed after the study's first round.")
        release = analysis.answer(step, cohort.sample)
        if study.model.family == "gaussian" and study.model.variance == "model" and _withholds(release):
            # That covariance gives the moments of all but a rare level's patients; subtraction gives theirs.
            cohort = replace(cohort, baseline=())
        return Draft(cohort, release, fingerprint=fingerprint)
    except UnreachableError:  # the database may be back in a moment
        raise
    except FitError as error:
        return Draft(cohort, refusal=cast(Refusal, error.reason), detail=str(error))
    except Exception as error:  # the study goes on, and the analyst learns only that the agent failed
        log.exception("The fit failed.")
        return Draft(cohort, refusal="internal_error", detail=f"{type(error).__name__}: {error}")


def _withholds(release: Release) -> bool:
    return isinstance(release.summary, RegressionSummary) and bool(release.summary.omitted)


def _fingerprint(sample: Sample) -> str:
    digest = hashlib.sha256()
    for field in fields(sample):
        if (values := getattr(sample, field.name)) is not None:
            digest.update(np.ravel(values, order="K").data)
    return digest.hexdigest()
