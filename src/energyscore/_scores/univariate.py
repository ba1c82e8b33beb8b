"""The CRPS of a normal distribution, and of a mixture of them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core import bindings
from .._inputs.arrays import Array, Shape, as_real, batch_shape, distinct, normalised
from .._inputs.blocks import BadCase, Block, root_block
from .._inputs.defects import located, own_index
from .._inputs.ensembles import as_axis, axes_last, roles_of
from .._inputs.labels import check_labels, is_plain
from .._inputs.limits import COMPONENTS, check_limit

ONE = np.ones(1)


def _crps(
    obs: Array,
    mean: Array,
    sigma: Array,
    weights: Array,
    shape: Shape,
    name: str,
    workers: int | None,
) -> Any:
    """`mean`, `sigma` and `weights` have the components along their last axis."""
    value, count = np.empty(shape), mean.shape[-1]

    def work(block: Block) -> int:
        shares = ONE if weights is ONE else normalised(block(weights, 1), "w")
        status, culprit = bindings.univariate(
            block(obs), block(mean, 1), block(sigma, 1), shares, block.cancel, block(value)
        )
        if status & bindings.INVALID:
            raise block.bad_case(culprit)
        return 0

    shared = mean.size == sigma.size == weights.size == count
    try:
        root_block(workers).split(work, shape, 2 * count * (1 if shared else count), 3 * count)
    except BadCase as bad:
        index = own_index(bad.index, sigma.shape[:-1])
        raise ValueError(
            f"{located(name, index)} must be finite and not negative; got {sigma[index].squeeze()}"
        ) from None
    return value[()]


def crps_normal(
    obs: ArrayLike, mu: ArrayLike, sigma: ArrayLike, *, workers: int | None = None
) -> Any:
    """CRPS of N(mu, sigma^2): E|X - obs| - sigma / sqrt(pi). The arguments broadcast.

    At ``sigma = 0`` it is the absolute error.
    """
    if not is_plain(obs, mu, sigma):
        check_labels([("obs", obs, ""), ("mu", mu, ""), ("sigma", sigma, "")])
    points, mean, spread = as_real(obs, "obs"), as_real(mu, "mu"), as_real(sigma, "sigma")
    shape = batch_shape(obs=points.shape, mu=mean.shape, sigma=spread.shape)
    return _crps(points, mean[..., None], spread[..., None], ONE, shape, "sigma", workers)


def crps_mixnorm(
    obs: ArrayLike,
    m: ArrayLike,
    s: ArrayLike,
    w: ArrayLike | None = None,
    m_axis: int = -1,
    *,
    workers: int | None = None,
) -> Any:
    """CRPS of a mixture of normals: `es_mixnorm` for one variable.

    Parameters
    ----------
    obs : array_like, shape (...)
    m, s, w : array_like
        Means, standard deviations and weights, with the components along `m_axis`. One with a
        single axis serves every case. The weights are normalised, and equal by default.
    """
    given = {"m": m, "s": s, "w": w}
    arrays = {
        name: as_real(value, name) for name, value in given.items() if name != "w" or w is not None
    }
    widest = max((array.shape for array in arrays.values()), key=len)
    from_end = as_axis(m_axis, "m_axis", widest, "the parameters") - len(widest)
    labelled: list[Any] = [("obs", obs, "")]
    for name, array in arrays.items():
        array = np.atleast_1d(array)
        axis = as_axis(from_end if array.ndim > 1 else 0, "m_axis", array.shape, name)
        labelled.append((name, given[name], roles_of(array.ndim, {axis: "k"})))
        arrays[name] = axes_last(array, axis)
    check_labels(labelled)

    points = as_real(obs, "obs")
    shape = batch_shape(obs=points.shape, **{name: a.shape[:-1] for name, a in arrays.items()})
    counts = {array.shape[-1] for array in arrays.values()}
    count = max(counts)
    if not counts <= {1, count} or not count:
        raise ValueError(f"m, s and w need the same number of components, not {sorted(counts)}")
    check_limit("The number of components", count, COMPONENTS)
    mean, sigma, weights = (
        distinct(a if a.shape[-1] == count else np.broadcast_to(a, (*a.shape[:-1], count)), 1)
        for a in (arrays["m"], arrays["s"], arrays.get("w", np.ones(count)))
    )
    return _crps(points, mean, sigma, weights, shape, "s", workers)
