"""Quick references in extended precision, which share no algorithm with the library.

Gaussian moments use the oracle's trapezoid rule in log t on a known spectrum, about a hundred times
faster than the oracle itself; test_truth.py holds them to it. Ensemble scores are the definitions.
"""

import numpy as np
from mpmath import mp

EXTENDED = np.longdouble
EPS = np.finfo(float).eps
STEP = 0.125  # the rule's error is about exp(-pi^2 / STEP) where the map is linear


def extended(values):
    return np.asarray(values, dtype=EXTENDED)


def _from_mpf(value):
    return EXTENDED(mp.nstr(value, 25))


def _laplace(mean, var, power, decay):
    """Nodes t, weights that hold s / Gamma(1 - s) t^(-1-s) dt, and the two parts of log L(t)."""
    s = EXTENDED(power) / 2
    scales = np.append(var, np.sum(mean[var == 0] ** 2))
    low = np.floor(-np.log(np.sum(mean**2 + var))) - 3
    high = np.ceil(-np.log(scales[scales > 0].min())) + 6
    reach = np.ceil(8 * np.log(48 / decay)) / 8
    x = np.arange(low - reach, high + reach, STEP, dtype=EXTENDED)
    left, right = np.exp(low - x), np.exp(x - high)
    t = np.exp(x - left + right)
    with mp.workdps(30):
        constant = _from_mpf(mp.mpf(power) / 2 * mp.rgamma(1 - mp.mpf(power) / 2))
    weights = STEP * constant * (1 + left + right) * t**-s
    growth = 2 * t[:, None] * var
    return t, weights, -np.log1p(growth).sum(1) / 2, -t * (mean**2 / (1 + growth)).sum(1)


def _spectral_terms(mean, var, power):
    """E||Z||^p for Z = N(0, diag(var)), and how much the mean adds to it."""
    mean, var = extended(mean), extended(var)
    if not var.any():
        return EXTENDED(0), np.sum(mean**2) ** (EXTENDED(power) / 2)
    _, weights, central, shift = _laplace(mean, var, power, min(power, 2 - power) / 2)
    return -np.sum(weights * np.expm1(central)), -np.sum(
        weights * np.exp(central) * np.expm1(shift)
    )


def spectral_moment(mean, var, power=1.0):
    return sum(_spectral_terms(mean, var, power))


def spectral_score(residual, var, power=1.0):
    central, shift = _spectral_terms(residual, var, power)
    return central * -np.expm1((EXTENDED(power) / 2 - 1) * np.log(EXTENDED(2))) + shift


def _diagonalise(mean, cov):
    var, basis = np.linalg.eigh(np.asarray(cov, dtype=float))
    return extended(mean) @ extended(basis), extended(np.maximum(var, 0)), basis


def moment(mean, cov, power=1.0):
    """Good to a few ulp if ``cov`` is well conditioned, as are the functions below."""
    return float(spectral_moment(*_diagonalise(mean, cov)[:2], power))


def normal_score(obs, mean, cov, power=1.0):
    return float(spectral_score(*_diagonalise(extended(mean) - obs, cov)[:2], power))


def moment_gradients(mean, cov, power=1.0):
    mean, var, basis = _diagonalise(mean, cov)
    t, weights, central, shift = _laplace(mean, var, power, 1 - power / 2)
    damped = t[:, None] / (1 + 2 * t[:, None] * var)
    weights = weights * np.exp(central + shift)
    pulled = (damped * mean * np.sqrt(weights)[:, None]).astype(float)
    diagonal = (weights @ damped).astype(float)
    by_cov = np.diag(diagonal) - 2 * pulled.T @ pulled
    return basis @ (2 * diagonal * mean).astype(float), basis @ by_cov @ basis.T


def normal_gradients(obs, mean, cov, power=1.0):
    by_mean, by_cov = moment_gradients(mean - obs, cov, power)
    return by_mean, by_cov - moment_gradients(0 * mean, 2 * cov, power)[1]


def mixture_terms(obs, means, covs, weights, power=1.0):
    """E||X - y||^p and E||X - X'||^p / 2."""
    parts = list(zip(_shares(weights, len(means)), means, covs, strict=True))

    def unrounded(mean, cov):
        return spectral_moment(*_diagonalise(mean, cov)[:2], power)

    to_obs = sum(w * unrounded(m - obs, c) for w, m, c in parts)
    pairs = sum(w * v * unrounded(m - n, c + e) for w, m, c in parts for v, n, e in parts)
    return to_obs, pairs / 2


def distance_terms(mean1, cov1, mean2, cov2, power=1.0):
    """2 E||X - Y||^p and E||X - X'||^p + E||Y - Y'||^p."""
    within = sum(moment(0 * mean1, 2 * cov, power) for cov in (cov1, cov2))
    return 2 * moment(mean1 - mean2, cov1 + cov2, power), within


def student_terms(obs, loc, shape, df, power=1.0):
    """E||X - y||^p and E||X - X'||^p / 2, by integrating over W in X = loc + Z / sqrt(W)."""
    residual, var, _ = _diagonalise(extended(loc) - obs, shape)
    half, s = EXTENDED(df) / 2, EXTENDED(power) / 2
    width = min(1, half**-0.5)
    x = np.arange(-16 - np.log(45 / min(1, half - s)), 10, 0.25, dtype=EXTENDED)
    tail = np.exp(-16 - x)
    log_w = width * (x - tail)
    density = np.exp(half * (log_w - np.expm1(log_w))) * (1 + tail)
    density /= density.sum()
    # Scaling the mean, not the variance, keeps each inner integral on one short range of t.
    given_w = [spectral_moment(residual * np.exp(u / 2), var, power) for u in log_w]
    to_obs = np.sum(density * np.exp(-s * log_w) * extended(given_w))
    with mp.workdps(40):
        # 1/W + 1/W' = 1 / (S B (1 - B)), with S = W + W' gamma and B = W / S beta, independent.
        a, b = mp.mpf(df) / 2, mp.mpf(power) / 2
        spread = (
            a**b * mp.gamma(2 * a - b) / mp.gamma(2 * a) * mp.beta(a - b, a - b) / mp.beta(a, a)
        )
    return float(to_obs), float(_from_mpf(spread) * spectral_moment(0 * var, var, power) / 2)


def folded_moment(mean, var, power):
    """E|N(mean, var)|^power."""
    with mp.workdps(30):
        mean, var, s = mp.mpf(float(mean)), mp.mpf(float(var)), mp.mpf(power) / 2
        if var <= 0:
            return float(abs(mean) ** power)
        central = (2 * var) ** s * mp.gamma(s + 0.5) / mp.sqrt(mp.pi)
        return float(central * mp.hyp1f1(-s, 0.5, -(mean**2) / (2 * var)))


def _shares(weights, members):
    weights = extended(np.ones(members) if weights is None else weights)
    return weights / weights.sum()


def ensemble_terms(obs, fct, weights=None, estimator="nrg", power=1.0):
    """The mean distance to the observation, and half the mean distance between members."""
    fct, shares = extended(fct), _shares(weights, len(fct))

    def distances(point, others):
        lengths = np.sqrt(np.sum((others - point) ** 2, axis=-1))
        return lengths if power == 1 else lengths ** EXTENDED(power)

    pairs = sum(shares[i] * (shares[:i] @ distances(fct[i], fct[:i])) for i in range(len(fct)))
    if estimator == "fair":
        pairs /= 2 * np.sum(shares[1:] * np.cumsum(shares)[:-1])
    return shares @ distances(extended(obs), fct), pairs


def ensemble_score(*args, **options):
    to_obs, pairs = ensemble_terms(*args, **options)
    return float(to_obs - pairs)


def gaps(x, p):
    x = extended(x)
    return np.abs(x[..., :, None] - x[..., None, :]) ** EXTENDED(p)


def ensemble_variogram(obs, fct, w=1.0, weights=None, estimator="nrg", p=0.5):
    shares = _shares(weights, len(fct))[:, None, None]
    misses = gaps(fct, p) - gaps(obs, p)
    squares = np.sum(shares * misses, axis=0) ** 2
    if estimator == "fair":
        # As in any kernel score, only the term in pairs of members is divided by 1 - sum(w^2).
        to_obs = np.sum(shares * misses**2, axis=0)
        squares = to_obs - (to_obs - squares) / (1 - np.sum(shares**2))
    return float(np.sum(w * squares))


def mixture_variogram(obs, means, covs, weights, w=1.0, p=0.5):
    expected = 0
    for share, mean, cov in zip(_shares(weights, len(means)), means, extended(covs), strict=True):
        var = np.diag(cov)[:, None] + np.diag(cov) - 2 * cov
        expected += share * np.vectorize(folded_moment)(mean[:, None] - mean, var, p)
    return float(np.sum(w * (expected - gaps(obs, p)) ** 2))
