"""The diagnostics of the steps, averaged over the imputations and then protected."""

from itertools import compress

import numpy as np

from rifl.arrays import Bools
from rifl.disclosure.diagnostics import (
    DiagnosticsError,
    ExactWeighting,
    Steps,
    has_balance,
    protect_weighting,
)
from rifl.disclosure.minimums import patients
from rifl.disclosure.protection import Protection
from rifl.models.balance import balance, preferences
from rifl.models.groups import Groups
from rifl.pipeline.completion import Completed
from rifl.pipeline.imputing import missing_counts
from rifl.pipeline.prepared import Prepared
from rifl.pipeline.weighting import Weighted
from rifl.study.model import CONFOUNDER


class Diagnosis:
    def __init__(self, prepared: Prepared, first: Completed, protection: Protection) -> None:
        self.model, self.protection = prepared.model, protection
        self.total = protection.patients(patients(first.sample))
        self.missing = missing_counts(prepared, protection)
        self._patients = Groups(first.sample.patient_codes, len(first.sample.y))
        self._terms = [
            (term.name, sorted((protection.identity(CONFOUNDER + c.label), at) for c, at in term.factors))
            for term in self.model.propensity_model.terms
        ]
        self._shown = self._supported(first, first.weighted) if first.weighted else np.zeros(0, np.bool_)
        self._selects = bool(first.weighted and first.weighted.selected)
        self._each: list[ExactWeighting] = []
        self._moves = np.zeros((2, len(first.sample.y)))
        self._copies = first.copies

    def add(self, completed: Completed) -> None:
        if completed.weighted is None:
            return
        sample, (scores, x, _) = completed.sample, completed.weighted
        differences, moves = balance(x, self._shown, scores)
        self._moves += moves
        self._copies = completed.copies
        arms = [scores.treated == arm for arm in (0, 1)]
        weights = [sample.by_patient(scores.weights * rows) for rows in arms]
        histogram, move = preferences(scores)
        rows_each = sample.by_patient(np.ones(len(x))).max()
        self._each.append(
            ExactWeighting(
                np.array([patients(sample, rows) for rows in arms], float),
                np.array([own.sum() ** 2 / (own @ own) for own in weights]),
                np.array([max(own.max() ** 2 / (own @ own), own.max() / own.sum()) for own in weights]),
                differences,
                np.zeros(2),
                histogram * patients(sample) / len(x),
                move * rows_each * patients(sample) / len(x),
            )
        )

    def released(self) -> Steps:
        """Raises `DiagnosticsError` if the weights fail the study's limits."""
        if (propensity := self.model.propensity) is None:
            return Steps(missing=self.missing)
        # A donor moves a mean once for themselves, and once for each copy.
        moves = self._moves / len(self._each) * (1 + self._copies)
        exact = ExactWeighting(*(np.mean(part, axis=0) for part in zip(*self._each, strict=True)))
        exact = exact._replace(difference_moves=np.array([self._patients.sums(each).max() for each in moves]))
        steps = protect_weighting(
            exact,
            list(compress(self._terms, self._shown)),
            self.total,
            propensity.limits,
            self.protection,
            balanced=propensity.weights == "overlap" and not self._selects,
        ).model_copy(update={"missing": self.missing})
        if steps.failed:
            raise DiagnosticsError(steps)
        return steps

    def _supported(self, first: Completed, weighted: Weighted) -> Bools:
        """The terms whose balance may leave, judged on observed values."""
        assert self.model.propensity
        codes, shown = first.sample.patient_codes, []
        terms = zip(self.model.propensity_model.terms, self._terms, weighted.confounders.T, strict=True)
        for term, (_, identity), values in terms:
            keys = (self.model.propensity.treatment, *(CONFOUNDER + label for label in term.labels))
            rows = first.observed(*keys) if first.donations else slice(None)
            known = values[rows], weighted.scores.treated[rows], None if codes is None else codes[rows]
            shown.append(has_balance(*known, identity, self.protection))
        return np.array(shown)
