"""Exact gradients of the energy score of a Gaussian mixture.

With A_k = E|X_k - obs|^p and P_k = sum_l w_l E|X_k - X'_l|^p, the score is
sum_k w_k (A_k - P_k / 2). Each pair counts twice, so its derivative is A_k - P_k in w_k, and
w_k (A_k - P_k)' in the parameters of component k, with X' held fixed.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._core import bindings
from .._engine.moments import MOMENT, ready_to_add
from .._engine.routes import case_doubles, case_ns, choose_method
from .._inputs.arrays import Floats, normalised
from .._inputs.blocks import BadCase, Block, root_block
from .._inputs.covariance import Covariance, times
from .._inputs.defects import explain
from .._inputs.forms import CovarianceLike
from .._inputs.gaussians import Gaussians
from .._inputs.mixtures import Mixtures, as_mixtures
from .._inputs.options import Settings
from .gradient import Gradient, empty_gradient, fill_gradient, finish_cov_gradient
from .mixture import component_pairs


class MixtureGradient(NamedTuple):
    """A score and its derivatives, for each case of the broadcast batch.

    Attributes
    ----------
    value
    obs
        Shape (..., d).
    means
        Shape (..., K, d).
    covs
        As `Gradient.cov`, with batch shape (..., K) even if the covariance is tied.
    weights
        Shape (..., K): in the weights as given, before they are normalised.
    """

    value: Any
    obs: Any
    means: Any
    covs: Any
    weights: Any


def _select(gradient: Gradient, block: Block) -> Gradient:
    """`block` acts on the axes before K."""
    by_cov = gradient.cov.select(lambda array, core: block(array, core + 1))
    return Gradient(block(gradient.value, 1), block(gradient.mean, 2), by_cov)


def _cov_arrays(cov: Covariance) -> Iterator[tuple[Floats, tuple[None, ...]]]:
    """Each array, with the index that lines up one number for each component against it."""
    if cov.matrix is not None:
        yield cov.matrix, (None, None)
    if cov.var is not None:
        yield cov.var, (None,)


def _clipped_components(parts: Gaussians, psd_atol: float, block: Block) -> Covariance:
    """The covariances without the negative eigenvalues that the frame sees, in the given units."""
    if parts.cov.kind != "dense":
        return parts.cov
    units = parts.frame.units() if parts.frame else None
    cov = ready_to_add(parts.cov, units, bindings.CLIPPED, psd_atol, block)
    return cov if parts.frame.scale is None else cov.scaled(parts.frame.scale)


def _pair_terms(mixtures: Mixtures, settings: Settings, block: Block, out: Gradient) -> int:
    """Fill `out` with each P_k and its derivatives."""
    parts, weights = mixtures.components, normalised(mixtures.weights, "weights")
    cov = _clipped_components(parts, settings.psd_atol, block)
    settings = settings.lenient()

    # X_k - X'_k is sqrt(2) (X_k - mean), and half of its derivative belongs to X'_k.
    centred = Gaussians(parts.mean, parts.mean, cov, parts.frame, parts.shape)
    flags = fill_gradient(centred, MOMENT, settings, block, out)
    own = 2 ** (settings.power / 2) * weights
    out.value[...] *= own
    for by_cov, core in _cov_arrays(out.cov):
        by_cov[...] = times(by_cov, own[..., *core] / 2)

    for later, earlier, pairs in component_pairs(parts, cov, None):
        pairs.frame = parts.frame
        pair = empty_gradient(pairs.shape, pairs.cov)
        flags |= fill_gradient(pairs, MOMENT, settings, block, pair)
        # The factor of a pair has the later component's columns first, and the earlier one's last.
        sides = [(later, earlier, 1, slice(cov.rank)), (earlier, later, -1, slice(-cov.rank, None))]
        for this, other, sign, columns in sides:
            share = weights[..., other, None]
            out.value[..., this] += weights[..., other] * pair.value
            out.mean[..., this, :] += times(pair.mean, sign * share)
            if cov.matrix is not None:
                by_matrix = pair.cov.matrix[..., columns]
                out.cov.matrix[..., this, :, :] += times(by_matrix, share[..., None])
            if cov.var is not None:
                out.cov.var[..., this, :] += times(pair.cov.var, share)
    return flags


def _combine(given: Floats, own: Gradient, pairs: Gradient, value: Floats, by_obs: Floats) -> None:
    """Turn `own`, in place, into the derivatives in the weights, the means and the covariances."""
    weights = normalised(given, "weights")
    value[...] = np.maximum(np.einsum("...k,...k->...", weights, own.value - pairs.value / 2), 0)
    by_obs[...] = -np.einsum("...k,...ki->...i", weights, own.mean)
    own.mean[...] = weights[..., None] * (own.mean - pairs.mean)
    for (by_cov, core), (part, _) in zip(_cov_arrays(own.cov), _cov_arrays(pairs.cov), strict=True):
        by_cov[...] = times(by_cov - part, weights[..., *core])
    by_shares = own.value - pairs.value
    by_shares -= np.einsum("...k,...k->...", weights, by_shares)[..., None]
    own.value[...] = by_shares / given.sum(axis=-1, keepdims=True, dtype=float)


def _differentiate(
    mixtures: Mixtures, given: Any, settings: Settings, workers: int | None
) -> MixtureGradient:
    parts, count, root = mixtures.components, mixtures.count, root_block(workers)
    cov = parts.cov
    choose_method(cov, parts.frame, settings)
    value, by_obs = np.empty(mixtures.shape), np.empty((*mixtures.shape, cov.dim))
    own = empty_gradient(parts.shape, cov)
    pairs = empty_gradient((*mixtures.forecasts, count), cov)

    def pair_work(block: Block) -> int:
        with np.errstate(all="ignore"):
            part = mixtures.select(block, block.shape)
            return _pair_terms(part, settings, block, _select(pairs, block))

    def combine(block: Block) -> int:
        with np.errstate(all="ignore"):
            terms = _select(own, block), _select(pairs, block)
            _combine(block(mixtures.weights, 1), *terms, block(value), block(by_obs, 1))
        return 0

    doubles = 2 * count * case_doubles(cov)
    try:
        flags = fill_gradient(parts, MOMENT, settings, root, own)
        if value.size:
            flags |= root.split(pair_work, mixtures.forecasts, 2.5 * count * case_ns(cov), doubles)
    except BadCase as bad:
        raise explain(cov, "covs", bad) from None
    root.slabs(combine, mixtures.shape, doubles)
    by_covs = finish_cov_gradient(own.cov, given, flags, settings)
    return MixtureGradient(value[()], by_obs, own.mean, by_covs, own.value)


def es_mixnorm_grad(
    obs: ArrayLike,
    means: ArrayLike,
    covs: CovarianceLike,
    weights: ArrayLike | None = None,
    *,
    power: float = 1.0,
    scale: ArrayLike | None = None,
    marginalize: bool = False,
    psd_atol: float = 0.0,
    workers: int | None = None,
) -> MixtureGradient:
    """The value of `es_mixnorm`, with its gradients in `obs`, `means`, `covs` and `weights`.

    Each case of the broadcast batch gets its own gradient; sum them for a shared parameter.

    The gradient in a singular covariance diverges as in `es_normal_grad`, unless the component has
    no weight.
    """
    settings = Settings(power, psd_atol=psd_atol)
    mixtures = as_mixtures(obs, means, covs, weights, scale, marginalize)
    return _differentiate(mixtures, covs, settings, workers)
