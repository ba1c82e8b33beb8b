"""The checked arguments of a Gaussian score."""

from collections.abc import Sequence

import numpy as np

from .arrays import (
    Array,
    Floats,
    Selector,
    Shape,
    as_scale,
    as_vectors,
    batch_of,
    batch_shape,
    broadcast,
    check_dim,
    distinct,
)
from .covariance import Covariance, as_covariance, labelled_parts, times
from .labels import Labelled, check_labels, is_plain


class Frame:
    """The norm: units from `scale`, and no weight where `mask` is NaN."""

    __slots__ = ("mask", "scale")

    def __init__(self, scale: Array | None = None, mask: Array | None = None) -> None:
        self.scale = scale
        self.mask = mask

    def __bool__(self) -> bool:
        return self.scale is not None or self.mask is not None

    @property
    def batch(self) -> Shape:
        return broadcast(batch_of(self.scale, 1), batch_of(self.mask, 1))

    def select(self, selector: Selector) -> "Frame":
        if not self:
            return self
        return Frame(
            *(None if part is None else selector(part, 1) for part in (self.scale, self.mask))
        )

    def units(self) -> Floats:
        """What to multiply each coordinate by. A case with none left has no score."""
        units = np.ones(1) if self.scale is None else np.divide(1, self.scale, dtype=float)
        if self.mask is None:
            return units
        missing = np.isnan(self.mask)
        units = np.where(missing, 0.0, units)
        units[np.einsum("...i->...", units) == 0] = np.nan
        return units


EUCLIDEAN = Frame()


class Gaussians:
    """A batch of N(mean, cov), each with an observation and a norm."""

    __slots__ = ("cov", "frame", "mean", "obs", "shape")

    def __init__(
        self, obs: Array, mean: Array, cov: Covariance, frame: Frame, shape: Shape
    ) -> None:
        self.obs = obs
        self.mean = mean
        self.cov = cov
        self.frame = frame
        self.shape = shape

    def select(self, selector: Selector, shape: Shape) -> "Gaussians":
        return Gaussians(
            selector(self.obs, 1),
            selector(self.mean, 1),
            self.cov.select(selector),
            self.frame.select(selector),
            shape,
        )

    def shift(self, units: Floats) -> Floats:
        return times(np.subtract(self.mean, self.obs, dtype=float), units)


def origin(mean: Array) -> Floats:
    return np.zeros(mean.shape[-1])


def as_gaussians(
    obs: object,
    mean: object,
    cov: object,
    scale: object = None,
    marginalize: bool = False,
    names: tuple[str, str, str] = ("obs", "mean", "cov"),
    also: Sequence[Labelled] = (),
) -> Gaussians:
    obs_name, mean_name, cov_name = names
    if also or not is_plain(obs, mean, cov, scale):
        vectors = [(obs_name, obs, "d"), (mean_name, mean, "d"), ("scale", scale, "d")]
        check_labels([*vectors, *labelled_parts(cov, cov_name), *also])
    points, centres = as_vectors(obs, obs_name), as_vectors(mean, mean_name)
    check_dim(obs_name, points.shape, points.shape[-1], mean_name, centres)
    covariance = as_covariance(cov, cov_name, centres, mean_name)
    units = as_scale(scale, centres)
    shape = points.shape[:-1]
    if units is not None or centres.shape[:-1] != shape or covariance.batch != shape:
        batches = (shape, centres.shape[:-1], covariance.batch)
        shape = batch_shape(**dict(zip(names, batches, strict=True)), scale=batch_of(units, 1))
    frame = EUCLIDEAN
    if units is not None or marginalize:
        frame = Frame(units, points if marginalize else None)
    cases = Gaussians(points, centres, covariance, frame, shape)
    return cases.select(distinct, shape) if shape else cases
