"""What an expert would write with NumPy and SciPy alone. Nothing here uses energyscore."""

from typing import NamedTuple

import numpy as np
from scipy import integrate, linalg, special
from scipy.spatial.distance import cdist, pdist

CACHED_VALUES = 2**15  # size of a temporary that stays in the level-2 cache


class Rule(NamedTuple):
    """E Q^(power/2) = Σ weight · (1 - L(t)), for E Q = 1."""

    t: np.ndarray
    weight: np.ndarray
    power: float


def fixed_rule():
    """48 Gauss-Legendre nodes for power 1, with t = x² and x = 3.5 u / (1 - u²)."""
    node, weight = np.polynomial.legendre.leggauss(48)
    u = (node + 1) / 2
    x, slope = 3.5 * u / (1 - u**2), 3.5 * (1 + u**2) / (1 - u**2) ** 2
    return Rule(x**2, weight / 2 * slope / x**2 / np.sqrt(np.pi), 1.0)


def fine_rule(power=1.0):
    """The trapezoid rule in log t: slow, but right for any spectrum. For checks only."""
    step, s = 0.25, power / 2
    t = np.exp(np.arange(-38 // (1 - s), 38 / s, step))
    return Rule(t, step * t**-s * s / special.gamma(1 - s), power)


FIXED = fixed_rule()


def spectrum(cov, residual):
    """Eigenvalues, and the residual in the eigenvectors' basis."""
    values, vectors = np.linalg.eigh(cov)
    return np.maximum(values, 0), (residual[..., None, :] @ vectors)[..., 0, :]


def spectral_integral(values, residual, central, shift=1.0, rule=FIXED, df=None, blocked=True):
    """∫ central (1 - D) + shift D (1 - g), in blocks that fit the cache."""
    s, d = rule.power / 2, values.shape[-1]
    batch, squares = residual.shape[:-1], residual.reshape(-1, d) ** 2
    values, central = values.reshape(-1, d), np.full(batch, central).reshape(-1, 1)
    total = (values + squares).sum(-1, keepdims=True)
    values, squares, result = values / total, squares / total, np.empty(len(total))
    step = max(1, CACHED_VALUES // (d * len(rule.t))) if blocked else len(total)
    for start in range(0, len(total), step):
        block = slice(start, start + step)
        growth = values[block, :, None] * (2 * rule.t)
        log_root = -0.5 * (np.ones(d) @ np.log1p(growth))
        growth += 1
        tq = rule.t * (squares[block, None] @ np.reciprocal(growth, out=growth))[:, 0]
        log_g = -tq if df is None else (s - df / 2) * np.log1p(2 / df * tq)
        drop = np.expm1(log_root)
        integrand = central[block] * drop + shift * (1 + drop) * np.expm1(log_g)
        result[block] = -(integrand @ rule.weight)
    return (result * total[:, 0] ** s).reshape(batch)


def es_diagonal(obs, mean, var):
    return spectral_integral(var, mean - obs, 1 - 0.5**0.5)


def es_normal(obs, mean, cov, rule=FIXED, blocked=True):
    central = 1 - 2 ** (rule.power / 2 - 1)
    return spectral_integral(*spectrum(cov, mean - obs), central, rule=rule, blocked=blocked)


def norm_moment(mean, cov):
    return spectral_integral(*spectrum(cov, mean), 1.0)


def es_shared(obs, mean, cov):
    """One decomposition and one D(t) for all cases, so that q(t) is a matrix product."""
    values, vectors = np.linalg.eigh(cov)
    # Cases share their nodes, so these are placed for a typical residual.
    total = 2 * values.sum()
    t, weight = FIXED.t / total, FIXED.weight * np.sqrt(total)
    growth = 2 * values[:, None] * t
    drop = np.expm1(-0.5 * np.log1p(growth).sum(0))
    exponents, damped = -t / (1 + growth), (1 + drop) * weight
    result, step = np.empty(len(obs)), CACHED_VALUES // len(t)
    for start in range(0, len(obs), step):
        block = slice(start, start + step)
        result[block] = np.expm1(((mean[block] - obs[block]) @ vectors) ** 2 @ exponents) @ damped
    return -result - (1 - 0.5**0.5) * (drop @ weight)


def es_low_rank(obs, mean, factor, var):
    """One case, by the determinant lemma and Woodbury's identity at each node."""
    residual = mean - obs
    total = var.sum() + np.vdot(factor, factor) + residual @ residual
    joined, integrand = np.vstack([factor.T, residual]), []
    for t in FIXED.t / total:
        gram = (joined / (1 + 2 * t * var)) @ joined.T
        values, cross = spectrum(2 * t * gram[:-1, :-1], gram[-1, :-1])
        drop = np.expm1(-0.5 * (np.log1p(2 * t * var).sum() + np.log1p(values).sum()))
        q = gram[-1, -1] - 2 * t * (cross**2 / (1 + values)).sum()
        integrand.append(-(1 - 0.5**0.5) * drop - (1 + drop) * np.expm1(-t * q))
    return np.sqrt(total) * (FIXED.weight @ integrand)


def es_factor(obs, mean, factor, var):
    """For small d, where forming the covariance is the cheapest way."""
    return es_normal(obs, mean, factor @ factor.mT + var[..., None] * np.eye(var.shape[-1]))


def es_spherical(obs, mean, var):
    """The noncentral-chi mean. SciPy's 1F1 is safe for it below d = 100."""
    half = obs.shape[-1] / 2
    shift = special.hyp1f1(-0.5, half, -((mean - obs) ** 2).sum(-1) / (2 * var))
    return np.sqrt(2 * var) * special.poch(half, 0.5) * (shift - 0.5**0.5)


def es_t(obs, loc, shape, df, rule=FIXED):
    half = df / 2
    first = half**0.5 / special.poch(half - 0.5, 0.5)
    pair = half**0.5 / special.poch(df - 0.5, 0.5)
    pair *= special.beta(half - 0.5, half - 0.5) / special.beta(half, half)
    return spectral_integral(*spectrum(shape, loc - obs), first - pair / 2, first, rule, df)


def mixture_moments(obs, means, covs, weights):
    """The means, covariances and coefficients of the K + K(K + 1)/2 moments in a score."""
    i, j = np.triu_indices(weights.shape[-1])
    pair_weights = weights[..., i] * weights[..., j] * np.where(i == j, 0.5, 1)
    return (
        np.concatenate([means - obs[..., None, :], means[..., i, :] - means[..., j, :]], -2),
        np.concatenate([covs, covs[..., i, :, :] + covs[..., j, :, :]], -3),
        np.concatenate([weights, -pair_weights], -1),
    )


def es_mixnorm(obs, means, covs, weights):
    """A component's own pair term shares its decomposition with its observation term."""
    i, j = np.triu_indices(weights.shape[-1], 1)
    own = spectral_integral(*spectrum(covs, means - obs[..., None, :]), 1 - weights / 2**0.5)
    gaps, spreads = means[..., i, :] - means[..., j, :], covs[..., i, :, :] + covs[..., j, :, :]
    apart = norm_moment(gaps, spreads)
    return np.vecdot(weights, own) - np.vecdot(weights[..., i] * weights[..., j], apart)


def energy_distance(mean1, cov1, mean2, cov2):
    values = np.maximum(np.linalg.eigvalsh([cov1, cov2]), 0)
    within = spectral_integral(values, np.zeros_like(values), 2**0.5).sum(0)
    return 2 * norm_moment(mean1 - mean2, cov1 + cov2) - within


def gaussian_gradient(mean, cov, pair=0.0):
    """E‖Z‖ - pair · E‖Z - mean‖ and its gradients, from one decomposition and the fixed rule."""
    values, vectors = np.linalg.eigh(cov)
    rotated = vectors.mT @ mean[..., None]
    total = (values + rotated[..., 0] ** 2).sum(-1)[..., None, None]
    t, weight = FIXED.t / total, FIXED.weight * np.sqrt(total)
    growth = 2 * t * values[..., None]
    inverse = 1 / (1 + growth)
    solved = inverse * rotated
    log_root = -0.5 * np.log1p(growth).sum(-2, keepdims=True)
    drop, root_drop = np.expm1(log_root - t * (rotated.mT @ solved)), np.expm1(log_root)
    full, central = weight * t * (1 + drop), weight * t * (1 + root_drop)
    along = (inverse @ (full - pair * central).mT).mT
    pulled = vectors @ solved
    by_cov = (vectors * along) @ vectors.mT - (pulled * (2 * t * full)) @ pulled.mT
    value = np.vecdot(weight, pair * root_drop - drop)[..., 0]
    return value, 2 * (pulled @ full.mT)[..., 0], by_cov


def es_normal_grad(obs, mean, cov):
    return gaussian_gradient(mean - obs, cov, pair=0.5**0.5)


def recipe(obs, mean, cov):
    """The textbook way, for one case: QUADPACK over a dense Cholesky factorisation at each t."""
    identity = np.eye(len(obs))

    def moment(center, spread):
        def integrand(u):
            t = u / (1 - u)
            root = linalg.cholesky(identity + 2 * t * spread, lower=True, check_finite=False)
            solved = linalg.solve_triangular(root, center, lower=True, check_finite=False)
            laplace = np.exp(-np.log(root.diagonal()).sum() - t * solved @ solved)
            return (1 - laplace) * t**-1.5 / (1 - u) ** 2

        # full_output silences QUADPACK's warnings; the harness checks the result instead.
        area = integrate.quad(integrand, 0, 1, epsabs=0, epsrel=1e-8, limit=100, full_output=1)[0]
        return area / (2 * np.sqrt(np.pi))

    return moment(mean - obs, cov) - moment(0 * mean, 2 * cov) / 2


def es_pdist(obs, fct):
    """One case."""
    return length(fct - obs).mean() - pdist(fct).sum() / len(fct) ** 2


def es_one_ensemble(obs, fct):
    return cdist(obs, fct).mean(-1) - pdist(fct).sum() / len(fct) ** 2


def es_ring(obs, fct):
    """Unbiased and linear in the members: each is paired with the next."""
    to_obs, apart = fct - obs[..., None, :], fct - np.roll(fct, 1, -2)
    return (length(to_obs) - length(apart) / 2).mean(-1)


def length(vectors):
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def es_ensemble_grad(obs, fct):
    """The score, and its gradients in the observation and in the members."""
    members = fct.shape[-2]
    to_obs, apart = fct - obs[..., None, :], fct[..., None, :] - fct[..., None, :, :]
    far, gaps = length(to_obs), length(apart)
    pull = to_obs / (members * far[..., None])
    push = ((1 / (gaps + np.eye(members)))[..., None, :] @ apart)[..., 0, :] / members**2
    return far.mean(-1) - gaps.mean((-2, -1)) / 2, -pull.sum(-2), pull - push


def vs_mixnorm(obs, means, covs, weights):
    """At p = 1/2, from the folded normal's moment."""
    i, j = np.triu_indices(obs.shape[-1], 1)
    spread = 2 * (covs[..., i, i] + covs[..., j, j] - 2 * covs[..., i, j])
    shift = special.hyp1f1(-0.25, 0.5, -((means[..., i] - means[..., j]) ** 2) / spread)
    moments = np.sqrt(np.sqrt(spread)) * shift * (special.gamma(0.75) / np.sqrt(np.pi))
    expected = (weights[..., None] * moments).sum(-2)
    return 2 * ((expected - np.sqrt(np.abs(obs[..., i] - obs[..., j]))) ** 2).sum(-1)


def vs_normal(obs, mean, cov):
    return vs_mixnorm(obs, mean[..., None, :], cov[..., None, :, :], np.ones(1))


def each(function):
    """Loop a function of one case over a batch."""
    return lambda *arrays: np.array([function(*case) for case in zip(*arrays, strict=True)])
