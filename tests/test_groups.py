"""Cases are computed side by side, by different routes. None may feel its neighbours."""

import numpy as np
import pytest
import truth
from support import assert_close_in_norm, random_normal

import energyscore as es


def gaussians_for_every_route(rng, d):
    obs, mean, cov = random_normal(rng, d, (16,))
    for case, smallest in enumerate([1e-2, 1e-4, 1e-9, 0, -1e-12]):
        values, vectors = np.linalg.eigh(cov[case])
        values[0] = smallest * values[-1]
        cov[case] = (vectors * values) @ vectors.T
    obs[5] *= 1e3
    obs[6] = mean[6]
    obs[7, 0] = cov[8, 0, 0] = np.nan
    obs[9, 0] = np.inf
    for case, unit in [(10, 1e120), (11, 1e-120)]:
        obs[case], mean[case], cov[case] = obs[case] * unit, mean[case] * unit, cov[case] * unit**2
    return obs, mean, cov


def assert_order_does_not_matter(rng, function, *args):
    expected, order = function(*args), rng.permutation(len(args[0]))
    for found, whole in zip(function(*(arg[order] for arg in args)), expected, strict=True):
        np.testing.assert_array_equal(found, whole[order])


@pytest.mark.parametrize("d", [3, 4, 5, 12, 24, 65])
def test_gaussian_scores_and_gradients_keep_their_bits(rng, d):
    obs, mean, cov = gaussians_for_every_route(rng, d)
    var = np.diagonal(cov, axis1=1, axis2=2)

    def scores(obs, mean, cov):
        return es.es_normal(obs, mean, cov, full_output=True)[:3]

    assert_order_does_not_matter(rng, scores, obs, mean, cov)
    assert_order_does_not_matter(rng, lambda y, m, v: scores(y, m, es.Diagonal(v)), obs, mean, var)
    assert_order_does_not_matter(rng, lambda y, m: scores(y, m, cov[0]), obs, mean)
    assert_order_does_not_matter(rng, es.es_normal_grad, obs, mean, cov)


@pytest.mark.parametrize("d", [4, 17, 65])
def test_gradients_of_singular_cases_beside_regular_ones(rng, d):
    obs, mean, cov = gaussians_for_every_route(rng, d)
    together = es.es_normal_grad(obs, mean, cov)
    for case in (0, 1, 3, 4, 5, 6, 10, 11, 12):
        alone = es.es_normal_grad(obs[case], mean[case], cov[case])
        assert_close_in_norm(together.mean[case], alone.mean, 1e-11)
        assert_close_in_norm(together.cov[case], alone.cov, 1e-6 if case in (3, 4) else 1e-11)


@pytest.mark.parametrize("smallest", [1e-1, 1e-3, 1e-4, 1e-6, 1e-12, 1e-14])
def test_gradient_on_each_side_of_every_change_of_rule(rng, smallest):
    mean, cov = rng.normal(size=(9, 3)) * [1, 1, 0], np.diag([1, 0.5, smallest])
    found = es.es_normal_grad(np.zeros(3), mean, np.tile(cov, (9, 1, 1)))
    by_mean, by_cov = truth.normal_gradients(np.zeros(3), mean[8], cov)
    # The allowance of data/README.md: rounding the matrix moves the gradient this much.
    moved = truth.normal_gradients(np.zeros(3), mean[8], cov + truth.EPS * np.eye(3))[1]
    sensitivity = np.abs(moved - by_cov).max() / np.abs(by_cov).max()
    assert_close_in_norm(found.mean[8], by_mean, 1e-11)
    assert_close_in_norm(found.cov[8], by_cov, 1e-11 + 10 * sensitivity)


@pytest.mark.parametrize("score", [es.es_ensemble, es.vs_ensemble])
@pytest.mark.parametrize("estimator", ["nrg", "fair"])
@pytest.mark.parametrize("marginalize", [False, True])
def test_ensembles_side_by_side_equal_those_alone(rng, score, estimator, marginalize):
    obs, fct, weights = rng.normal(size=(16, 4)), rng.normal(size=(16, 7, 4)), rng.random((16, 7))
    fct[0, 3, 1] = obs[1, 2] = obs[2] = np.nan
    fct[3], weights[4, 2] = obs[3], 0
    obs[5], fct[5] = obs[5] * 1e-170, fct[5] * 1e-170
    obs[6], fct[6] = obs[6] * 1e170, fct[6] * 1e170
    options = {"estimator": estimator, "nan_policy": "omit", "marginalize": marginalize}

    def scores(obs, fct, weights):
        return [score(obs, fct, ens_w=weights, **options)]

    alone = [scores(*case)[0] for case in zip(obs, fct, weights, strict=True)]
    np.testing.assert_allclose(scores(obs, fct, weights)[0], alone, rtol=1e-12)
    assert_order_does_not_matter(rng, scores, obs, fct, weights)
