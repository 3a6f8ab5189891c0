import numpy as np
import pytest
from scipy.optimize import minimize

from rifl.errors import InputError
from rifl.inference.maximin import Gamma, estimate_gamma, union
from rifl.models.population import describe_population
from rifl.results.maximin import MaximinModel


def gamma_of(slopes):
    size = len(slopes)
    return Gamma(np.array(slopes) @ np.transpose(slopes), 0.01 * np.eye(size * (size + 1) // 2))


def test_orthogonal_models_are_weighted_by_their_inverse_squared_lengths():
    gamma = gamma_of([[1.0, 0], [0, 2]])
    assert gamma.weights(0) == pytest.approx([0.8, 0.2])
    assert gamma.weights(1) == pytest.approx([5 / 7, 2 / 7])
    assert gamma.reward(gamma.weights(0)) == pytest.approx(0.8)


@pytest.mark.parametrize("seed", range(5))
def test_weights_match_a_general_solver(seed):
    gamma = gamma_of(np.random.default_rng(seed).normal(1, 1, (6, 8)))
    simplex = {"bounds": [(0, 1)] * 6, "constraints": {"type": "eq", "fun": lambda q: q.sum() - 1}}
    best = minimize(lambda q: q @ gamma.matrix @ q, np.full(6, 1 / 6), tol=1e-12, **simplex)
    assert gamma.weights(0) == pytest.approx(best.x, abs=1e-5)


def test_a_ridge_is_chosen_only_for_unstable_weights():
    alike, apart = gamma_of([[1.0, 0.05], [1, -0.05]]), gamma_of([[2.0, 0], [0, 2]])
    errors = alike.perturbations(200, 0.01, np.random.default_rng(0))
    assert (alike.choose_ridge(errors), apart.choose_ridge(errors)) == (2, 0)
    assert alike.instability(2, errors) < 0.5 < alike.instability(0, errors)


def test_the_union_keeps_its_gaps():
    weights = np.array([[1, 0], [0, 1], [0.99, 0.01]])
    pieces = union(weights, np.array([0.0, 10]), np.ones(2), 0.05)
    assert np.array(pieces) == pytest.approx(np.array([[-1.96, 2.04], [8.04, 11.96]]), abs=1e-3)


def test_gammas_covariance_is_its_sampling_covariance():
    rng = np.random.default_rng(1)
    truth, spreads, pairs = rng.normal(0, 1, (3, 4)), np.array([0.02, 0.05, 0.1]), np.triu_indices(3)
    entries, covariances = [], []
    for _ in range(1500):
        slopes = truth + spreads[:, None] * rng.standard_normal((3, 4))
        loadings, products = describe_population(rng.standard_normal((300, 4)), slopes)
        own = spreads[:, None, None] ** 2 * (loadings @ loadings.T)
        gamma = estimate_gamma(slopes @ loadings.T, np.zeros((3, 3)), own, products, smallest_site=10**9)
        entries.append(gamma.matrix[pairs])
        covariances.append(gamma.covariance)
    observed = np.cov(np.transpose(entries))
    largest = observed.diagonal().max()
    assert np.mean(covariances, axis=0) == pytest.approx(
        observed + 0.2 * largest * np.eye(6), abs=0.08 * largest
    )


def test_an_exported_model_predicts_by_position_or_by_name():
    model = MaximinModel(
        terms=("a", "b"), coefficients=(2, -1), intercept=1, ridge=0, instability=0, reward=1
    )
    model = MaximinModel.model_validate_json(model.model_dump_json())
    assert model.predict([[1, 0], [0, 3]]).tolist() == [3, -2]
    assert model.predict({"b": [0, 3], "other": "text", "a": [1, 0]}).tolist() == [3, -2]
    for wrong in ({"a": [1]}, [[1, 2, 3]], [["x", "y"]]):
        with pytest.raises(InputError, match="Predicting needs"):
            model.predict(wrong)
