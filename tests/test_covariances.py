"""What counts as a covariance, and what is said of a matrix that does not."""

import numpy as np
import oracle
import pytest
import truth
from calls import COV, for_calls, replaced
from support import assert_close, random_cov, random_normal

import energyscore as es

# Dimension, observations per matrix, and method: together they reach every check.
ROUTES = pytest.mark.parametrize(
    ("d", "repeats", "method"),
    [(d, repeats, "auto") for d in (2, 3, 9, 65, 161, 300) for repeats in (1, 40)]
    + [(3, 1, "dense"), (17, 1, "dense")],
)


def with_smallest_eigenvalue(rng, d, smallest):
    """A matrix of norm 1, and the same with that eigenvalue at zero."""
    basis = np.linalg.qr(rng.normal(size=(d, d)))[0]
    var = np.concatenate([[1], rng.uniform(0.1, 0.2, size=d - 2), [0]])
    clipped = (basis * var) @ basis.T
    return clipped + smallest * np.outer(basis[:, -1], basis[:, -1]), clipped


@ROUTES
def test_slight_asymmetry_is_averaged(rng, d, repeats, method):
    obs, cov = rng.normal(size=(repeats, d)), random_cov(rng, d)
    skewed = cov + np.triu(cov, 1) * 1e-9
    scores = es.es_normal(obs, np.zeros(d), skewed, method=method)
    assert_close(scores[0], truth.normal_score(obs[0], np.zeros(d), (skewed + skewed.T) / 2))


@ROUTES
@pytest.mark.parametrize(("smallest", "psd_atol"), [(-1e-12, 0), (-1e-8, 0), (-0.05, 0.06)])
def test_tolerated_negative_eigenvalue_is_set_to_zero(rng, d, repeats, method, smallest, psd_atol):
    obs, (cov, clipped) = rng.normal(size=(repeats, d)), with_smallest_eigenvalue(rng, d, smallest)
    scores = es.es_normal(obs, np.zeros(d), cov, psd_atol=psd_atol, method=method)
    assert_close(scores[0], truth.normal_score(obs[0], np.zeros(d), clipped), 2e-14)


@ROUTES
@pytest.mark.parametrize(("smallest", "psd_atol"), [(-2.5e-6, 0), (-0.025, 0.02)])
def test_error_names_argument_case_size_and_remedy(rng, d, repeats, method, smallest, psd_atol):
    cov = random_cov(rng, d, (2, 3))
    cov[1, 2] = with_smallest_eigenvalue(rng, d, smallest)[0]
    obs = rng.normal(size=(repeats, 1, 1, d))
    with pytest.raises(ValueError, match=r"cov.*1, 2") as caught:
        es.es_normal(obs, np.zeros(d), cov, psd_atol=psd_atol, method=method)
    assert "psd_atol" in str(caught.value)
    assert "2.5" in str(caught.value) or "0.025" in str(caught.value)


@ROUTES
def test_one_asymmetric_entry_is_found(rng, d, repeats, method):
    for entry in [(0, d - 1), (d - 1, d - 2)]:
        cov = random_cov(rng, d)
        cov[entry] += 1e-4
        with pytest.raises(ValueError, match="symmetric"):
            es.es_normal(np.zeros((repeats, d)), np.ones(d), cov, method=method)


def test_the_culprit_is_found_late_in_a_threaded_batch():
    cov = np.tile(np.eye(2), (100_000, 1, 1))
    cov[76_543, 0, 0] = -1
    with pytest.raises(ValueError, match="76543"):
        es.es_normal([0, 0], [1, 1], cov, workers=3)


def test_rounding_noise_is_judged_by_the_dtype(rng):
    obs, cov = rng.normal(size=4), with_smallest_eigenvalue(rng, 4, -1e-5)[0].astype(np.float32)
    exact = float(oracle.gaussian_score(obs, 0 * obs, cov.astype(float)))
    assert_close(es.es_normal(obs, 0 * obs, cov), exact)
    with pytest.raises(ValueError, match="cov"):
        es.es_normal(obs, 0 * obs, cov.astype(float))


def test_cholesky_factor_passed_as_a_covariance(rng):
    obs, mean, cov = random_normal(rng, 4)
    for factor in (np.linalg.cholesky(cov), np.linalg.cholesky(cov).T):
        with pytest.raises(ValueError, match="Cholesky"):
            es.es_normal(obs, mean, factor)


@pytest.mark.parametrize("dates", [3, 20])
def test_time_on_the_last_axis(rng, dates):
    obs, mean, cov = random_normal(rng, 3, (dates,))
    with pytest.raises(ValueError, match=r"\(d, d, T\)"):
        es.es_normal(obs, mean, np.moveaxis(cov, 0, -1))


@pytest.mark.parametrize("cov", [1.0, np.ones(3), np.ones((5, 3))])
def test_structure_is_never_guessed_from_a_shape(cov):
    with pytest.raises(ValueError, match=r"Diagonal|Spherical"):
        es.es_normal(np.zeros(3), np.zeros(3), cov)


@pytest.mark.parametrize(
    "cov", [np.eye(1), es.Diagonal([1]), es.Factor(np.ones((1, 2))), es.Factor(np.eye(3), [1, 1])]
)
def test_a_covariance_of_the_wrong_size(cov):
    with pytest.raises(ValueError, match=r"\(3,"):
        es.es_normal(np.zeros(3), np.zeros(3), cov)


@pytest.mark.parametrize(
    "cov", [es.Spherical(-1), es.Diagonal([1, -0.1]), es.Factor(9 * np.eye(2), [1, -0.1])]
)
@pytest.mark.parametrize("score", [es.es_normal, es.es_normal_grad, es.vs_normal])
def test_negative_variances(score, cov):
    with pytest.raises(ValueError, match="negative"):
        score([0, 0], [1, 1], cov)


@for_calls(operand=COV)
@pytest.mark.parametrize("defect", [[[1, 2, 0], [2, 1, 0], [0, 0, 1]], np.tri(3)])
def test_every_function_checks_its_covariance(rng, call, defect):
    args = call.arguments(rng)
    for position, operand in enumerate(call.operands):
        if operand == COV:
            with pytest.raises(ValueError, match=r"cov|shape"):
                call(*replaced(args, position, defect))


@pytest.mark.parametrize("score", [es.es_mixnorm, es.vs_mixnorm])
def test_an_invalid_component_is_not_hidden_by_the_others(score):
    with pytest.raises(ValueError, match=r"covs.*1"):
        score([0, 0], np.eye(2), [9 * np.eye(2), [[1, 2], [2, 1]]])


def test_each_covariance_is_clipped_before_they_are_added():
    means, valid = np.eye(2), np.eye(2)
    noisy, clipped = np.diag([1, -1e-8]), np.diag([1.0, 0])
    for score in (
        lambda cov: es.es_mixnorm([0, 0], means, [cov, valid]),
        lambda cov: es.energy_distance_normal(means[0], cov, means[1], valid),
    ):
        assert_close(score(noisy), score(clipped))
