"""Covariances as the facade handles them: checked in shape, and closed under scaling and sums."""

import math
from functools import cache
from typing import Any, Literal

import numpy as np

from .arrays import (
    Array,
    Floats,
    Selector,
    Shape,
    as_real,
    as_vectors,
    batch_of,
    batch_shape,
    broadcast,
    check_dim,
)
from .forms import Diagonal, Factor, Spherical

Kind = Literal["dense", "spherical", "diagonal", "factor", "spectral"]


@cache
def rounding_noise(dtype: np.dtype[Any]) -> float:
    """The share of a matrix's norm within which a defect counts as rounding."""
    return math.sqrt(np.finfo(dtype if dtype.kind == "f" and dtype.itemsize < 8 else float).eps)


SMALLEST_VARIANCE = 1e-292  # an epsilon of it is the smallest normal number
DOUBLE_NOISE = rounding_noise(np.dtype(float))


class Covariance:
    """A batch of covariances.

    ========= ================================ =======================
    kind      matrix                           var
    ========= ================================ =======================
    dense     (..., d, d)                      None
    spherical None                             (..., 1)
    diagonal  None                             (..., d)
    factor    (..., d, r)                      (..., d)
    spectral  eigenvectors, rows (..., d, d)   eigenvalues (..., d)
    ========= ================================ =======================
    """

    __slots__ = ("dim", "kind", "matrix", "noise", "var")

    def __init__(
        self, kind: Kind, dim: int, matrix: Any, var: Any, noise: float = DOUBLE_NOISE
    ) -> None:
        self.kind = kind
        self.dim = dim
        self.matrix = matrix
        self.var = var
        self.noise = noise

    @property
    def batch(self) -> Shape:
        if self.var is None:
            return batch_of(self.matrix, 2)
        return broadcast(batch_of(self.matrix, 2), self.var.shape[:-1])

    @property
    def rank(self) -> int:
        """The columns of `matrix`."""
        return 0 if self.matrix is None else int(self.matrix.shape[-1])

    def select(self, selector: Selector) -> "Covariance":
        matrix = None if self.matrix is None else selector(self.matrix, 2)
        var = None if self.var is None else selector(self.var, 1)
        return Covariance(self.kind, self.dim, matrix, var, self.noise)

    def variances(self) -> Array:
        """`var`, of length d."""
        return np.broadcast_to(self.var, (*self.var.shape[:-1], self.dim))

    def as_diagonal(self) -> "Covariance":
        if self.kind != "spherical":
            return self
        return Covariance("diagonal", self.dim, None, self.variances())

    def as_dense(self) -> "Covariance":
        """A negative variance makes the matrix infinite, so that it cannot hide in a sum."""
        if self.kind == "dense":
            return self
        matrix = np.zeros((*self.batch, self.dim, self.dim))
        if self.kind == "factor":
            transposed = np.ascontiguousarray(self.matrix.swapaxes(-1, -2), float)
            np.matmul(self.matrix, transposed, out=matrix, dtype=float)
        diagonal = np.einsum("...ii->...i", matrix)
        diagonal += np.where(self.var < 0, np.inf, self.var)
        dense = Covariance("dense", self.dim, matrix, None)
        if self.kind == "factor" and (diagonal[..., 0] < SMALLEST_VARIANCE).any():
            _refuse_underflow(self, dense)
        return dense

    def scaled(self, units: Floats) -> "Covariance":
        """The covariance of units * X. Where a unit is zero, even a NaN is dropped."""
        try:
            with np.errstate(under="raise"):
                return self._times(units)
        except FloatingPointError:
            with np.errstate(under="ignore"):
                product = self._times(units)
                _refuse_underflow(self._times(np.sign(units)), product)
            return product

    def _times(self, units: Floats) -> "Covariance":
        matrix, var = self.matrix, self.var
        if self.kind == "dense":
            matrix = times(matrix, np.einsum("...i,...j->...ij", units, units))
        else:
            matrix = None if matrix is None else times(matrix, units[..., None])
            var = times(var, units) * units
        kind = "diagonal" if self.kind == "spherical" else self.kind
        return Covariance(kind, self.dim, matrix, var, self.noise)

    def largest(self) -> Floats:
        """The largest entry of each case, in size."""
        parts = ((self.matrix, (-2, -1)), (self.var, (-1,)))
        sizes = [np.abs(a, dtype=float).max(axes, initial=0) for a, axes in parts if a is not None]
        return np.asarray(np.maximum(sizes[0], sizes[-1]))

    def __add__(self, other: "Covariance") -> "Covariance":
        if "dense" in (self.kind, other.kind):
            matrix = np.add(self.as_dense().matrix, other.as_dense().matrix, dtype=float)
            return Covariance("dense", self.dim, matrix, None)
        var = np.add(self.var, other.var, dtype=float)
        factors = [part.matrix for part in (self, other) if part.kind == "factor"]
        if not factors:
            kind = self.kind if self.kind == other.kind else "diagonal"
            return Covariance(kind, self.dim, None, var)
        batch = broadcast(*(factor.shape[:-2] for factor in factors))
        columns = [np.broadcast_to(factor, batch + factor.shape[-2:]) for factor in factors]
        return Covariance("factor", self.dim, np.concatenate(columns, axis=-1, dtype=float), var)


def _refuse_underflow(source: Covariance, product: Covariance) -> None:
    if ((product.largest() < SMALLEST_VARIANCE) & (source.largest() > 0)).any():
        raise ValueError("a covariance underflows when it is multiplied out; change its units")


def times(values: Array, units: Floats) -> Floats:
    """The product, with zero times anything being zero."""
    product: Floats = np.multiply(values, units, dtype=float)
    if not np.isfinite(product.sum()):
        np.copyto(product, 0, where=units == 0)
    return product


def labelled_parts(value: Any, name: str, before: str = "") -> list[tuple[str, object, str]]:
    """The arrays of a user's covariance and their core axes, for `check_labels`."""
    if isinstance(value, Factor):
        return [(name, value.factor, before + "dr"), (name, value.var, before + "d")]
    if isinstance(value, Spherical | Diagonal):
        return [(name, value.var, before + "d" * isinstance(value, Diagonal))]
    return [(name, value, before + "dd")]


def as_covariance(value: Any, name: str, mean: Array, mean_name: str) -> Covariance:
    dim = mean.shape[-1]
    if type(value) is not np.ndarray:
        if hasattr(value, "colorize"):
            value = _from_scipy(value)
        if isinstance(value, Spherical):
            return Covariance("spherical", dim, None, as_real(value.var, name)[..., None])
        if isinstance(value, Diagonal):
            var = as_vectors(value.var, name)
            check_dim(name, var.shape, var.shape[-1], mean_name, mean)
            return Covariance("diagonal", dim, None, var)
        if isinstance(value, Factor):
            return _as_factor(value, name, mean, mean_name)
    matrix = as_real(value, name)
    if matrix.shape[-2:] != (dim, dim):
        hint = "Variances go in Diagonal(...) or Spherical(...)."
        if matrix.ndim == 3 and matrix.shape[:2] == (dim, dim):
            hint = "For a (d, d, T) layout, pass np.moveaxis(cov, -1, 0)."
        raise ValueError(
            f"{name} has shape {matrix.shape}, but {mean_name} of shape {mean.shape} needs "
            f"(..., {dim}, {dim}). {hint}"
        )
    return Covariance("dense", dim, matrix, None, rounding_noise(matrix.dtype))


def _from_scipy(covariance: Any) -> object:
    if type(covariance).__name__ == "CovViaDiagonal" and len(covariance.shape) == 2:
        return Diagonal(covariance.colorize(np.ones(covariance.shape[-1])) ** 2)
    return covariance.covariance


def _as_factor(value: Factor, name: str, mean: Array, mean_name: str) -> Covariance:
    factor, var = as_real(value.factor, f"{name}.factor"), as_real(value.var, f"{name}.var")
    if factor.ndim < 2:
        raise ValueError(f"{name}.factor must have shape (..., d, r), not {factor.shape}")
    check_dim(f"{name}.factor", factor.shape, factor.shape[-2], mean_name, mean)
    if not var.ndim:
        var = np.broadcast_to(var, mean.shape[-1:])
    check_dim(f"{name}.var", var.shape, var.shape[-1], mean_name, mean)
    batch_shape(factor=factor.shape[:-2], var=var.shape[:-1])
    return Covariance("factor", mean.shape[-1], factor, var)
