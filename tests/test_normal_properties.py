"""Seeded random Gaussians, from benign to hostile. ``--cases N`` sets how many.

Each case is built from its spectrum, by a rotation that float64 holds exactly, so the truth is
known without an eigendecomposition. A failure names its seed.
"""

import numpy as np
import oracle
import truth
from support import assert_close, assert_honest, random_normal, tolerance

import energyscore as es

DIMENSIONS = [*range(1, 10)] * 6 + [12, 16, 17, 24, 33] * 2 + [64, 65]


def random_power(rng):
    edge = 10 ** rng.uniform(-1.7, -0.5)
    return float(rng.choice([1, 1, 1, rng.uniform(0.1, 1.9), edge, 2 - edge]))


def random_spectrum(rng, d):
    """Eigenvalues of at most 1: spread out, clustered, graded, nearly equal or spiked."""
    decades = rng.choice([0.5, 2, 6, 12, 24])
    exponents = [
        rng.uniform(size=d),
        rng.choice(rng.uniform(size=3), size=d),
        np.linspace(0, 1, d),
        rng.uniform(size=d) * 10 ** rng.uniform(-16, -3),
        np.arange(d) > 0,
    ][rng.integers(5)]
    var = 10.0 ** (-decades * exponents)
    if rng.uniform() < 0.3:
        var[rng.integers(1, d + 1) :] = 0
    return rng.permutation(var / var.max())


def random_residual(rng, var):
    """A typical draw, any direction or one axis, from on the mean to far outside."""
    d = len(var)
    shape = [np.sqrt(var), np.ones(d), np.eye(d)[rng.integers(d)], var == var.min()]
    distance = rng.choice([0, 1, 1, 10 ** rng.uniform(-2, 2), 10 ** rng.uniform(-10, 10)])
    return rng.normal(size=d) * shape[rng.integers(4)] * distance


def random_unit(rng):
    return 2.0 ** rng.choice([0, rng.integers(-30, 30), rng.integers(-300, 300)])


def integer_rotation(rng, d):
    """An integer matrix Q with Q Q' = stretch^2 I, and that stretch."""
    rotation, stretch = np.eye(d), 1.0
    for _ in range(rng.integers(3 if d < 10 else 2)):
        normal = rng.choice([-2.0, -1, 1, 1, 0], size=d)
        if normal.any():
            rotation = (normal @ normal * np.eye(d) - 2 * np.outer(normal, normal)) @ rotation
            stretch *= normal @ normal
    return rotation, stretch


def on_grid(values, bits):
    return np.round(values * 2.0**bits) / 2.0**bits


def rotated_case(rng):
    """Residual and dense covariance, then the same two in the eigenbasis."""
    d = rng.choice(DIMENSIONS)
    rotation, stretch = integer_rotation(rng, d)
    var, unit = random_spectrum(rng, d), random_unit(rng)
    if stretch > 1:
        var = on_grid(var, 52 - np.ceil(2 * np.log2(stretch)))
    residual = rotation @ random_residual(rng, var) * unit
    return (
        residual,
        (rotation * var) @ rotation.T * unit**2,
        truth.extended(residual) @ rotation / stretch,
        truth.extended(var) * (stretch * unit) ** 2,
    )


def with_sensitivity(reference, residual, var, power):
    exact = reference(residual, var, power)
    nudged = reference(residual, var + truth.EPS * var.max(), power)
    return exact, power, abs(nudged / exact - 1)


def test_dense_covariances(cases):
    for seed in range(cases):
        rng = np.random.default_rng([1, seed])
        residual, cov, *spectral = rotated_case(rng)
        power = random_power(rng)
        options = {"power": power, "full_output": True}
        expected = with_sensitivity(truth.spectral_score, *spectral, power)
        n = rng.choice([3, 9, 40])
        results = {
            "alone": es.es_normal(0 * residual, residual, cov, **options),
            "shared": es.es_normal(np.zeros((n, len(cov))), residual, cov, **options),
            "per case": es.es_normal(0 * residual, residual, np.tile(cov, (n, 1, 1)), **options),
            "dense": es.es_normal(0 * residual, residual, cov, method="dense", **options),
        }
        for route, result in results.items():
            assert_honest(result, *expected, context=(seed, route))


def test_norm_moments(cases):
    for seed in range(cases // 3):
        rng = np.random.default_rng([2, seed])
        mean, cov, *spectral = rotated_case(rng)
        power = random_power(rng)
        result = es.norm_moment(mean, cov, power=power, full_output=True)
        assert_honest(result, *with_sensitivity(truth.spectral_moment, *spectral, power), seed)


def test_diagonal_covariances(cases):
    """The spectrum is given exactly, so no slack is granted for its conditioning."""
    for seed in range(cases):
        rng = np.random.default_rng([3, seed])
        var, unit = random_spectrum(rng, rng.choice(DIMENSIONS)), random_unit(rng)
        residual, var, power = random_residual(rng, var) * unit, var * unit**2, random_power(rng)
        result = es.es_normal(0 * var, residual, es.Diagonal(var), power=power, full_output=True)
        assert_honest(result, truth.spectral_score(residual, var, power), power, context=seed)


def test_spherical_covariances(cases):
    for seed in range(cases // 3):
        rng = np.random.default_rng([4, seed])
        ones, unit, power = np.ones(rng.choice(DIMENSIONS)), random_unit(rng), random_power(rng)
        residual, var = random_residual(rng, ones) * unit, rng.uniform() * unit**2
        result = es.es_normal(0 * ones, residual, es.Spherical(var), power=power, full_output=True)
        exact = truth.spectral_score(residual, var * ones, power)
        assert_honest(result, exact, power, context=seed)


def test_factor_covariances(cases):
    for seed in range(cases // 3):
        rng = np.random.default_rng([5, seed])
        d = rng.choice(DIMENSIONS)
        rank = rng.choice([1, min(d, 3), d])
        rotation, stretch = integer_rotation(rng, d)
        sd, unit = on_grid(np.sqrt(random_spectrum(rng, rank)), 40), random_unit(rng)
        mixing, mixing_stretch = integer_rotation(rng, rank)
        sd = on_grid(sd, 52 - np.ceil(np.log2(stretch * mixing_stretch)))
        factor = (rotation[:, :rank] * sd) @ mixing * unit
        length = stretch * mixing_stretch * unit
        floor = rng.choice([0, 10 ** rng.uniform(-14, 2)]) * length**2
        var = np.pad(truth.extended(sd) * length, (0, d - rank)) ** 2 + floor
        residual = rotation @ random_residual(rng, var.astype(float) / length**2) * length / stretch
        power = random_power(rng)
        cov = es.Factor(factor, np.full(d, floor))
        result = es.es_normal(np.zeros(d), residual, cov, power=power, full_output=True)
        spectral = truth.extended(residual) @ rotation / stretch, var
        assert_honest(result, *with_sensitivity(truth.spectral_score, *spectral, power), seed)


def test_rounded_matrices_against_the_oracle_itself(cases):
    """Any rotation: rounding then leaves eigenvalues of either sign near zero."""
    for seed in range(cases // 30):
        rng = np.random.default_rng([6, seed])
        d = rng.integers(2, 6)
        rotation = np.linalg.qr(rng.normal(size=(d, d)))[0]
        var, power = random_spectrum(rng, d), random_power(rng)
        residual, mean = random_residual(rng, var), rng.normal(size=d)
        obs, cov = mean + rotation @ residual, (rotation * var) @ rotation.T
        exact = truth.EXTENDED(str(oracle.gaussian_score(obs, mean, cov, power)))
        sensitivity = with_sensitivity(truth.spectral_score, residual, var, power)[2]
        result = es.es_normal(obs, mean, cov, power=power, full_output=True)
        assert_honest(result, exact, power, sensitivity, seed)


def test_a_looser_tolerance_is_still_met(cases):
    for seed in range(cases // 3):
        rng = np.random.default_rng([7, seed])
        residual, cov, *spectral = rotated_case(rng)
        rtol = 10 ** rng.uniform(-12, -2)
        exact, power, sensitivity = with_sensitivity(
            truth.spectral_score, *spectral, random_power(rng)
        )
        result = es.es_normal(0 * residual, residual, cov, power=power, rtol=rtol, full_output=True)
        miss = abs(result.value - exact) - 10 * sensitivity * exact
        assert miss <= min(rtol * exact, result.error), seed


def test_invariance_under_rotation_translation_and_units(cases):
    for seed in range(cases // 3):
        rng = np.random.default_rng([8, seed])
        d, power = rng.choice(DIMENSIONS), random_power(rng)
        obs, mean, cov = random_normal(rng, d)
        obs, mean = on_grid(obs, 20), on_grid(mean, 20)
        score = es.es_normal(obs, mean, cov, power=power)
        rtol = 2 * tolerance(power)

        rotation = np.linalg.qr(rng.normal(size=(d, d)))[0]
        rotated = rotation @ obs, rotation @ mean, rotation @ cov @ rotation.T
        assert_close(es.es_normal(*rotated, power=power), score, rtol)

        offset = rng.integers(-(2**30), 2**30, size=d)
        assert es.es_normal(obs + offset, mean + offset, cov, power=power) == score

        unit = 10 ** rng.uniform(-140, 140)
        rescaled = es.es_normal(obs * unit, mean * unit, cov * unit**2, power=power)
        assert_close(rescaled, score * unit**power, rtol)
