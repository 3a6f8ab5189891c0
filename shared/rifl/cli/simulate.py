"""`rifl simulate`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Option

from rifl.cli.terminal import AsJson, console, print_json, print_table, say
from rifl.errors import InputError

if TYPE_CHECKING:
    from rifl.simulation.engine import Cell
    from rifl.simulation.trial import Design

_PATIENTS = "At each site: 500, a range such as 30-300, or one size for each site, as in 900,400,80."
_COMMON = {
    "analysis",
    "published",
    "patients",
    "agreeing",
    "shift",
    "replications",
    "seed",
    "workers",
    "dask",
}


def simulate(
    context: typer.Context,
    analysis: Annotated[Literal["regression", "highdim", "tate", "maximin"], Option()] = "regression",
    published: Annotated[
        bool, Option("--published", help="The regression design of the RIFL paper.")
    ] = False,
    patients: Annotated[str | None, Option(help=_PATIENTS)] = None,
    agreeing: Annotated[
        int | None, Option(min=1, help="The first sites agree; by default, over half.")
    ] = None,
    shift: Annotated[
        list[float] | None, Option(help="How far the others are off. Repeat to compare.")
    ] = None,
    family: Annotated[str, Option(help="As in a study file.")] = "logistic",
    sites: Annotated[int | None, Option(help="By default 10, or as many as there are sizes.")] = None,
    terms: Annotated[int, Option(help="The exposure and its adjusters.")] = 5,
    effect: Annotated[float, Option(help="The exposure's true coefficient, such as a log odds ratio.")] = 0.5,
    exposed: Annotated[float | None, Option(help="The share exposed; by default it is continuous.")] = None,
    event_rate: Annotated[float, Option(help="For Poisson, the mean count.")] = 0.2,
    dispersion: Annotated[float, Option(help="Poisson frailty variance, or Gaussian log SD ratio.")] = 0.0,
    scatter: Annotated[
        float, Option(help="The SD of the sites' effects. The truth is then their median.")
    ] = 0.0,
    adjuster_scatter: Annotated[float, Option(help="The SD of the adjusters' effects between sites.")] = 0.0,
    confounding: Annotated[
        float | None,
        Option(help="The log odds ratio of exposure per SD of severity; 1 with --weights or --missing."),
    ] = None,
    weights: Annotated[
        Literal["overlap", "ate", "att"] | None,
        Option(help="Weight by a propensity score, in place of adjusting. The truth is then marginal."),
    ] = None,
    missing: Annotated[
        float, Option(help="The share missing, more after a bad outcome. It is imputed.")
    ] = 0.0,
    gaps_in: Annotated[
        Literal["adjusters", "exposure"], Option(help="Two adjusters, or the exposure.")
    ] = "adjusters",
    complete_cases: Annotated[bool, Option("--complete-cases", help="Drop the rows with gaps.")] = False,
    exact: Annotated[bool, Option("--exact", help="The sites add no noise.")] = False,
    silent: Annotated[int, Option(help="This many agreeing sites never answer.")] = 0,
    majority: Annotated[float | None, Option(help="Sites assumed to agree: a count, or a share.")] = None,
    patient_majority: Annotated[float | None, Option(help="Or the share of patients assumed to.")] = None,
    agree_on: Annotated[Literal["model", "target"], Option()] = "target",
    estimator: Annotated[Literal["bias_reduced", "ml"], Option()] = "bias_reduced",
    squared_norm: Annotated[bool, Option("--squared-norm", help="Target it, not the exposure.")] = False,
    alpha: float = 0.05,
    bootstraps: Annotated[int, Option(min=0, max=10_000, help="For MNB, which refits this often.")] = 0,
    replications: Annotated[
        int | None,
        Option(min=1, max=1_000_000, help="By default 200, or 20 for highdim, maximin and imputation."),
    ] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    workers: Annotated[int | None, Option(min=1, max=256, help="By default, one for each core.")] = None,
    dask: Annotated[str | None, Option(metavar="ADDRESS", help="Use this Dask scheduler instead.")] = None,
    plot: Annotated[Path | None, Option(help="Save a plot as .svg, .pdf or .png.")] = None,
    as_json: AsJson = False,
) -> None:
    """Plan a consortium, or check the method, on simulated patients."""
    from rifl.simulation import planning

    if plot and (plot.suffix.lower() not in (".svg", ".pdf", ".png") or not plot.parent.is_dir()):
        raise InputError(f"{plot} must end in .svg, .pdf or .png, in a folder that exists.")
    defaults = {option.name: option.default for option in context.command.params}
    given = {name for name, value in context.params.items() if value != defaults[name]}
    planned = given - _COMMON - {"plot", "as_json"} - ({"bootstraps"} if analysis == "regression" else set())
    designs: list[Design]
    if analysis == "regression" and not published:
        options = {
            name: context.params[name] for name in planning.PlannedConsortium.model_fields.keys() & given
        }
        plan = planning.PlannedConsortium.parse(options, "An option")
        designs = [plan.design(distance) for distance in planning.checked(shift or [0.3])]
    elif planned:
        raise InputError(f"That design is fixed, so leave out --{min(planned).replace('_', '-')}.")
    elif analysis == "regression":
        from rifl.simulation import regression

        size, steps = (
            planning.one_size(patients) or 1000,
            planning.checked(shift or [0.1, 0.2, 0.3, 0.4, 0.5]),
        )
        designs = [
            replace(regression.published(size, agreeing or 6, a), bootstraps=bootstraps) for a in steps
        ]
    else:
        from rifl.simulation.extended import design

        n, shifts = planning.one_size(patients), planning.checked(shift) if shift else [None]
        designs = [design(analysis, patients=n, agreeing=agreeing, shift=each) for each in shifts]

    is_slow = analysis in ("highdim", "maximin") or (missing and not complete_cases)
    replications = replications or (20 if is_slow else 200)
    cells = _run(designs, replications, seed, workers, dask)
    if as_json:
        print_json({"analysis": analysis, "seed": seed, "cells": [asdict(cell) for cell in cells]})
    else:
        _show(cells)
    if plot:
        from rifl.simulation.plot import save_plot

        save_plot(cells, plot, 1 - alpha)


def _run(
    designs: "list[Design]", replications: int, seed: int, workers: int | None, dask: str | None
) -> "list[Cell]":
    from rich.progress import Progress

    from rifl.simulation import engine

    screen = console(stderr=True)
    bar = Progress(console=screen, transient=True, disable=not screen.is_terminal)
    with engine.workers(workers, dask) as executor, bar:
        task = bar.add_task("Simulating", total=replications * len(designs))
        return [
            engine.simulate(
                each, replications, seed=seed, executor=executor, advance=lambda n: bar.advance(task, n)
            )
            for each in designs
        ]


def _show(cells: "list[Cell]") -> None:
    from rifl.simulation.engine import METHODS

    for cell in cells:
        say(f"{cell.design}: {cell.replications} simulated studies.")
        say(
            f"{cell.contributors:.1f} sites contributed on average. There was no majority in "
            f"{cell.no_majority:.1%} of studies, and too few sites in {cell.too_few_sites:.1%}."
        )
        rows = (
            (
                METHODS[m.method],
                f"{m.coverage:.1%} ± {m.coverage_se:.1%}",
                f"{m.length:.3g}",
                f"{m.power:.1%}",
            )
            for m in cell.methods
        )
        print_table(("Method", "Coverage ± SE", "Mean length", "Excludes zero"), rows)
