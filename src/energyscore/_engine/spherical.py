"""The closed form for a spherical covariance: moments of the noncentral chi distribution.

E|Z|^p = (2 var)^s Gamma(d/2 + s) / Gamma(d/2) 1F1(-s; d/2; -x), with s = p/2 and
x = |m|^2 / (2 var).
"""

import math
from functools import lru_cache

import numpy as np

from .._core import bindings
from .._inputs.arrays import Array, Floats
from .._inputs.blocks import Block

# Beyond this x, the variance no longer shows in E|Z|^p.
POINT_MASS_X = 1e40
CLOSED_FORM_RTOL = 24 * 2.0**-52
# Stirling's series for log Gamma: B_2k / (2k (2k - 1)). It reaches 1e-17 from STIRLING_FROM.
STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
STIRLING_FROM = 12


def log_gamma_ratio(a: Array | float, s: Array | float) -> Floats:
    """log(Gamma(a + s) / (Gamma(a) a^s)). Differences of log Gamma lose digits as a grows."""
    a = np.asarray(a, float)
    excess = np.zeros(a.shape)  # the product of (1 + s / (a + k)) over the steps, less 1
    for k in range(STIRLING_FROM):
        excess += (1 + excess) * (s / (a + k))
    top = a + STIRLING_FROM

    # The difference of the series at the two ends, as a divided difference, so that it keeps its
    # relative accuracy for a small step.
    low, high = 1 / top, 1 / (top + s)
    series, slope = np.zeros(()), np.zeros(())
    for coefficient in reversed(STIRLING):
        slope = slope * high**2 + series
        series = series * low**2 + coefficient
    difference = -s * low * high * (series + high * (low + high) * slope)
    stirling = (top + (s - 0.5)) * np.log1p(s / top) - s + difference
    return np.asarray(stirling + (s * np.log1p(STIRLING_FROM / a) - np.log1p(excess)))


@lru_cache(maxsize=256)
def central_moment(dim: int, power: float) -> float:
    """E|N(0, I)|^power."""
    return float(dim ** (power / 2) * math.exp(log_gamma_ratio(dim / 2, power / 2)))


def distance(first: Array, second: Array, block: Block) -> Floats:
    out = np.empty(block.shape)
    bindings.distance(first, second, block.cancel, out)
    return out


def kummer(exponent: float, half_dim: float, x: Floats, block: Block) -> Floats:
    """1F1(-exponent; half_dim; -x), less 1 if the exponent is positive."""
    out = np.empty(np.shape(x))
    bindings.kummer(exponent, half_dim, np.asarray(x), block.cancel, out)
    return out


def standard_deviation(var: Array, block: Block) -> Floats:
    bad = (var < 0) | (var == np.inf)
    if bad.any():
        raise block.bad_case(int(np.broadcast_to(bad, block.shape).argmax()))
    return np.sqrt(var, dtype=float)


def blended_moment(
    length: Floats,
    sigma: Floats,
    dim: int,
    power: float,
    central: Array | float,
    shift: Array | float,
    block: Block,
) -> Floats:
    """shift E|Z|^p - (shift - central) E|Z - m|^p, for Z ~ N(m, sigma^2 I) with |m| = length."""
    with np.errstate(all="ignore"):
        x = 0.5 * (length / sigma) ** 2
        at_mean = sigma**power * central_moment(dim, power)
        value = np.asarray(at_mean * (central + shift * kummer(power / 2, dim / 2, x, block)))
        point = ~(x < POINT_MASS_X)
        if point.any():
            np.copyto(value, shift * length**power - (shift - central) * at_mean, where=point)
    return value


def blended_gradient(
    length: Floats, sigma: Floats, dim: int, power: float, central: float, block: Block
) -> tuple[Floats, Floats]:
    """Derivatives of `blended_moment`, at shift = 1, in the length and in the variance."""
    s, b = power / 2, dim / 2
    with np.errstate(all="ignore"):
        z = length / sigma
        x = 0.5 * z**2
        slope = central_moment(dim, power) * sigma ** (power - 1)
        by_length = slope * (s / b) * z * kummer(s - 1, b + 1, x, block)
        # By the heat equation, which gives no difference of large terms.
        by_var = slope * s / sigma * kummer(s - 1, b, x, block)
        point = ~(x < POINT_MASS_X)
        by_length = np.where(point, power * length ** (power - 1), by_length)
        by_var = np.where(point, s * (dim + power - 2) * length ** (power - 2), by_var)
        if central != 1:
            by_var = by_var - (1 - central) * slope * s / sigma
    return by_length, by_var
