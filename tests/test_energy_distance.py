"""The energy distance between two Gaussians."""

import numpy as np
import oracle
import pytest
import truth
from support import FORMS, assert_close, assert_difference, random_form, random_normal, tolerance

import energyscore as es


@pytest.mark.parametrize(("d", "power"), [(2, 0.5), (17, 1.0)])
@pytest.mark.parametrize("second", FORMS)
@pytest.mark.parametrize("first", FORMS)
def test_every_pair_of_forms(rng, first, second, d, power):
    mean1, mean2 = rng.normal(size=(3, d)), rng.normal(size=d)
    cov1, dense1 = random_form(rng, first, d, (2, 1))
    cov2, dense2 = random_form(rng, second, d, (3,))
    distances = es.energy_distance_normal(mean1, cov1, mean2, cov2, power=power)
    assert distances.shape == (2, 3)
    terms = truth.distance_terms(mean1[2], dense1[1, 0], mean2, dense2[2], power)
    assert_difference(distances[1, 2], terms, tolerance(power))


@pytest.mark.parametrize("gap", [1e-2, 1e-5, 1e-8, 1e-12])
def test_error_is_honest_where_the_terms_cancel(rng, gap):
    step, mean, cov = random_normal(rng, 3)
    args = mean, cov, mean + gap * step, cov * (1 + gap)
    result = es.energy_distance_normal(*args, full_output=True)
    assert abs(result.value - float(oracle.gaussian_energy_distance(*args))) <= result.error < 1e-9


def test_never_negative(rng):
    _, mean, cov = random_normal(rng, 4, (500,))
    for other in (cov, cov * (1 + 1e-10)):
        distances = es.energy_distance_normal(mean, cov, mean, other)
        assert np.all((distances >= 0) & (distances < 1e-13))


def test_distance_to_a_point_is_twice_the_score(rng):
    obs, mean, cov = random_normal(rng, 3)
    distance = es.energy_distance_normal(mean, cov, obs, es.Spherical(0))
    assert_close(distance, 2 * truth.normal_score(obs, mean, cov))


def test_gives_the_expected_score_under_a_known_truth(rng):
    _, (mean, true_mean), (cov, true_cov) = random_normal(rng, 3, (2,))
    scores = es.es_normal(rng.multivariate_normal(true_mean, true_cov, 50_000), mean, cov)
    distance = es.energy_distance_normal(mean, cov, true_mean, true_cov)
    expected = (distance + es.norm_moment(np.zeros(3), 2 * true_cov)) / 2
    assert abs(scores.mean() - expected) < 4 * scores.std() / np.sqrt(scores.size)
