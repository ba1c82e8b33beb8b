"""The exact energy score of a Gaussian mixture."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._engine.moments import moments, ready_to_add, score_terms
from .._engine.routes import case_doubles, case_ns, choose_method
from .._engine.tally import Tally
from .._inputs.arrays import Array, Floats, Selector, normalised
from .._inputs.blocks import BadCase, Block, root_block
from .._inputs.covariance import Covariance
from .._inputs.defects import explain
from .._inputs.forms import CovarianceLike
from .._inputs.gaussians import EUCLIDEAN, Gaussians, origin
from .._inputs.mixtures import Mixtures, as_mixtures
from .._inputs.options import DEFAULT_RTOL, Method, Settings


def _terms(central: Floats, shift: Floats) -> Floats:
    terms = np.empty((*shift.shape, 3))
    terms[..., 0], terms[..., 1], terms[..., 2] = central, shift, np.inf
    return terms


def _components(part: slice) -> Selector:
    """Slice the K axis, which a tied covariance has only one of."""

    def selector(array: Array, core: int) -> Array:
        index = (slice(None),) * (array.ndim - core - 1) + (part,)
        return array if array.shape[-core - 1] == 1 else array[index]

    return selector


def component_pairs(
    parts: Gaussians, cov: Covariance, units: Floats | None
) -> Iterator[tuple[slice, slice, Gaussians]]:
    """X_k - X_l for all k > l, one diagonal at a time, so no temporary outgrows the mixture."""
    for gap in range(1, parts.shape[-1]):
        later, earlier = slice(gap, None), slice(-gap)
        pairs = Gaussians(
            parts.mean[..., earlier, :],
            parts.mean[..., later, :],
            cov.select(_components(later)) + cov.select(_components(earlier)),
            EUCLIDEAN,
            (*parts.shape[:-1], parts.shape[-1] - gap),
        )
        if units is not None:
            pairs.obs, pairs.mean = origin(pairs.mean), pairs.shift(units)
        yield later, earlier, pairs


def _own_terms(mixtures: Mixtures, settings: Settings, method: str, root: Block, out: Tally) -> int:
    """Each component against the observation, less its pair with itself: one integral for both."""

    def work(slab: Block) -> int:
        part = mixtures.select(slab, slab.shape)
        weights = normalised(part.weights, "weights")
        # 1 - w would cancel for a weight near 1.
        major = weights > 0.5
        minor_total = np.einsum("...k,...k->...", weights, ~major)[..., None]
        others = np.where(major, minor_total, 1 - weights)
        central = weights * (others + weights * score_terms(settings.power)[0])
        tally = Tally.zeros(part.components.shape, settings.full_output)
        flags = moments(part.components, _terms(central, weights), settings, method, slab, tally)
        out.select(slab).add(tally, summed=True)
        return flags

    return root.slabs(work, mixtures.shape, 4 * mixtures.count)


def _cross_terms(
    mixtures: Mixtures, settings: Settings, method: str, accepted: int, root: Block, out: Tally
) -> int:
    """Subtract the sum of w_k w_l E|X_k - X_l|^p over k > l, over the batch of `out`."""

    def work(block: Block) -> int:
        part = mixtures.select(block, block.shape)
        parts, weights = part.components, normalised(part.weights, "weights")
        flags = 0
        with np.errstate(all="ignore"):
            units = parts.frame.units() if parts.frame else None
            cov = ready_to_add(parts.cov, units, accepted, settings.psd_atol, block)
            for later, earlier, pairs in component_pairs(parts, cov, units):
                products = weights[..., later] * weights[..., earlier]
                tally = Tally.zeros(pairs.shape, settings.full_output)
                terms = _terms(products, products)
                flags |= moments(pairs, terms, settings.lenient(), method, block, tally)
                out.select(block).add(tally, -1, summed=True)
        return flags

    cov, count = mixtures.components.cov, mixtures.count
    # A block runs K kernel calls, so each call's share is what has to hide the overhead.
    return root.split(
        work, out.value.shape, count * case_ns(cov, method) / 2, count * case_doubles(cov, method)
    )


def es_mixnorm(
    obs: ArrayLike,
    means: ArrayLike,
    covs: CovarianceLike,
    weights: ArrayLike | None = None,
    *,
    power: float = 1.0,
    scale: ArrayLike | None = None,
    marginalize: bool = False,
    method: Method = "auto",
    rtol: float = DEFAULT_RTOL,
    psd_atol: float = 0.0,
    workers: int | None = None,
    full_output: bool = False,
) -> Any:
    """Energy score of a Gaussian mixture.

    sum_k w_k E|X_k - obs|^p - sum_k sum_l w_k w_l E|X_k - X'_l|^p / 2.

    Parameters
    ----------
    obs : array_like, shape (..., d)
    means : array_like, shape (..., K, d)
    covs : covariance with batch shape (..., K)
        Any form that `es_normal` takes. One covariance alone is tied across the components.
    weights : array_like, shape (..., K), optional
        Normalised to sum to 1. Equal by default.

    The options are those of `es_normal`. `rtol` applies to each term.
    """
    settings = Settings(power, method, rtol, psd_atol, full_output)
    mixtures = as_mixtures(obs, means, covs, weights, scale, marginalize)
    parts, root = mixtures.components, root_block(workers)
    chosen = choose_method(parts.cov, parts.frame, settings)
    out = Tally.zeros(mixtures.shape, full_output)
    shared = math.prod(mixtures.forecasts) < out.value.size
    cross = Tally.zeros(mixtures.forecasts, full_output) if shared else out
    try:
        flags = _own_terms(mixtures, settings, chosen, root, out)
        if out.value.size:
            flags |= _cross_terms(mixtures, settings, chosen, flags, root, cross)
    except BadCase as bad:
        raise explain(parts.cov, "covs", bad) from None
    if shared:
        out.add(cross)
    np.maximum(out.value, 0, out=out.value)
    return out.finish(flags, settings, chosen)
