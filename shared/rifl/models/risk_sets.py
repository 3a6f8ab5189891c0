"""The compiled pass over the risk sets of a Cox or Fine-Gray model."""

import numpy as np

from rifl.arrays import Bools, Floats, Ints
from rifl.compiled import compiled

BATCH = 256  # rows in one matrix product


@compiled
def sweep(
    x: Floats,
    risk: Floats,
    event: Bools,
    counts: Floats,
    time: Ints,
    entry: Ints,
    by_entry: Ints,
    span: int,
    competing: Ints,
    uncensored: Floats,
    efron: bool,
    inverse: Floats,
) -> tuple[float, Floats, Floats, Floats]:
    """Log likelihood, score, information and, given the `inverse` information V, the penalty's gradient.

    `x` is (n, p), sorted by `time` with events first. `risk` includes the case weights, and each event counts
    `counts` times. `entry` and its sort order are empty without delayed entry. `time // span` is the stratum.
    Time runs backwards, so that risk sets grow. The `competing` rows, in order, stay at risk after their time
    T with the weight G(t) / G(T), where G is `uncensored` by row. Both are empty in a Cox model.
    """
    n, p = x.shape
    loglik, score, information, gradient = 0.0, np.zeros(p), np.zeros((p, p)), np.zeros(p)
    # Risk-weighted sums of (x, 1, x'Vx) times x, over those who survive a time and over those who die at it.
    alive, dying = np.zeros((p + 2, p + 1)), np.zeros((p + 2, p + 1))
    scratch = (np.ones((BATCH, p + 1)), np.zeros((BATCH, p + 2)), np.zeros((p + 2, p + 1)))
    on_alive, on_dying = np.zeros(p), np.zeros(p)
    added, leaving, at_risk = n, len(entry) - 1, 0  # rows from `added` on have joined
    # The same sums, over G(T), for the rows competing[opened:waiting], whose time is still to come.
    earlier, opened, waiting = np.zeros((p + 2, p + 1)), len(competing), len(competing)
    their_x, their_risk = x[competing], risk[competing] / uncensored[competing]
    for last in range(n - 1, -1, -1):
        if last >= added:
            continue
        if last == n - 1 or time[last] // span != time[last + 1] // span:
            added, at_risk = last + 1, 0
            alive[:] = 0.0
            while leaving >= 0 and entry[by_entry[leaving]] // span > time[last] // span:
                leaving -= 1
            earlier[:], waiting = 0.0, opened
            while opened > 0 and time[competing[opened - 1]] // span == time[last] // span:
                opened -= 1
            _add(earlier, their_x, their_risk, opened, waiting, 1.0, inverse, scratch)
        if not event[last]:
            continue
        first = last
        while first > 0 and time[first - 1] == time[last]:
            first -= 1
        _add(alive, x, risk, last + 1, added, 1.0, inverse, scratch)
        at_risk += added - last - 1
        while leaving >= 0 and entry[by_entry[leaving]] >= time[last]:
            _add(alive, x, risk, by_entry[leaving], by_entry[leaving] + 1, -1.0, inverse, scratch)
            leaving, at_risk = leaving - 1, at_risk - 1
        if at_risk == 0:
            alive[:] = 0.0  # not what rounding has left
        _add(dying, x, risk, first, last + 1, 1.0, inverse, scratch)
        passed = waiting
        while waiting > opened and competing[waiting - 1] >= first:
            waiting -= 1
        held = uncensored[last] if waiting > opened else 0.0
        if held:
            _add(earlier, their_x, their_risk, waiting, passed, -1.0, inverse, scratch)
            for a in range(p + 2):
                for b in range(p + 1):
                    alive[a, b] += held * earlier[a, b]
        deaths, count = last + 1 - first, 0.0
        added, at_risk = first, at_risk + deaths
        for i in range(first, last + 1):
            count += counts[i]
            loglik += counts[i] * np.log(risk[i])
            for a in range(p):
                score[a] += counts[i] * x[i, a]

        # At each of Efron's steps, moments are u * alive + v * dying. Sum the powers of u and v.
        steps = deaths if efron else 1
        share, u1, v1, uu, uv, vv, uuu, uuv, uvv, vvv = (
            count / steps,
            0.0,
            0.0,
            0.0,
            0.0,
            0.0,
            0.0,
            0.0,
            0.0,
            0.0,
        )
        scale = 1 / (alive[p, p] + dying[p, p])  # keeps the powers in range
        for step in range(steps):
            left = 1 - step / steps
            u = 1 / (scale * (alive[p, p] + left * dying[p, p]))
            v = left * u
            loglik += share * np.log(u * scale)
            u1, v1, uu, uv, vv = u1 + u, v1 + v, uu + u * u, uv + u * v, vv + v * v
            uuu, uuv, uvv, vvv = uuu + u * u * u, uuv + u * u * v, uvv + u * v * v, vvv + v * v * v
        share *= scale
        for a in range(p):
            score[a] -= share * (u1 * alive[p, a] + v1 * dying[p, a])
            on_alive[a] = scale * (uu * alive[p, a] + uv * dying[p, a])
            on_dying[a] = scale * (uv * alive[p, a] + vv * dying[p, a])
        for a in range(p):
            r, s = share * on_alive[a], share * on_dying[a]
            for b in range(p):
                information[a, b] += (
                    share * (u1 * alive[a, b] + v1 * dying[a, b]) - r * alive[p, b] - s * dying[p, b]
                )
        if len(inverse):
            # Half the third central moment times V, for mean m: Cov(x'Vx, x) / 2 - E(xx')Vm + m'Vm m.
            aa, ad, dd = 0.0, 0.0, 0.0
            for a in range(p):
                r, s = 0.0, 0.0
                for b in range(p):
                    r, s = r + inverse[a, b] * alive[p, b], s + inverse[a, b] * dying[p, b]
                r, s = r * scale, s * scale
                aa, ad, dd = aa + r * alive[p, a], ad + s * alive[p, a], dd + s * dying[p, a]
                r, s = share * (uu * r + uv * s), share * (uv * r + vv * s)
                for b in range(p):
                    gradient[b] -= r * alive[a, b] + s * dying[a, b]
            r, s = scale * (uuu * aa + 2 * uuv * ad + uvv * dd), scale * (uuv * aa + 2 * uvv * ad + vvv * dd)
            for a in range(p):
                cross = u1 * alive[p + 1, a] + v1 * dying[p + 1, a]
                cross -= alive[p + 1, p] * on_alive[a] + dying[p + 1, p] * on_dying[a]
                gradient[a] += share * (cross / 2 + r * alive[p, a] + s * dying[p, a])
        for a in range(p + 2):
            for b in range(p + 1):
                alive[a, b] += dying[a, b] - held * earlier[a, b]
                dying[a, b] = 0.0
    return loglik, score, information, gradient


@compiled
def _add(
    sums: Floats,
    x: Floats,
    risk: Floats,
    start: int,
    stop: int,
    sign: float,
    inverse: Floats,
    scratch: tuple[Floats, Floats, Floats],
) -> None:
    plain, weighted, product = scratch
    p = x.shape[1]
    for first in range(start, stop, BATCH):
        rows = min(BATCH, stop - first)
        if len(inverse):
            times_inverse = np.dot(x[first : first + rows], inverse)
            for k in range(rows):
                length = 0.0
                for a in range(p):
                    length += times_inverse[k, a] * x[first + k, a]
                weighted[k, p + 1] = sign * risk[first + k] * length
        for k in range(rows):
            weight = sign * risk[first + k]
            weighted[k, p] = weight
            for a in range(p):
                plain[k, a] = x[first + k, a]
                weighted[k, a] = weight * x[first + k, a]
        np.dot(weighted[:rows].T, plain[:rows], product)
        for a in range(p + 2):
            for b in range(p + 1):
                sums[a, b] += product[a, b]
