import numpy as np
import pytest
from scipy.special import expit

from rifl.errors import FitError
from rifl.models.treatment import augment, describe_target, outcome_models


def rows(n, rng, *, logistic=False):
    x = rng.standard_normal((n, 2))
    treated = rng.random(n) < expit(0.6 * x[:, 0])
    predictor = x @ [0.5, -0.3] + treated * (x[:, 1] - 1) + 0.4 * x[:, 0] ** 2  # the models lack the square
    return x, treated, (rng.random(n) < expit(predictor)) * 1.0 if logistic else rng.normal(predictor)


def estimate(x, treated, y, population, logistic=False):
    models = outcome_models(x, treated, y, logistic=logistic)
    target = describe_target(population, models[None])
    gradients = target.gradients[0] if logistic else None
    found = augment(x, treated, y, models, target_means=target.means, gradients=gradients)
    mean = target.differences[0] if logistic else (models[0] - models[1]) @ [1, *target.means]
    return mean + found.value, found


def test_with_one_binary_covariate_it_is_direct_standardisation():
    x, treated, y = rows(400, np.random.default_rng(0))
    high = x[:, 0] > 0
    effects = [y[group & treated].mean() - y[group & ~treated].mean() for group in (high, ~high)]
    value, found = estimate(high[:, None] * 1.0, treated, y, np.array([[1.0], [1], [1], [0]]))
    assert value == pytest.approx(0.75 * effects[0] + 0.25 * effects[1])
    assert found.effective_sizes[0] == pytest.approx(1 / (0.75**2 / high.sum() + 0.25**2 / (~high).sum()))


@pytest.mark.parametrize("logistic", [False, True])
def test_the_standard_error_is_the_jackknifes(logistic):
    rng = np.random.default_rng(1)
    sample, population = rows(300, rng, logistic=logistic), rng.standard_normal((100, 2)) + 0.3
    without = [
        estimate(*(np.delete(a, i, axis=0) for a in sample), population, logistic)[0] for i in range(300)
    ]
    found = estimate(*sample, population, logistic)[1]
    jackknife = np.std(without) * np.sqrt(299)
    assert 0.88 * jackknife < np.linalg.norm(found.influence) < found.adjusted_std_error < 1.06 * jackknife


def test_the_sensitivity_is_the_derivative_in_the_targets_means():
    sample = rows(300, np.random.default_rng(2))
    models, means = outcome_models(*sample, logistic=False), np.array([0.3, -0.2])
    at, *moved = (augment(*sample, models, target_means=means + step) for step in 1e-5 * np.eye(3, 2, -1))
    assert at.sensitivity == pytest.approx([(m.value - at.value) / 1e-5 for m in moved], abs=1e-3)


def test_the_newton_step_undoes_a_change_of_the_outcome_models():
    rng = np.random.default_rng(6)
    sample, population = rows(2000, rng, logistic=True), rng.standard_normal((500, 2)) * 2
    models = outcome_models(*sample, logistic=True) + np.array([[0.1, 0.05, 0], [-0.1, 0, 0.05]])
    target = describe_target(population, models[None])  # no weights exp(g'x) give its spread
    found = augment(*sample, models, target_means=target.means, gradients=target.gradients[0])
    error = target.differences[0] + found.value - estimate(*sample, population, logistic=True)[0]
    assert abs(error + found.newton_step) < 0.2 * abs(error)


def test_the_target_is_described_by_its_sample_moments():
    rng = np.random.default_rng(3)
    x, models = rng.normal(5, 1, (5000, 2)), rng.normal(0, 0.2, (3, 2, 3))
    effects = np.array([expit(a[0] + x @ a[1:]) - expit(b[0] + x @ b[1:]) for a, b in models])
    assert describe_target(x, models).covariance == pytest.approx(np.cov(effects, x.T) / 5000)


def test_the_weights_repair_a_wrong_outcome_model():
    rng = np.random.default_rng(4)
    value, found = estimate(*rows(200_000, rng), np.array([[0.7, 0.5], [0.7, 0.5]]))
    assert abs(value + 0.5) < 3 * np.linalg.norm(found.influence) < 0.05


@pytest.mark.parametrize("means", [(9.0, 0.0), (2.2, 2.2), (1e9, -1e9)])
def test_a_target_outside_the_sites_patients_is_refused(means):
    with pytest.raises(FitError) as refusal:
        estimate(*rows(200, np.random.default_rng(5)), np.array([means, means]))
    assert refusal.value.reason == "no_overlap"
