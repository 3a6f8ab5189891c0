"""Whether an effect differs between the levels of a subgroup.

Levels are compared within each site, so that sites which lack a level cannot make a difference appear. A
site's levels hold different patients and independent noise, so their estimates are independent.
"""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from rifl.analyses.exchange import assumption_of
from rifl.arrays import Bools, Floats
from rifl.inference import inputs
from rifl.results.analyses import AnalysisResult, Interaction, Subgroups
from rifl.results.targets import Target
from rifl.study.analysis import Analysis


def subgroups_of(
    whole: Analysis, results: Sequence[tuple[Analysis, AnalysisResult]], seed: int
) -> tuple[Subgroups, ...]:
    own = ((a.subgroup, result) for a, result in results if a.subgroup and a.subgroup.of == whole.name)
    found = []
    for name, pairs in groupby(own, lambda pair: pair[0].by.label):
        levels = {subgroup.category: result for subgroup, result in pairs}
        by_target = zip(*(result.targets for result in levels.values()), strict=True)
        interactions = (_interaction(whole, levels, targets, seed) for targets in by_target)
        analyses = {level: result.name for level, result in levels.items()}
        found.append(Subgroups(name=name, levels=analyses, interactions=tuple(interactions)))
    return tuple(found)


def wald_test(estimates: Floats, precisions: Floats) -> tuple[float, int]:
    """The statistic and its degrees of freedom, for (sites, levels) with precision zero where one is absent.

    Weighted least squares of the estimates on sites and levels: with the sites' means taken out, the levels
    have the score s and the information J, and the statistic is s'J^-s.
    """
    used = (precisions > 0).sum(axis=1) > 1
    if not used.any():
        return 0.0, 0
    y, w = estimates[used], precisions[used]
    shares = w / w.sum(axis=1, keepdims=True)
    score = (w * (y - (shares * y).sum(axis=1, keepdims=True))).sum(axis=0)
    values, axes = np.linalg.eigh(np.diag(w.sum(axis=0)) - shares.T @ w)
    known = values > 1e-10 * w.max()
    return float(((score @ axes[:, known]) ** 2 / values[known]).sum()), int(known.sum())


def _interaction(
    whole: Analysis, levels: dict[str, AnalysisResult], targets: Sequence[Target], seed: int
) -> Interaction:
    from scipy.special import chdtrc

    from rifl.inference.engine import infer

    def by_site(field: str) -> Floats:
        return np.array([[getattr(site, field) or 0 for site in t.sites] for t in targets], dtype=float).T

    estimates, variances, weights = by_site("estimate"), by_site("se") ** 2, by_site("weight")
    given = variances > 0
    ineligible: Bools = np.array([[s.status == "ineligible" for s in t.sites] for t in targets]).T
    sizes = np.array([[site.n or 0 for site in result.sites] for result in levels.values()]).T.sum(axis=1)
    first, *later = levels
    names = [f"{level} against {first}"[:200] for level in later]
    differences = variances[:, :1, None] + variances[:, 1:, None] * np.eye(len(later))
    # A level's pooling weights are shares of its information, so this is the difference's information.
    information = weights * (given / np.where(given, variances, 1)).sum(axis=0)
    inverse = 1 / np.where(information > 0, information, 1)
    evidence = inputs.Evidence(
        sites=[site.name for site in targets[0].sites],
        terms=names,
        estimates=estimates[:, 1:] - estimates[:, :1],
        covariances=differences,
        available=given[:, 1:] & given[:, :1],
        ineligible=ineligible[:, 1:] | ineligible[:, :1],
        sizes=np.where(sizes > 0, sizes, np.nan),
        weights={name: 1 / (inverse[:, 0] + inverse[:, at]) for at, name in enumerate(names, start=1)},
        calibrated=False,
    )
    assumption = inputs.Assumption(assumption_of(whole).majority, "target", whole.alpha, simultaneous=True)
    outputs = inputs.Outputs(resamples=0, curve=False, diagnostics=False, ladder=False)
    statistic, df = wald_test(estimates, given / np.where(given, variances, 1))
    return Interaction(
        target=targets[0].name,
        p=float(chdtrc(df, statistic)) if df else None,
        df=df,
        sites=int((given.sum(axis=1) > 1).sum()),
        contrasts=infer(evidence, None, assumption, seed, outputs),
    )
