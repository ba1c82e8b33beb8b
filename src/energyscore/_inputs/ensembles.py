"""The checked arguments of a score of ensembles, and the call of a kernel on a block of them."""

from typing import Any

import numpy as np

from .._core import bindings
from .arrays import (
    Array,
    Shape,
    as_real,
    as_scale,
    as_vectors,
    batch_of,
    batch_shape,
    broadcast,
    check_dim,
    distinct,
    normalised,
)
from .blocks import Block
from .labels import Role, check_labels, is_plain, trailing
from .options import as_count, check_choice

BOTH_TERMS = bindings.OBS_TERM | bindings.PAIR_TERM


def as_axis(axis: object, name: str, shape: Shape, owner: str) -> int:
    index = axis if type(axis) is int else as_count(axis, name, -(2**62))
    if not -len(shape) <= index < len(shape):
        raise ValueError(f"{name}={axis} is out of range for {owner} of shape {shape}")
    return index % len(shape)


def axes_last(array: Array, *axes: int) -> Array:
    return array.transpose(*[axis for axis in range(array.ndim) if axis not in axes], *axes)


def roles_of(ndim: int, core: dict[int, str]) -> list[Role]:
    batch = iter(range(len(core) - ndim, 0))
    return [core.get(axis) or next(batch) for axis in range(ndim)]


class Ensembles:
    """obs (..., d), members (..., M, d), and optional weights (..., M) and scale (..., d).

    An obs with one axis fewer than `fct` may be laid out like it, as in scoringrules.
    The weights are laid out like `fct` without its variable axis, or are one vector for all cases.
    `v_axis` None is for univariate ensembles, which get d = 1.
    """

    def __init__(
        self,
        obs: object,
        fct: object,
        m_axis: int,
        v_axis: int | None,
        weights: object,
        *,
        fair: bool,
        nan_policy: str,
        scale: object = None,
        marginalize: bool = False,
        pair_weights: object = None,
    ) -> None:
        check_choice(nan_policy, "nan_policy", ("propagate", "omit", "raise"))
        members = as_real(fct, "fct")
        core = {as_axis(m_axis, "m_axis", members.shape, "fct"): "m"}
        if v_axis is not None:
            core[as_axis(v_axis, "v_axis", members.shape, "fct")] = "d"
            if len(core) < 2:
                raise ValueError(f"m_axis={m_axis} and v_axis={v_axis} name the same axis")
        roles = roles_of(members.ndim, core)
        self.weights = None if weights is None else as_real(weights, "ens_w")
        weight_roles = [role for role in roles if role != "d"]
        if self.weights is not None and self.weights.ndim != len(weight_roles):
            weight_roles = roles_of(self.weights.ndim, {self.weights.ndim - 1: "m"})
        points = as_real(obs, "obs")
        obs_roles = trailing(points, "" if v_axis is None else "d")
        like_fct = [role for role in roles if role != "m"]
        if (
            v_axis is not None
            and points.ndim == len(like_fct)
            and points.shape[like_fct.index("d")] == members.shape[v_axis]
        ):
            obs_roles, points = like_fct, axes_last(points, like_fct.index("d"))
        if not is_plain(obs, fct, weights, scale, pair_weights):
            check_labels(
                [
                    ("obs", obs, obs_roles),
                    ("fct", fct, roles),
                    ("ens_w", weights, weight_roles),
                    ("scale", scale, "d"),
                    ("w", pair_weights, "dd"),
                ]
            )

        self.fct = axes_last(members, *core)
        if v_axis is None:
            self.obs, self.fct = points[..., None], self.fct[..., None]
        else:
            self.obs = as_vectors(points, "obs")
            check_dim("fct", members.shape, self.fct.shape[-1], "obs", self.obs)
        self.count: int = self.fct.shape[-2]
        self.dim: int = self.fct.shape[-1]
        if self.count < 1 + fair:
            need = "the fair and sampled estimators need two" if fair else "a score needs one"
            raise ValueError(f"fct of shape {members.shape} has {self.count} members; {need}")
        if self.weights is not None:
            if not self.weights.ndim or self.weights.shape[weight_roles.index("m")] != self.count:
                raise ValueError(
                    f"ens_w has shape {self.weights.shape}, but fct of shape {members.shape} has "
                    f"{self.count} members"
                )
            self.weights = axes_last(self.weights, weight_roles.index("m"))
        self.scale = as_scale(scale, self.obs)
        self.shape = batch_shape(
            obs=self.obs.shape[:-1],
            fct=self.fct.shape[:-2],
            ens_w=batch_of(self.weights, 1),
            scale=batch_of(self.scale, 1),
        )
        self.fct = distinct(self.fct, 2)
        self.weights = None if self.weights is None else distinct(self.weights, 1)
        self.fair = fair
        self.nan_policy = nan_policy
        self.marginalize = bool(marginalize)

    @property
    def forecasts(self) -> Shape:
        """The batch shape of the distinct ensembles, with their norms."""
        masks = self.obs.shape[:-1] if self.marginalize else ()
        return broadcast(
            self.fct.shape[:-2], batch_of(self.weights, 1), batch_of(self.scale, 1), masks
        )

    def block_weights(self, block: Block) -> Array | None:
        return None if self.weights is None else normalised(block(self.weights, 1), "ens_w")

    def run(
        self,
        kernel: str,
        block: Block,
        power: float,
        value: Array,
        terms: int = BOTH_TERMS,
        members: tuple[Array, Array | None] | None = None,
        **extras: Any,
    ) -> int:
        """`members` replaces the block's own members and weights."""
        fct, weights = members or (block(self.fct, 2), self.block_weights(block))
        needs_obs = terms & bindings.OBS_TERM or self.marginalize
        flags = bindings.ensemble(
            kernel, block(self.obs, 1) if needs_obs else np.zeros(self.dim), fct, weights,
            block.optional(self.scale, 1), power, terms, self.fair, self.nan_policy == "omit",
            self.marginalize, block.cancel, value, **extras,
        )  # fmt: skip
        if flags & bindings.HAS_NAN and self.nan_policy == "raise":
            raise ValueError('obs, fct or ens_w holds a NaN, and nan_policy is "raise"')
        if flags & bindings.TOO_FEW and self.nan_policy != "omit":
            raise ValueError("the fair and sampled estimators need two members with weight")
        return flags
