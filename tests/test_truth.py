"""The quick references agree with the 25-digit oracle."""

import numpy as np
import oracle
import pytest
import truth
from mpmath import mp
from support import assert_close_in_norm, random_normal


@pytest.mark.parametrize("power", [0.02, 0.1, 0.5, 1.0, 1.5, 1.99])
@pytest.mark.parametrize("distance", [0, 1e-9, 1, 1e9])
def test_score_of_a_spectrum(rng, power, distance):
    var = np.array([1, 1, 1e-3, 1e-17, 0]) * 10 ** rng.uniform(-20, 20)
    residual = rng.normal(size=5) * distance * np.sqrt(var[0])
    exact = truth.EXTENDED(mp.nstr(oracle.gaussian_score(0 * var, residual, var, power), 25))
    miss = abs(truth.spectral_score(residual, var, power) / exact - 1)
    assert miss < max(1e-17, 20 * np.finfo(truth.EXTENDED).eps)


@pytest.mark.parametrize("power", [0.3, 1.0, 1.9])
def test_gradients(rng, power):
    case = random_normal(rng, 3)
    exact = oracle.gaussian_score_gradients(*case, power)
    for quick, slow in zip(truth.normal_gradients(*case, power), exact, strict=True):
        assert_close_in_norm(quick, slow.astype(float), 1e-13)
