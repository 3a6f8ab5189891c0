"""Patterns that measurements seldom make and misread tables often do.

`benchmarks/plausibility.py` measures how often each is found in sound and in faulty simulated columns.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rifl.arrays import Column, Floats, Ints
from rifl_agent.data.checksums import row_hashes

TAIL = 40  # values, from which a tail's own scale is judged
FEW_VALUES = 10  # with fewer distinct values, a column is a score or a dose, and may have any gaps
CHANCE, CHANCE_OF_A_CODE = 1e-4, 0.01
FAR_SHARE = 0.1  # a larger group, unless it is a code, is a kind of patient or another unit
SEPARATION = 6.0  # standard deviations of the logarithm, between two scales
QUANTILES = 2000

_CODE = re.compile(r"9{2,}[78]?(\.9+)?|8{3,}|7{3,}|6{3,}|-(1|[789]+|9+(\.9+)?)|9")


class Far(NamedTuple):
    nearest: float  # of the far values
    fence: float  # a code itself; otherwise a bound on the far values that follows from the rest alone
    rest: tuple[float, float]
    is_code: bool = False


def looks_like_a_code(value: float) -> bool:
    """As 999 or -1, which often stand for a missing value."""
    return bool(_CODE.fullmatch(f"{value:.12g}"))


def far_values(
    ordered: Floats, is_code: Callable[[float], bool] = looks_like_a_code, caution: float = 1
) -> list[Far]:
    """The highest and the lowest values of a sorted column, where a gap parts them from the rest.

    On the scale y = log(1 + |x - median| / s), a tail no heavier than Pareto's has spacings for which
    i (y_(i) - y_(i+1)) are at most exponential with one mean, counting i from the extreme (Renyi, 1953). If
    such a spacing is r times the mean of the next k, its chance is (1 + r / k)^-k. A gap must be that
    unlikely, and also twice as wide as all the rest; less suffices for what looks like a code. `caution`
    multiplies that width.
    """
    if len(ordered) < 20:
        return []
    high = _far_above(ordered, 1, is_code, caution)
    low = _far_above(ordered[::-1], -1, is_code, caution)
    return [far for far in (high, low or _near_zero(ordered, caution)) if far]


def from_zero(found: Sequence[Far]) -> list[Far]:
    """No small value is far in a column that runs from zero, as follow-up does."""
    return [far for far in found if not 0 < far.nearest < far.rest[0]]


def _far_above(ordered: Floats, sign: int, is_code: Callable[[float], bool], caution: float) -> Far | None:
    """Of the values `sign * ordered`, which rise."""
    n = len(ordered)
    start = float(ordered[n // 50])
    for first in _after_gaps(ordered, sign, start):
        nearest, edge = float(ordered[first]), float(ordered[first - 1])
        gap, width = abs(nearest - edge), abs(edge - start)
        code = is_code(nearest)
        apart = gap > 2 * caution * width and n - first <= FAR_SHARE * n
        if not (code or (apart and nearest != 0)):  # 0 means "none" as often as "not measured"
            continue
        rest = ordered[:first]
        sample = rest[:: max(1, first // QUANTILES)]
        varied = _distinct(sample) >= FEW_VALUES
        # Far values that differ may be a kind of patient, so their number is no further evidence.
        beyond = n - first if nearest == ordered[-1] else 1
        chance = _chance_of_gap(rest, nearest, beyond) if varied else 1
        far = chance < CHANCE or (not varied and _distinct(sample) > 2 and gap > 200 * width > 0)
        if code:
            step = np.abs(edge - sample[sample != edge][-1:]).sum() or 1  # from the value before
            wide = gap > caution * width * (0.5 if varied else 1) and gap > 3 * step
            unlikely = chance < CHANCE_OF_A_CODE if varied else n - first > 2 or gap > 10 * width
            far = wide and (unlikely or abs(nearest) > 900)
            if nearest < 0 <= edge and gap > 1.5 * step:  # and no negative value but a few codes
                far = far or (sign < 0 and all(map(is_code, np.unique(ordered[first:])[:4])))
        if far:
            fence = nearest if code else edge + 2 * sign * caution * width
            return Far(nearest, fence, (min(edge, rest[0]), max(edge, rest[0])), code)
    return None


def _after_gaps(ordered: Floats, sign: int, start: float) -> list[int]:
    """Where a wide gap in the outer half may end; where the last value begins; and the first negative."""
    found, at = [], len(ordered) // 2
    for _ in range(64):
        at = _first_beyond(ordered, ordered[at] + (ordered[at] - start) / 2, sign)
        if at == len(ordered):
            break
        found.append(at)
    last = _first_beyond(ordered, np.nextafter(ordered[-1], -sign * np.inf), sign)
    if sign < 0 and FEW_VALUES <= (negative := _first_beyond(ordered, 0, sign)) < len(ordered):
        found.append(negative)
    return sorted({*found, last}) if last >= FEW_VALUES else []


def _near_zero(ordered: Floats, caution: float) -> Far | None:
    """A few values that are a small fraction of all the others, as 0.55 among percentages."""
    positive = ordered[np.searchsorted(ordered, 0, side="right") :]
    if len(positive) < 20 or ordered[0] < 0:
        return None
    steps = np.diff(np.log(positive[: min(2 * FEW_VALUES, len(positive) // 2)]))
    if steps[at := int(steps.argmax())] < math.log(8 * caution):
        return None
    rest = positive[at + 1 :]
    logs = np.log(rest[:: max(1, len(rest) // QUANTILES)])
    if _distinct(logs) < FEW_VALUES or not logs.std() < min(0.5, steps[at] / SEPARATION):
        return None
    return Far(positive[at], rest[0] / (4 * caution), (rest[0], rest[-1]))


def _first_beyond(ordered: Floats, value: float, sign: int) -> int:
    if sign > 0:
        return int(np.searchsorted(ordered, value, side="right"))
    return len(ordered) - int(np.searchsorted(ordered[::-1], value, side="left"))


def _chance_of_gap(rest: Floats, nearest: float, beyond: int) -> float:
    median = float(rest[len(rest) // 2])
    scale = max(abs(median), abs(float(rest[len(rest) // 10]) - median))
    k = min(max(TAIL, beyond), len(rest) // 2)
    tail = rest[-k - 1 :]
    if scale == 0 or tail[0] == median == 0:  # mostly zeros, which say nothing of the other values' tail
        tail = tail[tail != median]
        if (k := len(tail) - 1) < 5:
            return 1
        scale = abs(float(tail[0]) - median)
    y = np.log1p(np.abs(np.append(tail, nearest) - median) / scale)
    spacings = np.diff(y)[::-1] * np.arange(beyond, beyond + k + 1)
    usual = float(spacings[1:].mean())
    return float((1 + spacings[0] / usual / k) ** -k) if usual else 1


class Scales(NamedTuple):
    boundary: float
    lower: float  # the median of each group
    upper: float


def two_scales(ordered: Floats, caution: float = 1) -> Scales | None:
    """Two groups among a sorted column's positive values, as if measured in different units.

    A change of unit shifts the logarithms and keeps their spread. The groups are those of Otsu (1979), or
    those on each side of the widest gap, which finds a small group.
    """
    positive = ordered[np.searchsorted(ordered, 0, side="right") :]
    if len(positive) < 20 or ordered[len(ordered) // 10] < 0 or positive[-1] < 2 * positive[0]:
        return None
    sample = positive
    if (n := len(positive)) > QUANTILES:  # the ends are kept whole
        sample = np.concatenate([positive[:TAIL], positive[TAIL : -TAIL : n // QUANTILES], positive[-TAIL:]])
    logs = np.log(sample)
    below = np.arange(1, len(logs))
    between = np.cumsum(logs - logs.mean())[:-1] ** 2 / (below * below[::-1])
    for cut in {int(between.argmax()) + 1, int(np.diff(logs).argmax()) + 1}:
        if _are_two_scales(logs[:cut], logs[cut:], caution):
            lower, upper = (float(part[len(part) // 2]) for part in (sample[:cut], sample[cut:]))
            scales = Scales(float(sample[cut]), lower, upper)
            if n <= QUANTILES or _has_a_valley(positive, sample[cut - 1], scales):
                return scales
    return None


def _has_a_valley(ordered: Floats, last_lower: float, scales: Scales) -> bool:
    """The end of a long column's tail can pass for a group, but has more values beside it than in it."""
    below = np.searchsorted(ordered, last_lower, side="right")
    above = len(ordered) - np.searchsorted(ordered, scales.boundary)
    start, end = np.searchsorted(
        ordered, scales.lower * (scales.upper / scales.lower) ** np.array([0.4, 0.6])
    )
    return bool(end - start < min(below, above))


def _are_two_scales(lower: Floats, upper: Floats, caution: float) -> bool:
    few, many = sorted((lower, upper), key=len)
    shift, spread = upper[len(upper) // 2] - lower[len(lower) // 2], float(many.std())
    # Kinds of patient can differ fivefold, as creatinine does on dialysis. Most units differ by more.
    needed = SEPARATION * caution * (1 if shift > math.log(8) else 2)
    if shift < max(math.log(2), needed * spread) or _distinct(many) < FEW_VALUES:
        return False
    alike = spread / 3 < few.std() < min(3 * spread, shift / SEPARATION)
    valley = upper[len(upper) // 20] - lower[-1 - len(lower) // 20]
    return bool(alike and valley > 0.4 * shift and len(few) >= FEW_VALUES * caution and _distinct(few) >= 5)


def _distinct(ordered: Floats) -> int:
    return int(np.count_nonzero(ordered[1:] != ordered[:-1])) + 1


def repeated_rows(columns: Sequence[Column]) -> Ints | None:
    """For each row the first that equals it, if rows repeat far more than chance allows.

    Independent columns would give C(n, 2) prod(c_j) equal pairs, where c_j is the chance that two cells of
    column j agree. Columns are not independent, so also: among rows that agree in all but a column of few
    values, chance would make some differ in that one.
    """
    n = len(columns[0])
    agreement = []
    for values in columns:
        sample = values[:: max(1, n // QUANTILES)]
        agreement.append(_pairs(row_hashes([sample])) / math.comb(len(sample), 2))
    expected = math.comb(n, 2) * math.prod(set(agreement))  # a column in another form counts once
    if expected > n:
        return None
    enough = max(10 * expected, n / 200)
    telling = [columns[at] for at in np.argsort(agreement)[:3]]  # these alone usually tell all rows apart
    if _pairs(row_hashes(telling)) <= enough or (pairs := _pairs(whole := row_hashes(columns))) <= enough:
        return None
    for at, chance in enumerate(agreement):
        if 0.2 < chance < 1 and len(columns) > 1:
            differing = _pairs(row_hashes([*columns[:at], *columns[at + 1 :]])) - pairs
            if differing > 0.2 * pairs * (1 / chance - 1):
                return None
    _, first, inverse = np.unique(whole, return_index=True, return_inverse=True)
    return np.asarray(first[inverse])


def _pairs(hashes: Column) -> int:
    ordered = np.sort(hashes)
    if not (equal := ordered[1:] == ordered[:-1]).any():
        return 0
    runs = 1 + np.unique(ordered[1:][equal], return_counts=True)[1]
    return int((runs * (runs - 1) // 2).sum())


def overlaps(patient: Ints, entry: Floats, end: Floats) -> tuple[Ints, Ints]:
    """Pairs of one patient's rows of which the second begins before the first has ended."""
    rows = np.flatnonzero((patient >= 0) & (entry < end))
    rows = rows[np.lexsort((entry[rows], patient[rows]))]
    first, second = rows[:-1], rows[1:]
    clash = (patient[first] == patient[second]) & (entry[second] < end[first] * (1 - 1e-8))
    return first[clash], second[clash]
