"""Labelled inputs are aligned or refused, never scored by position."""

import numpy as np
import pytest
from support import assert_close, random_normal

import energyscore as es

pd = pytest.importorskip("pandas")

NAMES = ["a", "b", "c"]
DATES = pd.date_range("2000-01-01", periods=4)


def assert_aligned_or_refused(score, expected):
    try:
        value = score()
    except ValueError as error:
        reason = str(error)
    else:
        assert_close(np.asarray(value), expected)
        return
    assert "label" in reason or "line up" in reason


@pytest.fixture
def forecast(rng):
    obs, mean = rng.normal(size=(2, 4, 3))
    cov = pd.DataFrame(random_normal(rng, 3)[2], NAMES, NAMES)
    return pd.DataFrame(obs, DATES, NAMES), pd.DataFrame(mean, DATES, NAMES), cov


def test_observation_labelled_in_the_other_order():
    fct = pd.DataFrame([[0, 0], [3, 4], [6, 8]], columns=["x", "y"])
    assert_close(es.es_ensemble(pd.Series({"x": 3, "y": 4}), fct), 10 / 9)
    assert_aligned_or_refused(lambda: es.es_ensemble(pd.Series({"y": 4, "x": 3}), fct), 10 / 9)


@pytest.mark.parametrize(
    "score",
    [
        es.es_normal,
        es.vs_normal,
        lambda *args: es.es_t(*args, 4),
        lambda *args: es.es_normal_grad(*args).value,
        lambda obs, mean, cov: es.energy_distance_normal(obs, np.eye(3), mean, cov),
    ],
)
def test_reordered_dates_and_variables(forecast, score):
    obs, mean, cov = forecast
    expected = score(*(x.to_numpy() for x in forecast))
    assert_close(np.asarray(score(*forecast)), expected)
    assert_aligned_or_refused(lambda: score(obs, mean.iloc[::-1], cov), expected)
    assert_aligned_or_refused(lambda: score(obs, mean.iloc[:, ::-1], cov), expected)
    assert_aligned_or_refused(lambda: score(obs, mean, cov.iloc[::-1, ::-1]), expected)


def test_reordered_scale_and_covariance_forms(forecast):
    obs, mean, cov = forecast
    var = pd.Series([1.0, 2.0, 3.0], NAMES)
    for score in (
        lambda order: es.es_normal(obs, mean, cov, scale=var.iloc[order]),
        lambda order: es.es_normal(obs, mean, es.Diagonal(var.iloc[order])),
        lambda order: es.es_normal(obs, mean, es.Factor(cov.iloc[order])),
        lambda order: es.es_ensemble(obs.iloc[0], mean, scale=var.iloc[order]),
        lambda order: es.vs_ensemble(obs.iloc[0], mean, cov.abs().iloc[order, order]),
        lambda order: es.es_mixnorm(obs, mean.iloc[:, order], np.eye(3)),
        lambda order: es.norm_moment(mean, cov.iloc[order, order]),
    ):
        assert_aligned_or_refused(lambda score=score: score([2, 0, 1]), score([0, 1, 2]))


def test_reordered_members_and_univariate_dates(forecast):
    obs, fct, _ = forecast
    weights = pd.Series([1.0, 2.0, 3.0, 4.0], DATES)
    for score in (
        lambda order: es.es_ensemble(obs.iloc[0], fct, ens_w=weights.iloc[order]),
        lambda order: es.es_mixnorm(obs.iloc[0], fct, np.eye(3), weights.iloc[order]),
        lambda order: es.crps_ensemble(obs["a"], fct.iloc[order]),
        lambda order: es.crps_normal(obs["a"], fct["a"], weights.iloc[order]),
        lambda order: es.crps_mixnorm(obs["a"], fct.iloc[order], np.ones(3)),
    ):
        assert_aligned_or_refused(lambda score=score: score([3, 0, 1, 2]), score([0, 1, 2, 3]))


def test_a_list_of_labelled_members():
    obs = pd.Series({"a": 1, "b": 0})
    assert_aligned_or_refused(lambda: es.es_ensemble(obs, [obs, obs.iloc[::-1]]), 0)


def test_labels_that_the_observation_and_mean_do_not_share(forecast):
    cov, point = forecast[2], np.arange(3)
    var = pd.Series([2.0, 3.0, 4.0], NAMES)
    for score in (
        lambda order: es.vs_normal(point, 0 * point, cov, cov.abs().iloc[order, order]),
        lambda order: es.es_t(point, 0 * point, es.Spherical(var), var.iloc[order]),
    ):
        assert_aligned_or_refused(lambda score=score: score([2, 0, 1]), score([0, 1, 2]))


def test_nullable_columns(forecast):
    obs, mean, cov = forecast
    expected = np.array(es.es_normal(*forecast))
    obs = obs.astype("Float64")
    obs.iloc[1, 2], expected[1] = pd.NA, np.nan
    np.testing.assert_allclose(es.es_normal(obs, mean, cov), expected, rtol=1e-14)


def test_a_text_column_is_a_type_error(forecast):
    obs, mean, cov = forecast
    with pytest.raises(TypeError, match="obs"):
        es.es_normal(obs.assign(c="1"), mean, cov)


def test_xarray_coordinates_and_dimension_names(rng):
    xr = pytest.importorskip("xarray")
    coords = {"time": [0, 1, 2], "variable": NAMES}
    obs, mean = (xr.DataArray(x, coords) for x in rng.normal(size=(2, 3, 3)))
    expected = es.es_normal(obs.values, mean.values, np.eye(3))
    assert_close(np.asarray(es.es_normal(obs, mean, np.eye(3))), expected)
    for other in (mean[::-1], mean[:, ::-1], mean.T):
        assert_aligned_or_refused(lambda other=other: es.es_normal(obs, other, np.eye(3)), expected)
    bare = [x.drop_vars(list(coords)) for x in (obs, mean.T)]
    assert_aligned_or_refused(lambda: es.es_normal(*bare, np.eye(3)), expected)


def test_a_mismatch_shows_the_labels_that_differ():
    obs = pd.Series(np.zeros(9))
    with pytest.raises(ValueError, match=r"\[99\].*\[8\] from position 8"):
        es.crps_normal(obs, obs.set_axis([*range(8), 99]), 1.0)
