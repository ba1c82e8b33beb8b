"""The energy score and the CRPS of an ensemble of members."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._core import bindings
from .._inputs.arrays import Array, Floats, Shape
from .._inputs.blocks import Block, root_block
from .._inputs.ensembles import BOTH_TERMS, Ensembles
from .._inputs.limits import MEMBERS, check_limit
from .._inputs.options import NanPolicy, as_power, check_choice
from .._inputs.result import result
from .draws import Seed, sampled_scores

# What blocked sums keep, as a share of the first term, which is the larger.
SUM_RTOL = 1e-14


class EnsembleGradient(NamedTuple):
    """A score and its derivatives, of shapes (...), (..., d), (..., M, d) and (..., M)."""

    value: Any
    obs: Any
    fct: Any
    ens_w: Any


def _by_terms(ensembles: Ensembles, compute: Callable[[Shape, int], Floats]) -> Floats:
    """Both terms in one pass; or the pair term apart, once for each ensemble that is shared."""
    if math.prod(ensembles.forecasts) >= math.prod(ensembles.shape):
        return compute(ensembles.shape, BOTH_TERMS)
    value = compute(ensembles.shape, bindings.OBS_TERM)
    value += compute(ensembles.forecasts, bindings.PAIR_TERM)
    return value


def _pairs_ns(ensembles: Ensembles, power: float) -> float:
    check_limit("The number of members", ensembles.count, MEMBERS, 'Use estimator="sampled".')
    return ensembles.count**2 * (0.2 + 0.02 * ensembles.dim + (power != 1))


def es_ensemble(
    obs: ArrayLike,
    fct: ArrayLike,
    m_axis: int = -2,
    v_axis: int = -1,
    *,
    ens_w: ArrayLike | None = None,
    estimator: Literal["nrg", "fair", "sampled"] = "nrg",
    nan_policy: NanPolicy = "propagate",
    power: float = 1.0,
    scale: ArrayLike | None = None,
    marginalize: bool = False,
    pairs: int | None = None,
    rng: Seed = None,
    workers: int | None = None,
    full_output: bool = False,
) -> Any:
    """Energy score of an ensemble: sum_i w_i |x_i - obs|^p - c sum_ij w_i w_j |x_i - x_j|^p / 2.

    Parameters
    ----------
    obs : array_like
        Shaped like `fct` without `m_axis`, or (..., d). If it fits both, the first holds.
    fct : array_like
        Members along `m_axis` and variables along `v_axis`. Its other axes broadcast with `obs`.
    ens_w : array_like, optional
        Weights, shaped like `fct` without `v_axis`, or (M,). They are normalised.
    estimator : {"nrg", "fair", "sampled"}
        "nrg" (c = 1) scores the ensemble as issued. "fair" (c = 1 / (1 - sum w^2)) estimates the
        score of the law behind independent members. "sampled" estimates the same from a random
        subset of the pairs, in time linear in M.
    nan_policy : {"propagate", "omit", "raise"}
        "omit" drops the members that hold a NaN.
    pairs, rng
        For "sampled": the number of pairs, rounded up to a multiple of M (4 M by default), and a
        seed or generator.
    full_output : bool
        Return a `Result`. Its `error` is the standard error for "sampled", and else a bound on
        rounding; `evaluations` counts pairs.

    `power`, `scale`, `marginalize` and `workers` are as in `es_normal`.
    """
    check_choice(estimator, "estimator", ("nrg", "fair", "sampled"))
    power = as_power(power)
    ensembles = Ensembles(
        obs, fct, m_axis, v_axis, ens_w,
        fair=estimator != "nrg", nan_policy=nan_policy, scale=scale, marginalize=marginalize,
    )  # fmt: skip
    root = root_block(workers)
    if estimator == "sampled":
        scores = sampled_scores(ensembles, power, pairs, np.random.default_rng(rng), root)
        return scores if full_output else scores.value

    size, pairs_ns = ensembles.count * ensembles.dim, _pairs_ns(ensembles, power)

    def compute(shape: Shape, terms: int) -> Floats:
        value = np.empty(shape)
        cost = 30 + 0.5 * size + (pairs_ns if terms & bindings.PAIR_TERM else 0)
        root.split(
            lambda block: ensembles.run("energy", block, power, block(value), terms),
            shape,
            cost,
            size if math.prod(ensembles.fct.shape[:-2]) > 1 else ensembles.dim,
        )
        return value

    value = _by_terms(ensembles, compute)
    if not full_output:
        return value[()]
    error = np.asarray(SUM_RTOL * compute(ensembles.shape, bindings.OBS_TERM))
    return result(value, error, np.full(value.shape, math.comb(ensembles.count, 2)), estimator)


def es_ensemble_grad(
    obs: ArrayLike,
    fct: ArrayLike,
    m_axis: int = -2,
    v_axis: int = -1,
    *,
    ens_w: ArrayLike | None = None,
    estimator: Literal["nrg", "fair"] = "nrg",
    nan_policy: NanPolicy = "propagate",
    power: float = 1.0,
    scale: ArrayLike | None = None,
    marginalize: bool = False,
    workers: int | None = None,
) -> EnsembleGradient:
    """The value of `es_ensemble`, with its gradients in `obs`, `fct` and `ens_w`.

    Each case of the broadcast batch gets its own, with the member and variable axes last. Points
    that coincide pull on each other with zero force, so the gradients stay finite.
    """
    check_choice(estimator, "estimator", ("nrg", "fair"))
    power = as_power(power)
    ensembles = Ensembles(
        obs, fct, m_axis, v_axis, ens_w,
        fair=estimator == "fair", nan_policy=nan_policy, scale=scale, marginalize=marginalize,
    )  # fmt: skip
    shape, count, dim = ensembles.shape, ensembles.count, ensembles.dim
    cost = 60 + 3 * count * dim + 4 * _pairs_ns(ensembles, power)
    value, by_obs = np.empty(shape), np.zeros((*shape, dim))
    by_fct, by_weights = np.zeros((*shape, count, dim)), np.zeros((*shape, count))

    def work(block: Block) -> int:
        members, weights = block(by_fct, 2), block(by_weights, 1)
        ensembles.run(
            "gradient", block, power, block(value), by_fct=members, by_weights=weights,
            by_obs=block(by_obs, 1),
        )  # fmt: skip
        if ensembles.weights is not None:
            weights /= np.nansum(block(ensembles.weights, 1), axis=-1, keepdims=True, dtype=float)
        return 0

    root_block(workers).split(work, shape, cost, count * dim)
    return EnsembleGradient(value[()], by_obs, by_fct, by_weights)


def _sorted(fct: Array, weights: Array | None) -> tuple[Array, Array | None]:
    """Members (..., M, 1) in order, NaN last, with their weights."""
    values = fct[..., 0]
    if weights is None:
        values = values.copy(order="C")
        values.sort()
        return values[..., None], None
    values, weights = np.broadcast_arrays(values, weights)
    order = np.argsort(values)
    return np.take_along_axis(values, order, -1)[..., None], np.take_along_axis(weights, order, -1)


def crps_ensemble(
    obs: ArrayLike,
    fct: ArrayLike,
    m_axis: int = -1,
    *,
    ens_w: ArrayLike | None = None,
    estimator: Literal["nrg", "fair"] = "nrg",
    nan_policy: NanPolicy = "propagate",
    workers: int | None = None,
) -> Any:
    """CRPS of an ensemble: `es_ensemble` for one variable, in O(M log M) by sorting.

    `obs` has shape (...), and `fct` has its members along `m_axis`. `ens_w` is shaped like `fct`,
    or (M,). The options are those of `es_ensemble`.
    """
    check_choice(estimator, "estimator", ("nrg", "fair"))
    ensembles = Ensembles(
        obs, fct, m_axis, None, ens_w, fair=estimator == "fair", nan_policy=nan_policy
    )
    root, count = root_block(workers), ensembles.count

    def compute(shape: Shape, terms: int) -> Floats:
        value = np.empty(shape)

        def work(block: Block) -> int:
            members = None
            if terms & bindings.PAIR_TERM and count > bindings.SMALL_ENSEMBLE:
                members = _sorted(block(ensembles.fct, 2), ensembles.block_weights(block))
            return ensembles.run("crps", block, 1.0, block(value), terms, members)

        root.split(work, shape, 4 + 0.2 * count * math.log2(2 * count), count)
        return value

    return _by_terms(ensembles, compute)[()]
