"""Small cases with known answers, each of a kind that is easy to get wrong."""

import numpy as np
import pytest
from support import assert_close

import energyscore as es

E3 = np.array([[0.0, 0.0], [3.0, 4.0], [6.0, 8.0]])
ORIGIN = [0.0, 0.0]


def assert_estimators(score, obs, fct, nrg, fair, **options):
    assert_close(score(obs, fct, **options), nrg)
    assert_close(score(obs, fct, estimator="fair", **options), fair)


@pytest.mark.parametrize("unit", [1, 400, 1e-6, 1e-150, 1e150])
def test_correlated_pair_in_any_unit(unit):
    obs, mean, cov = np.array([0.1, 0.2]), np.array([0.5, -0.3]), np.array([[1.2, 0.4], [0.4, 0.8]])
    assert_close(es.es_normal(obs * unit, mean * unit, cov * unit**2), 0.50593200641461546 * unit)


@pytest.mark.parametrize(
    "cov", [np.eye(2), es.Spherical(1), es.Diagonal([1, 1]), es.Factor(np.eye(2))]
)
def test_standard_normal_at_its_mean(cov):
    assert_close(es.es_normal(ORIGIN, ORIGIN, cov), 0.367087211862742)


@pytest.mark.parametrize("sigma", [1e-6, 1.0, 400.0])
def test_univariate_normal_at_its_mean(sigma):
    expected = sigma * (np.sqrt(2 / np.pi) - 1 / np.sqrt(np.pi))
    assert_close(es.crps_normal(3.0, 3.0, sigma), expected)
    assert_close(es.es_normal([3.0], [3.0], [[sigma**2]]), expected)


@pytest.mark.parametrize("shift", [0, -1e-13])
def test_observation_outside_a_singular_covariance(shift):
    score = es.es_normal([1, -1], ORIGIN, np.ones((2, 2)) + shift * np.eye(2))
    assert_close(score, 1.11771127637518)


def test_crps_without_spread_is_the_absolute_error():
    assert es.crps_normal(2, 0.5, 0) == 1.5
    with pytest.raises(ValueError, match="sigma"):
        es.crps_normal(2, 0.5, -1)


@pytest.mark.parametrize(
    ("weights", "means", "sd", "expected"),
    [([1, 3], [-2, 4], [1, 2], 1.29219755980611), ([0.5, 0.5], [0, 4], [0, 1], 0.859331185800892)],
)
def test_univariate_mixture(weights, means, sd, expected):
    assert_close(es.crps_mixnorm(1, means, sd, weights), expected)
    score = es.es_mixnorm([1], np.c_[means], es.Spherical(np.square(sd)), weights)
    assert_close(score, expected)


def test_pair_term_of_a_mixture_depends_on_the_means():
    means, var, shares = np.array([[-2.0], [4.0]]), es.Spherical([1, 4]), np.array([0.25, 0.75])
    to_obs = shares @ es.norm_moment(means - 1, var)
    assert_close(2 * (to_obs - es.es_mixnorm([1], means, var, shares)), 3.59182779728045)


def test_three_numbers():
    assert_estimators(es.crps_ensemble, 3, [0, 2, 4], 7 / 9, 1 / 3)
    assert_estimators(es.es_ensemble, [3], [[0], [2], [4]], 7 / 9, 1 / 3)


@pytest.mark.parametrize("unit", [1, 1e200, 1e-200])
def test_three_points_in_any_unit(unit):
    assert_estimators(es.es_ensemble, ORIGIN, E3 * unit, 25 / 9 * unit, 5 / 3 * unit)


def test_unsigned_members_do_not_wrap():
    assert_estimators(es.es_ensemble, np.zeros(2, np.uint8), E3.astype(np.uint8), 25 / 9, 5 / 3)


def test_members_last():
    assert_estimators(es.es_ensemble, ORIGIN, E3.T, 25 / 9, 5 / 3, m_axis=-1, v_axis=-2)


def test_weighted_members():
    assert_estimators(es.es_ensemble, ORIGIN, E3, 65 / 16, 11 / 4, ens_w=[1, 1, 2])


def test_omitted_member():
    with_nan = np.vstack([E3, [np.nan, 1]])
    masked = np.ma.masked_equal(np.vstack([E3, [99, 1]]), 99)
    for fct in (with_nan, masked):
        assert_estimators(es.es_ensemble, ORIGIN, fct, 25 / 9, 5 / 3, nan_policy="omit")


def test_all_members_omitted():
    assert np.isnan(es.es_ensemble(ORIGIN, E3 * np.nan, nan_policy="omit"))
    assert np.isnan(es.crps_ensemble(0, [np.nan] * 3, nan_policy="omit"))


def test_one_member():
    assert es.es_ensemble(ORIGIN, [[3, 4]]) == 5
    assert es.crps_ensemble(0, [5]) == 5
    with pytest.raises(ValueError, match="fair"):
        es.es_ensemble(ORIGIN, [[3, 4]], estimator="fair")
    with pytest.raises(ValueError, match="fair"):
        es.crps_ensemble(0, [5], estimator="fair")


def test_float32_members_with_a_large_offset():
    obs, fct = np.float32(1e7 + 3), np.float32(1e7 + np.array([0, 2, 4, 9]))
    assert_estimators(es.crps_ensemble, obs, fct, 15 / 16, 1 / 3)
    assert_estimators(es.es_ensemble, obs[None], fct[:, None], 15 / 16, 1 / 3)


def test_twenty_thousand_members():
    fct = np.arange(20_000)
    assert_estimators(es.crps_ensemble, 0, fct, 6666.166675, 6666)
    assert_estimators(es.es_ensemble, [0], fct[:, None], 6666.166675, 6666)


def test_variogram():
    assert_estimators(es.vs_ensemble, ORIGIN, E3, 2, 4 / 3, p=1)


def test_gradient_in_the_members():
    expected = [[-0.2, 0.17777778], [0.1490712, 0.2981424], [0.04333298, 0.10488832]]
    assert_close(es.es_ensemble_grad([1, 0], E3).fct, expected, rtol=0, atol=5e-9)


def test_student_with_infinite_degrees_of_freedom():
    assert_close(es.es_t([1], [0], [[1]], np.inf), 0.602441357627616)
