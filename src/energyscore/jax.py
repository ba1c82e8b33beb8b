"""Exact energy scores as differentiable JAX losses.

Each function takes the arguments of the NumPy function of the same name, returns one score for
each case, and works under ``jit``, ``vmap``, ``grad`` and ``jvp``. The work is done on the CPU in
float64, through a host callback; the result has the dtype of the arrays given. Gradients flow to
every array argument but `scale`, to first order.

Importing this module makes `Spherical`, `Diagonal` and `Factor` pytrees.
"""

from functools import partial
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.experimental.buffer_callback import buffer_callback

from ._adapters import losses
from ._adapters.calls import FORM_FIELDS, given_fields
from ._adapters.losses import (
    EnsembleOptions,
    Loss,
    MomentOptions,
    ScoreOptions,
    as_constant,
    as_loss,
)
from ._inputs.arrays import Array, batch_shape

__all__ = ["es_ensemble", "es_mixnorm", "es_normal", "norm_moment"]


def es_normal(obs: Any, mean: Any, cov: Any, **options: Unpack[ScoreOptions]) -> jax.Array:
    """Energy score of N(mean, cov). See `energyscore.es_normal`."""
    return _apply(*as_loss(losses.ES_NORMAL, options, obs=obs, mean=mean, cov=cov))


def norm_moment(mean: Any, cov: Any, **options: Unpack[MomentOptions]) -> jax.Array:
    """E|Z|^p for Z ~ N(mean, cov). See `energyscore.norm_moment`."""
    return _apply(*as_loss(losses.NORM_MOMENT, options, mean=mean, cov=cov))


def es_mixnorm(
    obs: Any, means: Any, covs: Any, weights: Any = None, **options: Unpack[ScoreOptions]
) -> jax.Array:
    """Energy score of a Gaussian mixture. See `energyscore.es_mixnorm`."""
    arguments = {"obs": obs, "means": means, "covs": covs, "weights": weights}
    return _apply(*as_loss(losses.ES_MIXNORM, options, **arguments))


def es_ensemble(
    obs: Any,
    fct: Any,
    m_axis: int = -2,
    v_axis: int = -1,
    *,
    ens_w: Any = None,
    **options: Unpack[EnsembleOptions],
) -> jax.Array:
    """Energy score of an ensemble. See `energyscore.es_ensemble`.

    Members that coincide have finite gradients.
    """
    arguments = {"obs": obs, "fct": fct, "ens_w": ens_w}
    arguments = losses.members_last(arguments, m_axis, v_axis, _as_array, jnp.moveaxis)
    return _apply(*as_loss(losses.ES_ENSEMBLE, options, **arguments))


def _as_array(value: Any, name: str) -> jax.Array:
    if isinstance(value, jax.Array | int | float):  # a Python number leaves the dtype alone
        return jnp.asarray(value)
    return jnp.asarray(as_constant(value, name))


def _apply(loss: Loss, values: list[Any]) -> jax.Array:
    arrays = [_as_array(v, slot.name) for v, slot in zip(values, loss.call.slots, strict=True)]
    score: jax.Array = _compiled(loss, *arrays)
    return score


@partial(jax.jit, static_argnums=0)
def _compiled(loss: Loss, *arrays: jax.Array) -> jax.Array:
    shapes = loss.full_shapes([array.shape for array in arrays])
    return _score(loss, *map(jnp.broadcast_to, arrays, shapes))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _score(loss: Loss, *arrays: jax.Array) -> jax.Array:
    return _on_host(loss, arrays)[0]


@partial(_score.defjvp, symbolic_zeros=True)
def _score_jvp(
    loss: Loss, arrays: tuple[jax.Array, ...], tangents: tuple[Any, ...]
) -> tuple[jax.Array, jax.Array]:
    loss = loss.wanting([not isinstance(tangent, SymbolicZero) for tangent in tangents])
    score, *gradients = _on_host(loss, arrays)
    change = jnp.zeros_like(score)
    for position, gradient in zip(loss.wanted, gradients, strict=True):
        core_axes = tuple(range(score.ndim, gradient.ndim))
        change += (gradient * tangents[position].astype(score.dtype)).sum(core_axes)
    return score, change


def _on_host(loss: Loss, arrays: tuple[jax.Array, ...]) -> list[jax.Array]:
    dtype = jnp.result_type(float, *arrays)
    batches, no_cases = {}, []
    for slot, array in zip(loss.call.slots, arrays, strict=True):
        split = array.ndim - len(slot.axes)
        batches[slot.name] = array.shape[:split]
        no_cases.append(np.empty((0, *array.shape[split:])))
    batch = batch_shape(**batches)
    # An empty batch gives the core shapes, and reports bad shapes and options while tracing.
    outputs = [jax.core.ShapedArray(batch + o.shape[1:], dtype) for o in loss.evaluate(no_cases)]

    def evaluate(*blocks: Any) -> list[Array]:
        return [o.astype(dtype, copy=False) for o in loss.evaluate(list(map(np.asarray, blocks)))]

    def fill(_context: Any, targets: list[Any], *blocks: Any) -> None:
        for target, output in zip(targets, evaluate(*blocks), strict=True):
            np.asarray(target)[...] = output

    # On the CPU, pure_callback copies large arguments on the thread pool that it blocks, which
    # deadlocks on one core. buffer_callback copies nothing, so it cannot serve an accelerator.
    results: list[jax.Array] = jax.lax.platform_dependent(
        *(a.astype(jnp.float32) if a.dtype == jnp.bfloat16 else a for a in arrays),
        cpu=buffer_callback(fill, outputs, vmap_method="expand_dims"),
        default=partial(jax.pure_callback, evaluate, outputs, vmap_method="expand_dims"),
    )
    return results


def _register_pytree(form: type) -> None:
    def flatten(value: Any) -> tuple[list[Any], tuple[str, ...]]:
        fields = given_fields(value)
        return list(fields.values()), tuple(fields)

    jax.tree_util.register_pytree_node(
        form, flatten, lambda names, arrays: form(**dict(zip(names, arrays, strict=True)))
    )


for _form in FORM_FIELDS:
    _register_pytree(_form)
