"""Random Gaussians, from benign to hostile.

Each is built from its spectrum, by a rotation that float64 holds exactly, so the truth is known
without an eigendecomposition.
"""

import numpy as np
import truth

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


def rotated_case(rng, dimensions=DIMENSIONS):
    """Residual and dense covariance, then the same two in the eigenbasis."""
    d = rng.choice(dimensions)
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
