"""Gaussian mixtures."""

from itertools import pairwise

import numpy as np
import pytest
import truth
from hostile import random_power, random_spectrum, random_unit
from scipy import integrate, special
from support import (
    FORMS,
    assert_close,
    assert_difference,
    random_cov,
    random_form,
    random_normal,
    tolerance,
)

import energyscore as es


@pytest.mark.parametrize(("n", "shared"), [(1, False), (7, False), (100, True)])
@pytest.mark.parametrize(("d", "k", "power"), [(1, 2, 1.0), (3, 3, 1.0), (17, 2, 1.5)])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_against_the_sum_of_moments(rng, form, d, k, power, n, shared):
    batch = (1 if shared else n, k)
    obs, means, weights = rng.normal(size=(n, d)), rng.normal(size=(*batch, d)), rng.random(batch)
    covs, dense = random_form(rng, form, d, batch)
    scores = es.es_mixnorm(obs, means, covs, weights, power=power)
    assert scores.shape == (n,)
    for i in (0, -1):
        terms = truth.mixture_terms(obs[i], means[i], dense[i], weights[i], power)
        assert_difference(scores[i], terms, tolerance(power))


@pytest.mark.parametrize("form", FORMS)
def test_tied_covariance_and_equal_weights(rng, form):
    obs, means, (cov, dense) = (
        rng.normal(size=3),
        rng.normal(size=(3, 3)),
        random_form(rng, form, 3),
    )
    terms = truth.mixture_terms(obs, means, [dense] * 3, np.ones(3))
    assert_difference(es.es_mixnorm(obs, means, cov), terms, 1e-14)


def test_each_operand_broadcasts_on_its_own(rng):
    obs, means = rng.normal(size=(2, 1, 1, 1, 3)), rng.normal(size=(3, 1, 1, 2, 3))
    covs, weights = random_cov(rng, 3, (4, 1, 2)), rng.random((5, 2))
    scores = es.es_mixnorm(obs, means, covs, weights)
    for i, j, k, m in np.ndindex(2, 3, 4, 5):
        alone = es.es_mixnorm(obs[i, 0, 0, 0], means[j, 0, 0], covs[k, 0], weights[m])
        assert_close(scores[i, j, k, m], alone, 1e-13)


@pytest.mark.parametrize("copies", [1, 4])
def test_identical_components_are_one_gaussian(rng, copies):
    obs, mean, cov = random_normal(rng, 4)
    score = es.es_mixnorm(obs, [mean] * copies, [cov] * copies, rng.random(copies))
    assert_close(score, truth.normal_score(obs, mean, cov))


def test_a_component_without_weight_is_absent(rng):
    points, means, covs = random_normal(rng, 2, (3,))
    means[1] = 1e200
    expected = es.es_mixnorm(points, means[::2], covs[::2], [1, 2])
    assert_close(es.es_mixnorm(points, means, covs, [1, 0, 2]), expected)


@pytest.mark.parametrize("covs", [np.zeros((3, 3)), es.Spherical(0), es.Diagonal(np.zeros(3))])
def test_components_without_variance_are_an_ensemble(rng, covs):
    obs, means, weights = rng.normal(size=3), rng.normal(size=(40, 3)), rng.random(40)
    terms = truth.ensemble_terms(obs, means, weights)
    assert_difference(es.es_mixnorm(obs, means, covs, weights), terms, 1e-14)


def integrated_brier_score(obs, means, sd, weights):
    def brier(z):
        return (special.ndtr((z - means) / sd) @ weights / weights.sum() - (obs <= z)) ** 2

    edges = np.sort(np.concatenate([[obs], means - 9 * sd, means, means + 9 * sd]))
    return sum(
        integrate.quad(brier, *ends, epsabs=1e-14, epsrel=1e-13)[0] for ends in pairwise(edges)
    )


@pytest.mark.parametrize("k", [1, 2, 3, 9])
def test_univariate_mixture_against_its_definition(rng, k):
    obs, means = 3 * rng.normal(size=9), 3 * rng.normal(size=(9, k))
    sd, weights = 10 ** rng.uniform(-1, 1, size=(9, k)), rng.random((9, k))
    expected = [integrated_brier_score(*case) for case in zip(obs, means, sd, weights, strict=True)]
    assert_close(es.crps_mixnorm(obs, means, sd, weights), expected, 1e-12)
    assert_close(es.crps_mixnorm(obs, means.T, sd.T, weights.T, m_axis=0), expected, 1e-12)
    scores = es.es_mixnorm(obs[:, None], means[..., None], es.Spherical(sd**2), weights)
    assert_close(scores, expected, 1e-12)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_univariate_mixture_in_extreme_units(unit):
    score = es.crps_mixnorm(unit, [-2 * unit, 4 * unit], [unit, 2 * unit], [1, 3])
    assert_close(score, 1.29219755980611 * unit)


def test_disagreeing_numbers_of_components_are_refused(rng):
    obs, means, covs = np.zeros(2), rng.normal(size=(3, 2)), random_cov(rng, 2, (3,))
    with pytest.raises(ValueError, match="covs"):
        es.es_mixnorm(obs, means, covs[:2])
    with pytest.raises(ValueError, match="weights"):
        es.es_mixnorm(obs, means, covs, [1, 1])


def test_random_mixtures(cases):
    for seed in range(cases // 10):
        rng = np.random.default_rng([13, seed])
        (k, d), power, unit = rng.integers([2, 1], [4, 7]), random_power(rng), random_unit(rng)
        obs, *means = rng.normal(size=(k + 1, d)) * 10 ** rng.uniform(-3, 3, (k + 1, 1)) * unit
        var = (
            np.array([random_spectrum(rng, d) * 10 ** rng.uniform(-4, 4) for _ in means]) * unit**2
        )
        weights = 10 ** rng.uniform(-3, 0, size=k)
        terms = truth.mixture_terms(obs, means, var[..., None] * np.eye(d), weights, power)
        result = es.es_mixnorm(obs, means, es.Diagonal(var), weights, power=power, full_output=True)
        assert_difference(result.value, terms, tolerance(power))
        assert abs(result.value - (terms[0] - terms[1])) <= result.error <= 1e-9 * terms[0], seed


def test_one_dominant_wide_component_near_power_two():
    """The score is a small part of its terms, and of the rounding of 1 - w times them."""
    obs, means, covs = np.zeros(1), np.zeros((2, 1)), np.array([[[1.0]], [[1e-4]]])
    for light in np.geomspace(1e-4, 1e-2, 20):
        terms = truth.mixture_terms(obs, means, covs, [0.23, light], 1.99)
        result = es.es_mixnorm(obs, means, covs, [0.23, light], power=1.99, full_output=True)
        assert abs(result.value - (terms[0] - terms[1])) <= result.error
