"""The multivariate Student-t."""

import numpy as np
import pytest
import truth
from hostile import random_spectrum
from mpmath import mp
from scipy import stats
from support import FORMS, assert_close, assert_difference, random_form, random_normal, tolerance

import energyscore as es


def closed_form_crps(z, df):
    with mp.workdps(40):
        z, df = mp.mpf(z), mp.mpf(df)
        norm = mp.sqrt(df) * mp.beta(0.5, df / 2)
        density = (1 + z**2 / df) ** (-(df + 1) / 2) / norm
        inside = mp.betainc(0.5, df / 2, 0, z**2 / (df + z**2), regularized=True)
        spread = 2 * df**1.5 * mp.beta(0.5, df - 0.5) / ((df - 1) * norm**2)
        return float(abs(z) * inside + 2 * density * (df + z**2) / (df - 1) - spread), float(spread)


@pytest.mark.parametrize("df", [1 + 1e-12, 1 + 1e-8, 1.00001, 1.001, 1.1, 2, 3, 7.5, 30, 1000])
def test_univariate_closed_form(df):
    for z in (0, 1e-5, 0.7, -4, 50, 1e6):
        exact, spread = closed_form_crps(z, df)
        result = es.es_t([z], [0], [[1]], df, full_output=True)
        assert_difference(result.value, (exact + spread, spread), 1e-14)
        assert abs(result.value - exact) <= result.error <= 1e-9 * exact


@pytest.mark.parametrize(
    ("d", "df", "power"),
    [(2, 1.2, 1.0), (3, 4, 1.0), (9, 300, 1.0), (2, 0.6, 0.3), (4, 2.1, 1.9), (5, 10, 0.5)],
)
def test_against_integration_over_the_mixing_variable(rng, d, df, power):
    case = random_normal(rng, d)
    terms = truth.student_terms(*case, df, power)
    for method in ("auto", "dense"):
        assert_difference(es.es_t(*case, df, power=power, method=method), terms, tolerance(power))


def test_shape_means_what_it_does_in_scipy(rng):
    obs, loc, shape = random_normal(rng, 3)
    first, second = stats.multivariate_t(loc, shape, df=5).rvs((2, 200_000), random_state=rng)
    terms = np.linalg.norm(first - obs, axis=1) - np.linalg.norm(first - second, axis=1) / 2
    assert abs(es.es_t(obs, loc, shape, 5) - terms.mean()) < 4 * stats.sem(terms)


@pytest.mark.parametrize("power", [0.5, 1.0, 1.9])
def test_approaches_the_gaussian_like_one_over_df(rng, power):
    case = random_normal(rng, 3)
    gaussian = truth.normal_score(*case, power)
    slope = 1e7 * (es.es_t(*case, 1e7, power=power) - gaussian)
    df = np.array([1e8, 1e10, 1e12, 1e14, 1e16, 1e30, 1e300, np.inf])
    assert_close(es.es_t(*case, df, power=power), gaussian + slope / df, 2 * tolerance(power))


@pytest.mark.parametrize("batch", [(), (50,)])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_with_its_own_df_for_each_case(rng, form, batch):
    (obs, loc), df = rng.normal(size=(2, 50, 17)), rng.uniform(2, 30, size=50)
    df[3] = np.inf
    shape, dense = random_form(rng, form, 17, batch)
    dense = np.broadcast_to(dense, (50, 17, 17))
    alone = [es.es_t(*case) for case in zip(obs, loc, dense, df, strict=True)]
    assert_close(es.es_t(obs, loc, shape, df), alone, 2e-14)


def test_no_spread_gives_the_distance():
    assert_close(es.es_t([3, 4], [0, 0], np.zeros((2, 2)), 1.5), 5)


@pytest.mark.parametrize(("df", "power"), [(1, 1), (1.5, 1.7), (0, 1), (-np.inf, 1), ([5, 1], 1)])
def test_df_must_exceed_the_power(df, power):
    with pytest.raises(ValueError, match="df"):
        es.es_t([1], [0], [[1]], df, power=power)


def test_random_spectra(cases):
    for seed in range(cases // 30):
        rng = np.random.default_rng([12, seed])
        var, power = (
            random_spectrum(rng, rng.integers(1, 7)),
            rng.choice([1, rng.uniform(0.2, 1.9)]),
        )
        obs = rng.normal(size=len(var)) * 10 ** rng.uniform(-3, 1.5)
        case = obs, 0 * obs, np.diag(var), power + 10 ** rng.uniform(-0.7, 3)
        terms = truth.student_terms(*case, power)
        score = es.es_t(obs, 0 * obs, es.Diagonal(var), case[3], power=power)
        assert_difference(score, terms, tolerance(power))
