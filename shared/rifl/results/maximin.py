"""The fitted maximin model, as a result carries it."""

from typing import Any

import numpy as np

from rifl.arrays import Floats
from rifl.errors import InputError
from rifl.results.targets import Record


class MaximinModel(Record):
    """The weighted mean of the sites' models. Lassos enter it uncorrected, unlike the targets' estimates."""

    terms: tuple[str, ...]
    coefficients: tuple[float, ...]
    intercept: float = 0.0
    ridge: float
    instability: float
    """Of the weights, at this ridge. Above 0.5 they are unstable, and intervals are longer for it."""
    reward: float
    """The outcome variance that the model explains under the worst mixture of the sites."""
    pieces: dict[str, tuple[tuple[float, float], ...]] = {}
    """By target: the confidence set, whose outer ends are the interval."""

    def predict(self, data: Any) -> Floats:
        """Outcomes for a matrix in the order of `terms`, or a frame or mapping with a column per term."""
        try:
            if hasattr(data, "keys") or hasattr(data, "columns"):
                if missing := [term for term in self.terms if term not in data]:
                    raise InputError(f"Predicting needs a column for each term; add {missing[:5]}.")
                data = np.transpose([data[term] for term in self.terms])
            return np.asarray(self.intercept + np.asarray(data, dtype=float) @ np.array(self.coefficients))
        except InputError:
            raise
        except (TypeError, ValueError):
            raise InputError(f"Predicting needs rows of {len(self.terms)} numbers, one per term.") from None
