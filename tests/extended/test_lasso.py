import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import Lasso as SklearnLasso
from sklearn.linear_model import LogisticRegression

from rifl.errors import FitError
from rifl.models import lasso
from rifl.models.debiasing import debias, project, usable_rows
from rifl.models.lasso import Lasso, fit_lasso


def rows(n, p, *, logistic=False, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1))
    predictor = x[:, :3] @ [1.0, -0.7, 0.4]
    return x + 3, (rng.random(n) < expit(predictor)) * 1.0 if logistic else rng.normal(predictor)


@pytest.mark.parametrize("logistic", [False, True])
def test_lasso_matches_a_direct_fit(logistic):
    x, y = rows(80, 100, logistic=logistic)
    direct = (
        LogisticRegression(
            l1_ratio=1, C=1 / (80 * 0.08), solver="saga", tol=1e-9, max_iter=10**5, random_state=0
        )
        if logistic
        else SklearnLasso(0.08, tol=1e-12)
    ).fit((x - x.mean(axis=0)) / x.std(axis=0), y)
    fit = fit_lasso(x, y, logistic=logistic, penalty=0.08)
    assert fit.slopes * x.std(axis=0) == pytest.approx(direct.coef_.ravel(), abs=1e-4)
    assert fit.predict(x).mean() == pytest.approx(y.mean(), abs=1e-5)


def test_cross_validation_finds_the_penalty_that_refitting_each_fold_finds():
    x, y = rows(100, 30)
    z, fold = (x - x.mean(axis=0)) / x.std(axis=0), np.arange(100) % 10
    penalties = np.abs(z.T @ y).max() / 100 * lasso.PATH_RATIO ** np.arange(25)

    def loss(penalty, held):
        return np.sum((SklearnLasso(penalty).fit(z[~held], y[~held]).predict(z[held]) - y[held]) ** 2)

    best = min(penalties, key=lambda penalty: sum(loss(penalty, fold == k) for k in range(10)))
    assert fit_lasso(x, y).slopes == pytest.approx(fit_lasso(x, y, penalty=best).slopes, abs=1e-6)


def test_a_lasso_that_stops_early_is_refused(monkeypatch):
    monkeypatch.setattr(lasso, "NEWTON_STEPS", 1)
    with pytest.raises(FitError) as refusal:
        fit_lasso(*rows(80, 20, logistic=True), logistic=True)
    assert refusal.value.reason == "not_converged"


def test_with_many_rows_the_corrected_lasso_is_least_squares():
    x, y = rows(200, 10)
    fit = fit_lasso(x, y)
    least_squares = np.linalg.lstsq(np.column_stack([x, np.ones(200)]), y)[0]
    assert fit.slopes + debias(x, y, fit, np.eye(10)).values == pytest.approx(least_squares[:10])


def test_the_direction_solves_the_constrained_programme():
    x, y = rows(60, 15)
    z, loading = x - x.mean(axis=0), np.r_[2.0, -1, 1, np.zeros(12)]
    gram, unit = z.T @ z / 60, loading / np.linalg.norm(loading)
    slack, sides = np.sqrt(2.01 * np.log(16) / 60) / 1.5**4, np.vstack([np.eye(15), unit])
    sides = np.vstack([sides, -sides])
    within = {"type": "ineq", "fun": lambda u: slack - sides @ (gram @ u - unit)}
    best = minimize(lambda u: u @ gram @ u, np.linalg.solve(gram, unit), constraints=within, tol=1e-12)
    fit = fit_lasso(x, y)
    found = project(*usable_rows(x, y, fit), fit, loading[None])
    assert found.weights[0] == pytest.approx(np.linalg.norm(loading) * z @ best.x / 60, abs=1e-5)


@pytest.mark.parametrize("logistic", [False, True])
def test_estimates_do_not_depend_on_units_or_origins(logistic):
    x, y = rows(150, 60, logistic=logistic)
    units, found = np.geomspace(1e-4, 1e4, 60), []
    for columns, scale in ((x, np.ones(60)), ((x + 100) * units, units)):
        fit = fit_lasso(columns, y, logistic=logistic)
        corrected = debias(columns, y, fit, np.diag(scale)[:2])
        found.append([(fit.slopes * scale)[:2] + corrected.values, corrected.std_errors])
    assert np.array(found[0]) == pytest.approx(np.array(found[1]), rel=1e-3)


@pytest.mark.parametrize("n", [60, 300])
def test_a_copied_or_constant_column_gets_no_estimate_and_spoils_no_other(n):
    x, y = rows(n, 30)
    x[:, 5], x[:, 6] = x[:, 4], 0.1
    found = debias(x, y, fit_lasso(x, y), np.eye(30)[[0, 4, 6]])
    assert np.isfinite(found.values).tolist() == [True, False, False]


def test_directions_are_found_when_covariates_share_strong_factors():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((300, 3)) @ rng.standard_normal((3, 200)) + 0.2 * rng.standard_normal((300, 200))
    fit = Lasso(0, np.zeros(200), False)
    found = project(*usable_rows(x, rng.normal(x[:, 0]), fit), fit, np.eye(1, 200))
    assert (
        np.abs(found.weights @ x - np.eye(1, 200)).max() < 1.01 * np.sqrt(2.01 * np.log(201) / 300) / 1.5**4
    )


def test_standard_errors_allow_for_noise_that_varies():
    rng = np.random.default_rng(1)
    x = rng.standard_normal((4000, 5))
    found = debias(x, x[:, 0] * rng.standard_normal(4000), Lasso(0, np.zeros(5), False), np.eye(5)[:1])
    assert found.std_errors[0] == pytest.approx(np.sqrt(3 / 4000), rel=0.1)


def test_intervals_cover_with_more_covariates_than_patients():
    scores = []
    for seed in range(60):
        x, y = rows(100, 120, seed=seed)
        fit = fit_lasso(x, y)
        found = debias(x, y, fit, np.eye(4, 120))
        scores += list((fit.slopes[:4] + found.values - [1, -0.7, 0.4, 0]) / found.std_errors)
    assert np.mean(np.abs(scores) < 1.96) > 0.92
    assert np.std(scores) > 0.7
