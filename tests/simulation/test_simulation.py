import json
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from rifl.cli.main import app
from rifl.errors import InputError
from rifl.models.families import FAMILIES
from rifl.simulation.engine import METHODS, simulate, summarise, workers
from rifl.simulation.hospital import SimulatedPopulation
from rifl.simulation.planning import PlannedConsortium
from rifl.simulation.trial import Trial

QUICK = ["simulate", "--replications", "3", "--workers", "1"]


@pytest.mark.parametrize("family", ["logistic", "cox", "poisson", "risk_ratio", "gaussian"])
def test_hospitals_follow_the_model_that_is_called_true(family):
    slopes = np.array([0.5, -0.3])
    sample = SimulatedPopulation(family, exposed=0.3, event_rate=0.1).draw(
        np.random.default_rng(0), 30_000, slopes
    )
    fitted = FAMILIES[family].fit(sample, variance="sandwich")
    assert (np.abs(fitted.coef - slopes) < 3.5 * np.sqrt(fitted.cov.diagonal())).all()
    assert sample.x[:, 0].mean() == pytest.approx(0.3, abs=0.01)
    assert family == "gaussian" or sample.y.mean() == pytest.approx(0.1, abs=0.01)


def test_no_majority_is_a_miss_and_too_few_sites_is_counted_apart():
    outcomes = [("ok", (0.5, 1.5)), ("ok", (-1.0, 0.5)), ("no_majority", None), ("too_few_sites", None)]
    cell = summarise("", [Trial(1.0, status, {"guaranteed": ends}, 3) for status, ends in outcomes])
    assert (cell.no_majority, cell.too_few_sites) == (0.25, 0.25)
    assert (cell["guaranteed"].coverage, cell["guaranteed"].length, cell["guaranteed"].power) == (
        1 / 3,
        1.25,
        0.25,
    )


def test_oba_allows_for_bias():
    estimates = np.random.default_rng(0).normal(2, 1, 4000)
    cell = summarise("", [Trial(0.0, "ok", {}, 3, vmc_estimate=estimate) for estimate in estimates])
    assert cell["oba"].coverage == pytest.approx(0.95, abs=0.01)
    assert cell["oba"].length == pytest.approx(2 * (2 + 1.645), rel=0.03)


def test_the_guaranteed_interval_covers_where_pooling_does_not():
    cell = simulate(PlannedConsortium(family="cox", sites=7, patients="300", terms=2).design(0.6), 100)
    assert cell["guaranteed"].coverage >= 0.92 and cell["oracle"].coverage >= 0.9
    assert cell["pooled"].coverage < 0.2


def test_small_hospitals_with_sparse_counts_are_not_told_apart():
    plan = PlannedConsortium(
        family="poisson", sites=15, patients="50-200", exposed=0.2, effect=-1, event_rate=0.1, terms=2
    )
    design = replace(plan.design(0), study_options={"majority": {"sites": 15}}, eligible_only=True)
    assert simulate(design, 40).no_majority == 0
    plain_sandwich = replace(design, model_options={"variance": "sandwich"}, exact=True)
    assert simulate(plain_sandwich, 20).no_majority > 0.3


def test_results_do_not_depend_on_where_they_run():
    distributed = pytest.importorskip("distributed")
    design = PlannedConsortium(sites=4, patients="200", terms=2).design(0.5)
    expected = simulate(design, 12, seed=3)
    assert simulate(design, 12, seed=4) != expected
    with workers(2) as executor:
        assert simulate(design, 12, seed=3, executor=executor) == expected
    options = {
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "processes": False,
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster,
        workers(dask=cluster.scheduler_address) as executor,
    ):
        assert simulate(design, 12, seed=3, executor=executor) == expected


def test_the_command_gives_every_method_and_a_plot(tmp_path):
    options = ["--published", "--patients", "500", "--shift", "0.2", "--shift", "0.4", "--bootstraps", "5"]
    done = CliRunner().invoke(app, [*QUICK, *options, "--json", "--plot", str(tmp_path / "plot.svg")])
    cells = json.loads(done.stdout)["cells"]
    assert [[found["method"] for found in cell["methods"]] for cell in cells] == [list(METHODS)] * 2
    assert "Guaranteed" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ("--patients 900,800,100,100,100 --agreeing 3 --patient-majority 0.5 --family cox", "5.0 sites"),
        ("--sites 5 --silent 1 --agreeing 5 --majority 0.8 --squared-norm --patients 200-400", "4.0 sites"),
        ("--patients 10", "too few sites in 100.0%"),
    ],
)
def test_planning(options, shown):
    assert shown in CliRunner().invoke(app, QUICK + options.split(), catch_exceptions=False).stdout


@pytest.mark.parametrize(
    "options",
    [
        "--patients many",
        "--patients 100,200",
        "--patients 99999999",
        "--agreeing 11",
        "--event-rate 2",
        "--exposed 0",
        "--alpha 2",
        "--shift nan",
        "--majority 0.2",
        "--dispersion 1",
        "--plot plot.doc",
        "--dask cluster",
        "--published --family cox",
        "--published --agreeing 7",
        "--analysis tate --terms 3",
        "--family risk_ratio --event-rate 0.8",
    ],
)
def test_a_mistake_gets_one_message(options):
    assert isinstance(CliRunner().invoke(app, QUICK + options.split()).exception, InputError)
