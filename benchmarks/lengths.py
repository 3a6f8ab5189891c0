"""What each assumption and the protection cost on real sites: `python -m benchmarks.lengths STUDY FOLDER`.

Each file in the folder is a site. The study's first target is inferred from exact answers, and then from
protected ones under several secrets.
"""

import argparse
from pathlib import Path

import numpy as np

from rifl.analyses.regression.combination import combine
from rifl.inference.inputs import Outputs
from rifl.rehearsal import site_files
from rifl.study.study import Study
from rifl_agent.release.drafting import Drafter
from rifl_agent.storage.config import Config
from rifl_agent.storage.policy import Policy
from rifl_agent.storage.source import Source


def first_target(study, files, seed):
    """Exact if there is no seed."""
    replies = {}
    for site, path in files.items():
        config = Config(datasets={study.dataset: Source(path=path)}, policy=Policy(exact=seed is None))
        replies[site] = Drafter(study, site, config, Path(), f"{seed} {site}".encode()).drafts()[0].reply
    return combine(study.analyses[0], sorted(files), [replies], 0, Outputs(resamples=0)).targets[0]


def lengths(target):
    intervals = {rung.name: rung.interval for rung in target.ladder} | {"pooled": target.comparator("fixed")}
    return {name: ends.upper - ends.lower if ends else np.nan for name, ends in intervals.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Study.from_file)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--secrets", type=int, default=30)
    options = parser.parse_args()
    files = site_files(options.folder)
    exact = first_target(options.study, files, None)
    protected = [first_target(options.study, files, seed) for seed in range(options.secrets)]
    sites = np.mean([target.counts.contributing for target in protected])
    print(f"{exact.name}: {exact.counts.contributing} sites contribute, or {sites:.1f} with protection.\n")
    print("| Assumption | Exact length | Times pooling's | Protected | Times pooling's | Growth (SE) |")
    print("|---" * 6 + "|")
    without, runs = lengths(exact), [lengths(target) for target in protected]
    pooled = np.mean([run["pooled"] for run in runs])
    for name, length in without.items():
        drawn = np.array([run[name] for run in runs])
        growth = f"{drawn.mean() / length - 1:+.1%} ({drawn.std(ddof=1) / len(drawn) ** 0.5 / length:.1%})"
        cells = (
            f"{length:.3g}",
            f"{length / without['pooled']:.1f}",
            f"{drawn.mean():.3g}",
            f"{drawn.mean() / pooled:.1f}",
        )
        print(f"| {name} | {' | '.join(cells)} | {growth} |")


if __name__ == "__main__":
    main()
