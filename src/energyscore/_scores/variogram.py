"""Variogram scores, which see the wrong dependence that the energy score can miss."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from .._engine.moments import checked
from .._engine.routes import case_doubles, case_ns
from .._engine.spherical import blended_moment
from .._inputs.arrays import Array, Floats, as_real, batch_of, batch_shape, normalised
from .._inputs.blocks import BadCase, Block, root_block
from .._inputs.covariance import Covariance
from .._inputs.defects import explain
from .._inputs.ensembles import Ensembles
from .._inputs.forms import CovarianceLike
from .._inputs.gaussians import as_gaussians
from .._inputs.limits import DENSE_DIM, VARIOGRAM_DIM, check_limit
from .._inputs.mixtures import Mixtures, as_mixtures
from .._inputs.options import NanPolicy, Settings, as_number, check_choice

LARGEST_ORDER = 20.0  # the series under the exact scores is sized for it
PAIR_DOUBLES = 2**16  # numbers in one temporary over pairs of variables


def _as_order(p: object) -> float:
    order = as_number(p, "p")
    if not 0 < order <= LARGEST_ORDER:
        raise ValueError(f"p must lie in (0, {LARGEST_ORDER:g}]; got {order}")
    return order


def _as_pair_weights(w: object, dim: int) -> Array | None:
    check_limit("For a variogram score, the dimension", dim, VARIOGRAM_DIM)
    if w is None:
        return None
    weights = as_real(w, "w")
    if weights.shape[-2:] != (dim, dim):
        raise ValueError(f"w has shape {weights.shape}, but needs (..., {dim}, {dim})")
    if weights.size and (
        np.fmin.reduce(weights, axis=None) < 0 or np.fmax.reduce(weights, axis=None) == np.inf
    ):
        raise ValueError("w must be finite and not negative")
    return weights


def _difference_variance(cov: Covariance, i: Array, j: Array) -> Floats:
    """var(X_i - X_j)."""
    if cov.kind == "dense":
        matrix = cov.matrix.astype(float, copy=False)
        var = (matrix[..., i, i] - matrix[..., i, j]) + (matrix[..., j, j] - matrix[..., j, i])
        return np.asarray(np.maximum(var, 0))
    variances = cov.variances()
    var = np.add(variances[..., i], variances[..., j], dtype=float)
    if cov.kind == "factor":
        rows = np.subtract(cov.matrix[..., i, :], cov.matrix[..., j, :], dtype=float)
        var = var + np.einsum("...r,...r->...", rows, rows)
    return np.asarray(var)


def _mixture_block(
    mixtures: Mixtures, pair_weights: Array | None, order: float, atol: float, block: Block
) -> Floats:
    parts = mixtures.components
    cov, dim = checked(parts, atol, block), parts.cov.dim
    weights = normalised(mixtures.weights, "weights")
    obs, mean = parts.obs[..., 0, :].astype(float), parts.mean.astype(float)
    total = np.zeros(block.shape)
    width = np.prod(parts.shape) * max(cov.rank * (cov.kind == "factor"), 1)
    step = max(1, PAIR_DOUBLES // int(width * dim))
    for top in range(0, dim, step):
        i, j = np.nonzero(np.arange(top, min(top + step, dim))[:, None] > np.arange(dim))
        i += top
        sigma = np.sqrt(_difference_variance(cov, i, j))
        length = np.abs(mean[..., i] - mean[..., j])
        expected = blended_moment(length, sigma, 1, order, 1.0, 1.0, block)
        miss = np.abs(obs[..., i] - obs[..., j]) ** order - np.einsum(
            "...kp,...k->...p", expected, weights
        )
        if pair_weights is None:
            total += 2 * np.einsum("...p,...p->...", miss, miss)
        else:
            both = np.add(pair_weights[..., i, j], pair_weights[..., j, i], dtype=float)
            total += np.einsum("...p,...p,...p->...", miss, miss, both)
    return total


def _exact(
    mixtures: Mixtures, w: object, p: float, psd_atol: float, name: str, workers: int | None
) -> Any:
    order, atol = _as_order(p), Settings(1.0, psd_atol=psd_atol).psd_atol
    cov, count = mixtures.components.cov, mixtures.count
    pair_weights = _as_pair_weights(w, cov.dim)
    check_limit("The dimension of a dense covariance", cov.dim * (cov.kind == "dense"), DENSE_DIM)
    value = np.empty(batch_shape(forecasts=mixtures.shape, w=batch_of(pair_weights, 2)))

    def work(block: Block) -> int:
        part = mixtures.select(block, block.shape)
        with np.errstate(all="ignore"):
            block(value)[...] = _mixture_block(
                part, block.optional(pair_weights, 2), order, atol, block
            )
        return 0

    try:
        cost = count * (case_ns(cov) + 10 * cov.dim**2)
        root_block(workers).split(work, value.shape, cost, count * case_doubles(cov))
    except BadCase as bad:
        if name == "cov":
            bad.index, cov = bad.index[:-1], cov.select(lambda a, core: a.squeeze(-core - 1))
        raise explain(cov, name, bad) from None
    return value[()]


def vs_normal(
    obs: ArrayLike,
    mean: ArrayLike,
    cov: CovarianceLike,
    w: ArrayLike | None = None,
    *,
    p: float = 0.5,
    psd_atol: float = 0.0,
    workers: int | None = None,
) -> Any:
    """Exact variogram score of a Gaussian: sum_ij w_ij (|obs_i - obs_j|^p - E|X_i - X_j|^p)^2.

    Parameters
    ----------
    obs, mean, cov
        As in `es_normal`.
    w : array_like, shape (..., d, d), optional
        Weights of the ordered pairs of variables; ones by default. They are not normalised.
    p : float
        The order, in (0, 20].
    """
    cases = as_gaussians(obs, mean, cov, also=[("w", w, "dd")])
    single = cases.select(
        lambda array, core: array[..., None, *[slice(None)] * core], (*cases.shape, 1)
    )
    return _exact(Mixtures(single, np.ones(1)), w, p, psd_atol, "cov", workers)


def vs_mixnorm(
    obs: ArrayLike,
    means: ArrayLike,
    covs: CovarianceLike,
    weights: ArrayLike | None = None,
    w: ArrayLike | None = None,
    *,
    p: float = 0.5,
    psd_atol: float = 0.0,
    workers: int | None = None,
) -> Any:
    """Exact variogram score of a Gaussian mixture. See `vs_normal` and `es_mixnorm`."""
    mixtures = as_mixtures(obs, means, covs, weights, also=[("w", w, "dd")])
    return _exact(mixtures, w, p, psd_atol, "covs", workers)


def vs_ensemble(
    obs: ArrayLike,
    fct: ArrayLike,
    w: ArrayLike | None = None,
    m_axis: int = -2,
    v_axis: int = -1,
    *,
    ens_w: ArrayLike | None = None,
    p: float = 0.5,
    estimator: Literal["nrg", "fair"] = "nrg",
    nan_policy: NanPolicy = "propagate",
    marginalize: bool = False,
    workers: int | None = None,
) -> Any:
    """Variogram score of an ensemble. See `vs_normal` and `es_ensemble`."""
    check_choice(estimator, "estimator", ("nrg", "fair"))
    order = _as_order(p)
    ensembles = Ensembles(
        obs, fct, m_axis, v_axis, ens_w,
        fair=estimator == "fair", nan_policy=nan_policy, marginalize=marginalize, pair_weights=w,
    )  # fmt: skip
    count, dim = ensembles.count, ensembles.dim
    pair_weights = _as_pair_weights(w, dim)
    value = np.empty(batch_shape(forecasts=ensembles.shape, w=batch_of(pair_weights, 2)))

    def work(block: Block) -> int:
        return ensembles.run(
            "variogram", block, order, block(value), pair_weights=block.optional(pair_weights, 2)
        )

    cost = 40 + count * dim * 0.5 + dim**2 * (1 + 0.2 * count)
    root_block(workers).split(work, value.shape, cost, dim * (count + dim * (w is not None)))
    return value[()]
