"""The checked arguments of a score of Gaussian mixtures."""

from collections.abc import Sequence

import numpy as np

from .arrays import (
    Array,
    Selector,
    Shape,
    as_real,
    as_scale,
    as_vectors,
    batch_of,
    batch_shape,
    broadcast,
    check_dim,
    distinct,
)
from .covariance import as_covariance, labelled_parts
from .gaussians import Frame, Gaussians
from .labels import Labelled, check_labels
from .limits import COMPONENTS, check_limit


class Mixtures:
    """Components as a batch of Gaussians whose last axis is K, and weights not yet normalised."""

    __slots__ = ("components", "weights")

    def __init__(self, components: Gaussians, weights: Array) -> None:
        self.components = components
        self.weights = weights

    @property
    def shape(self) -> Shape:
        return self.components.shape[:-1]

    @property
    def count(self) -> int:
        return self.components.shape[-1]

    @property
    def forecasts(self) -> Shape:
        """The batch shape of the distinct forecasts, with their norms."""
        parts = self.components
        return broadcast(
            parts.mean.shape[:-1], parts.cov.batch, parts.frame.batch, self.weights.shape
        )[:-1]

    def select(self, selector: Selector, shape: Shape) -> "Mixtures":
        """`selector` acts on the axes before K."""
        components = self.components.select(
            lambda array, core: selector(array, core + 1), (*shape, self.count)
        )
        return Mixtures(components, selector(self.weights, 1))


def as_mixtures(
    obs: object,
    means: object,
    covs: object,
    weights: object,
    scale: object = None,
    marginalize: bool = False,
    also: Sequence[Labelled] = (),
) -> Mixtures:
    vectors = [("obs", obs, "d"), ("means", means, "kd"), ("scale", scale, "d")]
    check_labels([*vectors, ("weights", weights, "k"), *labelled_parts(covs, "covs", "k"), *also])
    points, centres = as_vectors(obs, "obs"), as_vectors(means, "means")
    if centres.ndim < 2 or not centres.shape[-2]:
        raise ValueError(f"means must have shape (..., K, d) with K >= 1, not {centres.shape}")
    count = centres.shape[-2]
    check_limit("The number of components", count, COMPONENTS, "Simulate with es_draws.")
    check_dim("obs", points.shape, points.shape[-1], "means", centres)
    cov = as_covariance(covs, "covs", centres, "means")
    shares = np.ones(count) if weights is None else as_real(weights, "weights")
    if shares.shape[-1:] != (count,) or cov.batch[-1:] not in ((), (1,), (count,)):
        raise ValueError(
            f"means of shape {centres.shape} has {count} components, but weights has shape "
            f"{shares.shape} and covs has batch shape {cov.batch}"
        )
    units = as_scale(scale, centres)
    shape = batch_shape(
        obs=points.shape[:-1],
        means=centres.shape[:-2],
        covs=cov.batch[:-1],
        weights=shares.shape[:-1],
        scale=batch_of(units, 1),
    )
    frame = Frame(units, points if marginalize else None).select(lambda part, _: part[..., None, :])
    cov = cov.select(lambda part, core: part[None] if part.ndim == core else part)
    components = Gaussians(points[..., None, :], centres, cov, frame, (*shape, count))
    return Mixtures(components, shares).select(distinct, shape)
