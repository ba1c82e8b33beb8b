"""Seeded forecasts. Each function returns a score's arguments, with the cases on the first axis."""

import numpy as np


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape)


def positive(seed, *shape):
    return np.random.default_rng(seed).uniform(0.5, 2.0, shape)


def weights(*shape):
    unscaled = positive(9, *shape)
    return unscaled / unscaled.sum(-1, keepdims=True)


def with_nans(array, share=0.05):
    """Spoil entries at random, but never the first along the last axis."""
    holes = np.random.default_rng(8).random(array.shape) < share
    holes[..., 0] = False
    return np.where(holes, np.nan, array)


def as_float32(*arrays):
    return [array.astype(np.float32) for array in arrays]


def wishart(n, d, columns=None, seed=2):
    """A different covariance for each case: benign by default, of rank `columns` if below d."""
    root = normal(seed, n, d, columns or 2 * d)
    return root @ root.mT / root.shape[-1]


def with_spectrum(n, d, condition):
    rotation = np.linalg.qr(normal(2, n, d, d)).Q
    root = rotation * np.geomspace(1, condition**-0.5, d)
    return root @ root.mT


def mixed_units(n, d):
    unit = np.geomspace(1e-3, 1e3, d)
    return wishart(n, d) * np.outer(unit, unit)


def gp_posterior(n, d):
    """A squared-exponential process on a grid, given five noisy points: indefinite by rounding."""
    known = np.random.default_rng(2).random((n, 5))
    points = np.hstack([known, np.tile(np.linspace(0, 1, d), (n, 1))])
    prior = np.exp(-0.5 * ((points[:, :, None] - points[:, None]) / 0.2) ** 2)
    cross = prior[:, :5, 5:]
    return prior[:, 5:, 5:] - cross.mT @ np.linalg.solve(prior[:, :5, :5] + 0.01 * np.eye(5), cross)


def gaussian(n, d, covariances=wishart):
    """Observations lie as far from the mean as each variable's spread suggests."""
    mean, cov = normal(1, n, d), covariances(n, d)
    return mean + np.sqrt(np.diagonal(cov, 0, -2, -1)) * normal(0, n, d), mean, cov


def diagonal(n, d):
    return normal(0, n, d), normal(1, n, d), positive(2, n, d)


def low_rank(n, d, rank):
    return normal(0, n, d), normal(1, n, d), normal(3, n, d, rank) / rank**0.5, positive(2, n, d)


def mixture(n, d, components):
    covs = wishart(n * components, d).reshape(n, components, d, d)
    return normal(0, n, d), normal(1, n, components, d), covs, weights(n, components)


def univariate(n):
    return normal(0, n), normal(1, n), positive(2, n)


def univariate_mixture(n, components):
    shape = n, components
    return normal(0, n), normal(1, *shape), positive(2, *shape), weights(*shape)


def ensemble(n, members, *d):
    return normal(0, n, *d), normal(1, n, members, *d)
