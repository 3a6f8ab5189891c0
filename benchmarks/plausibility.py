"""How often the check of plausibility stops a sound column, and how often it stops a faulty one.

Usage: python -m benchmarks.plausibility [COLUMNS]      (of each design and size; default 300; all simulated)

The thresholds were set on TUNING. HELD_OUT was written afterwards and chose nothing.
"""

import sys

import numpy as np

from rifl.tables.summary_rows import summary_row
from rifl_agent.data import anomalies

SIZES = (30, 120, 1000, 10_000)


def mixed(rng, share, first, second):
    return np.where(rng.random(len(first)) < share, second, first)


TUNING = {
    "age": lambda r, n: r.normal(65, 12, n).clip(18, 104).round(),
    "C-reactive protein": lambda r, n: r.lognormal(1.5, 1.3, n).round(1),
    "troponin, with a detection limit": lambda r, n: r.lognormal(-3.5, 2.2, n).round(3).clip(0.01),
    "creatinine, 4% on dialysis": lambda r, n: mixed(
        r, 0.04, r.lognormal(0, 0.3, n), r.lognormal(1.7, 0.45, n)
    ).round(2),
    "oxygen saturation": lambda r, n: (100 - r.lognormal(1, 0.7, n)).clip(40).round(),
    "cost, lognormal": lambda r, n: r.lognormal(8, 1.5, n).round(2),
    "cost, Pareto": lambda r, n: (500 * (1 + r.pareto(1.2, n))).round(),
    "cost, 70% zero": lambda r, n: mixed(r, 0.7, r.gamma(0.6, 4000, n), 0).round(2),
    "days in hospital": lambda r, n: 1.0 + r.negative_binomial(1.2, 0.15, n),
    "admissions": lambda r, n: 1.0 * r.negative_binomial(0.3, 0.2, n),
    "follow-up, censored": lambda r, n: np.minimum(r.weibull(0.6, n) * 900, r.normal(182, 8, n)).round(),
    "change from baseline": lambda r, n: (3 * r.standard_t(4, n)).round(),
    "dose": lambda r, n: r.choice([0.0, 81, 100, 325], n, p=[0.5, 0.3, 0.15, 0.05]),
    "ferritin": lambda r, n: r.lognormal(5, 1.2, n).round(),
    "NT-proBNP, capped": lambda r, n: r.lognormal(6.5, 1.8, n).round().clip(5, 35_000),
    "ALT, 2% with hepatitis": lambda r, n: mixed(
        r, 0.02, r.lognormal(3.2, 0.55, n), r.lognormal(6, 1, n)
    ).round(),
    "viral load, 60% undetectable": lambda r, n: (
        mixed(r, 0.6, 10 ** r.normal(4, 1.1, n), 20).round().clip(20)
    ),
    "lactate, log-logistic": lambda r, n: (1.5 * np.exp(0.35 * r.logistic(size=n))).round(1),
    "white cells, 1% with leukaemia": lambda r, n: mixed(
        r, 0.01, r.gamma(7, 1.2, n), r.lognormal(3.8, 0.8, n)
    ).round(1),
    "base excess": lambda r, n: (4 - r.gamma(2, 3, n)).round(1),
    "gestational weeks": lambda r, n: (42 - r.gamma(2.5, 1.2, n)).clip(22).round(),
    "cost, outpatient or inpatient": lambda r, n: mixed(
        r, 0.2, r.lognormal(5.5, 0.9, n), r.lognormal(9, 1, n)
    ).round(2),
    "cost, Tweedie": lambda r, n: r.gamma(0.8 * r.poisson(0.7, n), 2500).round(2),
    "cost, Burr": lambda r, n: (2000 * r.pareto(0.9, n) ** 0.5).round(),
    "visits, Poisson-lognormal": lambda r, n: 1.0 * r.poisson(r.lognormal(0.5, 1.2, n)),
    "transfusions, 85% zero": lambda r, n: mixed(r, 0.85, 1.0 * r.geometric(0.25, n), 0),
    "comorbidity index": lambda r, n: 1.0 * r.poisson(1.1, n) + 6 * (r.random(n) < 0.04),
    "pack-years": lambda r, n: mixed(r, 0.5, 5 * (r.gamma(2, 3, n)).round(), 0),
    "follow-up, exponential": lambda r, n: np.minimum(r.exponential(700, n), r.uniform(0, 1800, n)).round(1),
}
HELD_OUT = {
    "D-dimer": lambda r, n: r.lognormal(6.4, 1.1, n).round().clip(190),
    "PSA, 5% with metastases": lambda r, n: mixed(
        r, 0.05, r.lognormal(1.7, 0.8, n), r.lognormal(5, 1.4, n)
    ).round(1),
    "lipase, 3% with pancreatitis": lambda r, n: mixed(
        r, 0.03, r.lognormal(3.5, 0.6, n), r.lognormal(6.5, 0.9, n)
    ).round(),
    "bilirubin, log-t": lambda r, n: np.exp(2.3 + 0.45 * r.standard_t(5, n)).round(),
    "TSH": lambda r, n: np.exp(0.5 + r.laplace(0, 0.7, n)).round(2),
    "INR, 15% on warfarin": lambda r, n: mixed(
        r, 0.15, r.normal(1.03, 0.08, n), r.lognormal(0.9, 0.3, n)
    ).round(1),
    "fluid balance": lambda r, n: (600 + 900 * r.standard_t(5, n)).round(-1),
    "cost, inverse Gaussian": lambda r, n: r.wald(6000, 1500, n).round(2),
    "cost, Weibull, 30% zero": lambda r, n: mixed(r, 0.3, 3000 * r.weibull(0.5, n), 0).round(),
    "cost, by tariff": lambda r, n: r.choice(r.lognormal(8, 1, 40).round(), n, p=r.dirichlet(np.ones(40))),
    "lesions": lambda r, n: 1.0 * r.negative_binomial(0.5, 0.04, n),
    "falls, Zipf": lambda r, n: r.zipf(2.6, n) - 1.0,
    "days free of ventilation": lambda r, n: mixed(r, 0.3, (28 - r.gamma(1.5, 5, n)).clip(0).round(), 0),
    "follow-up, 28 days": lambda r, n: np.minimum(r.lognormal(4, 1.6, n), 28).round(),
}


def coded(code, share):
    def spoil(rng, values):
        values[: max(1, round(share * len(values)))] = code
        return values

    return spoil


def rescaled(factor, share):
    def spoil(rng, values):
        values[: max(1, round(share * len(values)))] *= factor
        return values

    return spoil


def lognormal(median, spread):
    return lambda r, n: r.lognormal(np.log(median), spread, n).round(2)


FAULTY = {
    "age, one 999": (TUNING["age"], coded(999, 0)),
    "age, 5% -1": (TUNING["age"], coded(-1, 0.05)),
    "age, one with a further digit": (TUNING["age"], rescaled(10, 0)),
    "body mass index, 5% 99": (lognormal(27, 0.17), coded(99, 0.05)),
    "C-reactive protein, 5% 9999": (TUNING["C-reactive protein"], coded(9999, 0.05)),
    "admissions, 5% 999": (TUNING["admissions"], coded(999, 0.05)),
    "ejection fraction, 25% as fractions": (lognormal(50, 0.22), rescaled(0.01, 0.25)),
    "height, one in metres": (lognormal(170, 0.06), rescaled(0.01, 0)),
    "creatinine, 40% in micromoles": (lognormal(1, 0.4), rescaled(88.4, 0.4)),
    "glucose, 10% in millimoles": (lognormal(115, 0.3), rescaled(1 / 18, 0.1)),
    "haemoglobin, half in g/L": (lognormal(13, 0.15), rescaled(10, 0.5)),
    "weight, 30% in pounds": (lognormal(78, 0.2), rescaled(2.2, 0.3)),
}


def stops(values, name=""):
    ordered = np.sort(values)
    far = anomalies.far_values(ordered)
    return bool(anomalies.two_scales(ordered) or (anomalies.from_zero(far) if "follow-up" in name else far))


def table_stops(columns):
    first = anomalies.repeated_rows(columns)
    repeated = first is not None and len(np.unique(first[first != np.arange(len(first))])) >= 3
    return repeated or summary_row(columns) is not None


def sound_table(rng, n):
    """Two to five columns, of which one may follow from another, and an outcome that depends on the first."""
    designs = [*(TUNING | HELD_OUT).values()]
    columns = [designs[at](rng, n) for at in rng.choice(len(designs), rng.integers(1, 5), replace=False)]
    ranks = columns[0].argsort().argsort() / n
    derived = [columns[0] ** 2] if rng.random() < 0.3 else []
    return [*columns, *derived, 1.0 * (rng.random(n) < 0.1 + 0.5 * ranks)]


def report(title, trials, count):
    print(f"\n{title:<44}" + "".join(f"{n:>9,}" for n in SIZES))
    rng, total = np.random.default_rng(len(title)), 0
    for name, trial in trials.items():
        stopped = [sum(trial(rng, n) for _ in range(count)) for n in SIZES]
        total += sum(stopped)
        print(f"{name:<44}" + "".join(f"{100 * found / count:>8.1f}%" for found in stopped))
    print(f"{total:,} of {count * len(SIZES) * len(trials):,} stopped")


def main():
    count = int(sys.argv[1]) if sys.argv[1:] else 300
    for title, designs in ("Sound columns, tuning", TUNING), ("Sound columns, held out", HELD_OUT):
        report(
            title,
            {name: lambda r, n, d=d, name=name: stops(d(r, n), name) for name, d in designs.items()},
            count,
        )
    report("Sound tables", {"repeated or summary rows": lambda r, n: table_stops(sound_table(r, n))}, count)
    faulty = {name: lambda r, n, d=d, s=s: stops(s(r, d(r, n))) for name, (d, s) in FAULTY.items()}
    report("Faulty columns", faulty, count)


if __name__ == "__main__":
    main()
