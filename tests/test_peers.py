"""Code written for scoringrules gets the same numbers by changing its import."""

import numpy as np
import pytest
from support import assert_close

import energyscore as es

peer = pytest.importorskip("scoringrules")

ESTIMATORS = pytest.mark.parametrize("options", [{}, {"estimator": "nrg"}, {"estimator": "fair"}])


def assert_same(name, *args, **options):
    expected = getattr(peer, name)(*args, backend="numpy", **options)
    assert_close(getattr(es, name)(*args, **options), expected, 1e-12)


@ESTIMATORS
@pytest.mark.parametrize("name", ["es_ensemble", "vs_ensemble"])
def test_multivariate_ensembles(rng, name, options):
    obs, fct = rng.normal(size=(2, 5, 3)), rng.normal(size=(2, 5, 11, 3))
    assert_same(name, obs, fct, **options)
    assert_same(name, obs, fct.swapaxes(-1, -2), m_axis=-1, v_axis=-2, **options)
    assert_same(name, obs, np.moveaxis(fct, 2, 0), m_axis=0, **options)
    assert_same(name, obs, fct, ens_w=rng.random((2, 5, 11)), **options)


@pytest.mark.parametrize("name", ["es_ensemble", "vs_ensemble"])
def test_variables_before_the_cases(rng, name):
    """With as many cases as variables, a transposed reading of `obs` would pass unnoticed."""
    obs, fct = rng.normal(size=(4, 4)), rng.normal(size=(4, 4, 11))
    assert_same(name, obs, fct, m_axis=2, v_axis=0)


@ESTIMATORS
def test_univariate_ensembles(rng, options):
    obs, fct = rng.normal(size=(2, 5)), rng.normal(size=(2, 5, 11))
    weights = rng.dirichlet(np.ones(11), size=(2, 5))
    assert_same("crps_ensemble", obs, fct, **options)
    assert_same("crps_ensemble", obs, fct, ens_w=weights, **options)
    members_first = np.moveaxis(fct, 2, 0)
    assert_same("crps_ensemble", obs, members_first, 0, **options)
    assert_same("crps_ensemble", obs, members_first, 0, ens_w=np.moveaxis(weights, 2, 0), **options)


def test_variogram_with_pair_weights(rng):
    obs, fct = rng.normal(size=(5, 3)), rng.normal(size=(5, 11, 3))
    assert_same("vs_ensemble", obs, fct, rng.random((5, 3, 3)), p=1.0)


def test_closed_form_crps(rng):
    obs, means, sd = rng.normal(size=5), rng.normal(size=(5, 3)), rng.uniform(0.5, 2, size=(5, 3))
    assert_same("crps_normal", obs, means[:, 0], sd[:, 0])
    assert_same("crps_mixnorm", obs, means, sd, rng.dirichlet(np.ones(3), size=5))
