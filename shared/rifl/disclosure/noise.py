"""Random numbers that nobody without the site's secret can predict, and that repeat for the same question.

Two different numbers must never share their noise, since subtraction would cancel it. So each use first
says what it is `about`.
"""

import hashlib
import hmac
import math
from dataclasses import dataclass

import numpy as np

from rifl.arrays import Floats

NOISE_SECRET = "keys/noise.secret"  # in a site's folder
COUNT_SD = 2.0
BLUR = 5  # a threshold takes one of this many values, so one patient moves its verdict's chance by a fifth


@dataclass(frozen=True)
class Noise:
    """Each key is a layer of equal variance. Questions that share a layer cannot average it away.

    With no key, answers are exact.
    """

    keys: tuple[bytes, ...] = ()

    @property
    def exact(self) -> bool:
        return not self.keys

    def about(self, *facts: object) -> "Noise":
        """Independent noise for each sequence of plain values."""
        message = repr(facts).encode()
        return Noise(tuple(hmac.digest(key, message, "sha256") for key in self.keys))

    def normals(self, *shape: int) -> Floats:
        """Standard normal numbers (Box and Muller, 1958); zeros if exact."""
        count, total = math.prod(shape), np.zeros(shape)
        for key in self.keys:
            radius, angle = _uniforms(key, 2 * count).reshape(2, *shape)
            total += np.sqrt(-2 * np.log(radius) / len(self.keys)) * np.cos(2 * np.pi * angle)
        return total

    def between(self, low: float, high: float) -> float:
        """A blurred threshold; `low` if exact."""
        return low if self.exact else low + (high - low) * float(_uniforms(self.keys[-1], 1)[0])

    def minimum(self, least: float) -> float:
        """A blurred minimum count, which is never below the site's own."""
        return least + math.floor(self.between(0, BLUR))

    def count(self, value: float, sensitivity: float = 1) -> int:
        """Unbiased, so it may be negative. `sensitivity` is the most that one patient adds to it."""
        return round(value + COUNT_SD * sensitivity * float(self.normals()))


def _uniforms(key: bytes, count: int) -> Floats:
    """Strictly between 0 and 1. SHAKE, unlike NumPy's generators, is the same in every release."""
    bits = np.frombuffer(hashlib.shake_256(key).digest(8 * count), "<u8")
    return np.asarray(((bits >> np.uint64(12)) + 0.5) / 2**52)
