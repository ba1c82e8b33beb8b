"""Forecasts exactly as statsmodels and scikit-learn hand them out."""

import numpy as np
import pytest
import truth
from support import assert_close, assert_difference, real_forecasts

import energyscore as es

RTOL = 2e-13  # the stored scores are good to about 1e-13


@pytest.mark.parametrize("method", ["auto", "dense"])
def test_two_var_models_broadcast_over_the_observations(method):
    data = real_forecasts("var3")
    scores = es.es_normal(data["obs"], data["mean"], data["cov"], method=method)
    assert_close(scores, data["es_ref"], RTOL)


@pytest.mark.parametrize("method", ["auto", "dense"])
def test_gaussian_process_that_cholesky_rejects(method):
    data = real_forecasts("gp_indefinite")
    with pytest.raises(np.linalg.LinAlgError):
        np.linalg.cholesky(data["cov"])
    score = es.es_normal(data["obs"], data["mean"], data["cov"], method=method)
    assert_close(score, data["es_ref"], RTOL)


def test_kalman_filter_with_missing_observations():
    data = real_forecasts("kalman")
    args = data["obs"], data["mean"], data["cov"]
    np.testing.assert_allclose(es.es_normal(*args, marginalize=True), data["es_ref"], rtol=RTOL)
    np.testing.assert_array_equal(np.isnan(es.es_normal(*args)), np.isnan(data["obs"]).any(1))


def test_smoother_covariances_that_are_rounding_noise():
    data = real_forecasts("smoother")
    args = data["obs"], data["mean"], data["cov"]
    with pytest.raises(ValueError, match="psd_atol"):
        es.es_normal(*args)
    assert_close(es.es_normal(*args, psd_atol=1e-12), data["es_ref"], RTOL)


@pytest.mark.parametrize(
    ("kind", "form"),
    [("full", np.array), ("tied", np.array), ("diag", es.Diagonal), ("spherical", es.Spherical)],
)
def test_iris_mixture(kind, form):
    data = real_forecasts("gmm_iris")
    scores = es.es_mixnorm(
        data["obs"], data[f"mean_{kind}"], form(data[f"cov_{kind}"]), data[f"weights_{kind}"]
    )
    assert_close(scores, data[f"es_ref_{kind}"], RTOL)


def test_iris_mixture_fitted_in_float32():
    data = real_forecasts("gmm_iris")
    fitted = data["mean_f32"], data["cov_f32"], data["weights_f32"]
    means, covs, weights = (part.astype(float) for part in fitted)
    covs = (covs + covs.swapaxes(1, 2)) / 2
    scores = es.es_mixnorm(data["obs"], *fitted)
    for obs, score in zip(data["obs"][::15], scores[::15], strict=True):
        assert_difference(score, truth.mixture_terms(obs, means, covs, weights), 1e-14)
