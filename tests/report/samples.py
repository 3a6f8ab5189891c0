"""Simulated results from the real inference code, for the tests and the benchmark."""

import numpy as np

import rifl

HOSTILE = (
    '<script>alert("x")</script>',
    "</text></svg><img src=x onerror=alert(1)>",
    r"$\frac{1$ costs $5",
    '=HYPERLINK("http://localhost","x")',
    "[bold red]markup[/] :smile: {{ 7 * 7 }}",
)
LONG = (
    "Royal Infirmary and Associated Teaching Hospitals of the Northern Region, Department of Neurology, East",
    "Royal Infirmary and Associated Teaching Hospitals of the Northern Region, Department of Neurology, West",
    "北京协和医院神经内科卒中中心临床研究部第二住院病区重症监护室",
    "مستشفى الملك فيصل التخصصي",
    "Университетская клиническая больница № 1",
    "W" * 200,
)


def consortium(sites=16, terms=3, *, off=2, names=(), term_names=(), measure="hazard ratio", **options):
    """The last `off` sites differ clearly on the first term, each by its own amount."""
    rng = np.random.default_rng(sites)
    sizes = np.sort(rng.integers(150, 4000, sites))
    errors = np.outer(2 / np.sqrt(sizes), np.ones(terms))
    estimates = np.resize([-0.35, 0.2, 0.0], terms) + errors * rng.standard_normal((sites, terms))
    estimates[sites - off :, 0] += 0.7 + 0.5 * (np.arange(off) % 3)
    result = rifl.combine(
        estimates,
        [np.diag(row**2) for row in errors],
        n=sizes,
        sites=[*(f"Hospital {number + 1}" for number in range(sites - len(names))), *names],
        terms=[*term_names, *(f"term {number + 1}" for number in range(len(term_names), terms))],
        **{"seed": 1, "name": "Simulated study", "agree_on": "model"} | options,
    )
    return changed(result, measure=measure)


def changed(result, **fields):
    """With other fields in its one analysis."""
    return result.model_copy(update={"analyses": (result.analyses[0].model_copy(update=fields),)})
