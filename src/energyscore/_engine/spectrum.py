"""Eigendecompositions of dense covariances, for sharing, gradients and draws."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from .._core import bindings
from .._inputs.arrays import Array, Floats
from .._inputs.blocks import BadCase, Block
from .._inputs.covariance import Covariance
from .routes import spectrum_ns

T = TypeVar("T")

# Negative eigenvalues within this share of the largest are below the rounding of any method here.
HARMLESS = 4 * np.finfo(float).eps


def _eigen(cov: Covariance, atol: float, parent: Block) -> tuple[Floats, Floats]:
    """Checked eigenvalues, with their signs, and eigenvectors as rows."""
    values = np.empty((*cov.batch, cov.dim))
    vectors = np.empty((*cov.batch, cov.dim, cov.dim))
    solve = bindings.spectrum if cov.dim <= bindings.SMALL_SPECTRUM else _lapack_spectrum

    def work(block: Block) -> int:
        status, culprit = solve(
            block(cov.matrix, 2), cov.noise, atol, block.cancel, block(values, 1), block(vectors, 2)
        )
        if status & bindings.INVALID:
            raise block.bad_case(culprit)
        return 0

    parent.split(work, cov.batch, spectrum_ns(cov.dim), cov.dim**2)
    return values, vectors


def _lapack_spectrum(
    matrix: Array, noise: float, absolute: float, cancel: Array, values: Array, vectors: Array
) -> tuple[int, int]:
    """``bindings.spectrum``, for matrices too large to go side by side."""
    for case, index in enumerate(np.ndindex(matrix.shape[:-2])):
        size = float(np.abs(matrix[index]).max()) or 1.0
        if np.isnan(size):
            values[index] = vectors[index] = np.nan
            continue
        if np.isinf(size):
            return bindings.INVALID, case
        unit = 2.0 ** np.clip(np.frexp(size)[1], -1000, 1000)
        half = np.multiply(matrix[index], 0.5 / unit, dtype=float)
        asymmetry = 2 * np.abs(half - half.T).max()
        spectrum, basis = np.linalg.eigh(half + half.T)
        values[index], vectors[index] = spectrum * unit, basis.T
        if asymmetry > max(noise * np.linalg.norm(spectrum), absolute / unit) or (
            -spectrum[0] > max(noise * spectrum[-1], absolute / unit)
        ):
            return bindings.INVALID, case
    return 0, 0


def decomposed(cov: Covariance, atol: float, parent: Block) -> Covariance:
    values, vectors = _eigen(cov.as_dense(), atol, parent)
    return Covariance("spectral", cov.dim, vectors, np.maximum(values, 0, out=values))


def clipped(cov: Covariance, atol: float, parent: Block) -> Covariance:
    """Checked, symmetric and semidefinite, and otherwise untouched. One with a NaN is unchecked."""
    if cov.kind != "dense":
        return cov
    values, vectors = _eigen(cov, atol, parent)
    with np.errstate(invalid="ignore"):
        negative = np.where(-values > HARMLESS * values.max(axis=-1, keepdims=True), values, 0)
        half = np.multiply(cov.matrix, 0.5, dtype=float)
        if negative.any():
            vectors = np.nan_to_num(vectors, copy=False, posinf=0, neginf=0)
            half -= np.swapaxes(vectors, -1, -2) @ (vectors * (negative[..., None] / 2))
        return Covariance("dense", cov.dim, half + np.swapaxes(half, -1, -2), None, cov.noise)


def framed(
    cov: Covariance,
    units: Floats,
    atol: float,
    parent: Block,
    use: Callable[[Covariance, float], T],
) -> T:
    """Call `use` on the covariance in other units, with the psd_atol that applies there.

    Rescaling or dropping variables can blow rounding noise up into a defect, so a matrix that is
    refused in the new units is judged again in its own.
    """
    with np.errstate(all="ignore"):
        try:
            return use(cov.scaled(units), 0.0)
        except BadCase as bad:
            if cov.kind != "dense":
                raise
            try:
                repaired = clipped(cov, atol, parent)
            except BadCase as own:
                raise BadCase((0,) * (len(bad.index) - len(own.index)) + own.index) from None
            return use(repaired.scaled(units), np.inf if np.isfinite(cov.matrix).all() else atol)
