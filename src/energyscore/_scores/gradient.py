"""Exact gradients of the Gaussian energy score and of the norm moment."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._core import bindings
from .._core.rules import rules_for
from .._engine import spherical
from .._engine.moments import FORMS, MOMENT, score_terms
from .._engine.routes import case_doubles, case_ns, choose_method, for_kernel
from .._engine.spectrum import decomposed, framed
from .._engine.tally import warn_not_converged
from .._inputs.arrays import Array, Floats, Shape, as_vectors
from .._inputs.blocks import BadCase, Block, root_block
from .._inputs.covariance import Covariance
from .._inputs.defects import explain
from .._inputs.forms import CovarianceLike, Diagonal, Factor, Spherical, is_bare_factor
from .._inputs.gaussians import Gaussians, as_gaussians, origin
from .._inputs.options import DEFAULT_RTOL, Settings
from .._inputs.result import warn


class Gradient(NamedTuple):
    """A value and its derivatives, for each case of the broadcast batch.

    Attributes
    ----------
    value
    mean
        Shape (..., d). The gradient in the observation is its negative.
    cov
        For a dense covariance, the symmetric G with d value = tr(G d cov). For a structured one,
        the same form, holding the derivatives in its fields.
    """

    value: Any
    mean: Any
    cov: Any


def empty_like(shape: Shape, cov: Covariance) -> Covariance:
    return cov.select(lambda array, core: np.empty(shape + array.shape[-core:]))


def empty_gradient(shape: Shape, cov: Covariance) -> Gradient:
    """Its `cov` is a Covariance of the same kind, whose arrays take the derivatives."""
    return Gradient(np.empty(shape), np.empty((*shape, cov.dim)), empty_like(shape, cov))


def _spherical_block(
    cases: Gaussians, terms: Array, power: float, block: Block, out: Gradient
) -> int:
    sigma = spherical.standard_deviation(cases.cov.var[..., 0], block)
    length = spherical.distance(cases.mean, cases.obs, block)
    dim, central = cases.cov.dim, float(terms[0])
    out.value[...] = spherical.blended_moment(length, sigma, dim, power, central, 1.0, block)
    by_length, by_var = spherical.blended_gradient(length, sigma, dim, power, central, block)
    np.subtract(cases.mean, cases.obs, out=out.mean, dtype=float)
    np.multiply(
        out.mean, np.where(length == 0, 0 * sigma, by_length / length)[..., None], out=out.mean
    )
    diverged = (sigma == 0) & ((length == 0) | (central != 1)) & np.isfinite(length)
    out.cov.var[..., 0] = np.where(diverged, np.nan, by_var)
    return bindings.DIVERGED * bool(diverged.any())


def _run_kernel(
    cases: Gaussians, terms: Array, power: float, atol: float, block: Block, out: Gradient
) -> tuple[int, Floats]:
    """The kernel's flags, and its count of null directions in the cases that they concern."""
    cov, nullity = cases.cov, np.empty(out.value.shape)
    status, culprit = bindings.gaussian(
        FORMS[cov.kind], cases.obs, cases.mean, cov.matrix, cov.var, terms,
        rules_for(power, cov.dim), DEFAULT_RTOL, cov.noise, atol, block.cancel, out.value,
        None, None, out.mean, out.cov.matrix, out.cov.var, nullity,
    )  # fmt: skip
    if status & bindings.INVALID:
        raise block.bad_case(culprit)
    return status, nullity


def _in_eigenbasis(
    cases: Gaussians, terms: Array, power: float, block: Block, out: Gradient, nullity: Floats
) -> int:
    """Fill in the dense cases that `nullity` marks as near singular, and correct it."""
    chosen = nullity > 0

    def pick(array: Array, core: int) -> Array:
        shape = array.shape[-core:]
        if array.size == math.prod(shape):
            return array.reshape(shape)
        return np.asarray(np.broadcast_to(array, chosen.shape + shape)[chosen])

    part = cases.select(pick, (int(chosen.sum()),))
    spectrum = decomposed(part.cov, np.inf, block)
    basis = spectrum.matrix
    shift = (basis @ np.subtract(part.mean, part.obs, dtype=float)[..., None])[..., 0]
    rotated = Gaussians(origin(shift), shift, spectrum, part.frame, part.shape)
    found = empty_gradient(part.shape, part.cov)
    status, nullity[chosen] = _run_kernel(rotated, pick(terms, 1), power, 0, block, found)
    half = np.swapaxes(basis, -1, -2) @ found.cov.matrix @ (basis / 2)
    out.cov.matrix[chosen] = half + np.swapaxes(half, -1, -2)
    out.mean[chosen] = (found.mean[..., None, :] @ basis)[..., 0, :]
    return status


def _integrate(
    cases: Gaussians, terms: Array, settings: Settings, atol: float, block: Block, out: Gradient
) -> int:
    cov, target = cases.cov, out.cov
    used = Gaussians(
        cases.obs, cases.mean, for_kernel(cov, settings.power), cases.frame, block.shape
    )
    through_dense = cov.kind == "factor" and used.cov.kind == "dense"
    if used.cov.kind != target.kind:
        out = Gradient(out.value, out.mean, empty_like(block.shape, used.cov))
    status, diverged = _run_kernel(used, terms, settings.power, atol, block, out)
    if status & bindings.SINGULAR:
        status |= _in_eigenbasis(used, terms, settings.power, block, out, diverged)
    by_matrix, by_var = out.cov.matrix, target.var if through_dense else out.cov.var
    if through_dense:
        np.matmul(by_matrix, np.multiply(cov.matrix, 2, dtype=float), out=target.matrix)
        by_var[...] = np.einsum("...ii->...i", by_matrix)
    if status & bindings.DIVERGED:
        # `diverged` counts the null directions; those of dropped variables do no harm.
        if cases.frame.mask is not None:
            diverged -= np.isnan(cases.frame.mask).sum(axis=-1)
        if cov.kind == "dense":
            by_matrix[diverged > 0] = np.nan
        else:
            # Where a variance is positive its derivative exists, unless the factor drowned it.
            np.copyto(
                by_var, np.nan, where=(diverged[..., None] > 0) & ((cov.var == 0) | through_dense)
            )
    if target.kind == "spherical":
        target.var[..., 0] = np.einsum(
            "...i->...",
            Covariance("diagonal", cov.dim, None, by_var).scaled(cases.frame.units()).var,
        )
    return status


def _gradient_block(
    cases: Gaussians, terms: Array, settings: Settings, block: Block, out: Gradient
) -> int:
    if not cases.frame:
        if cases.cov.kind == "spherical":
            return _spherical_block(cases, terms, settings.power, block, out)
        return _integrate(cases, terms, settings, settings.psd_atol, block, out)

    units = cases.frame.units()
    shift = cases.shift(units)

    def use(cov: Covariance, atol: float) -> int:
        part = Gaussians(origin(shift), shift, cov, cases.frame, block.shape)
        return _integrate(part, terms, settings, atol, block, out)

    flags = framed(cases.cov, units, settings.psd_atol, block, use)
    np.multiply(out.mean, units, out=out.mean)
    if out.cov.kind != "spherical":
        # The chain rule multiplies by the units just as the covariance was.
        back = out.cov.scaled(units)
        for target, source in ((out.cov.matrix, back.matrix), (out.cov.var, back.var)):
            if target is not None:
                target[...] = source
    return flags


def fill_gradient(
    cases: Gaussians, terms: Array, settings: Settings, parent: Block, out: Gradient
) -> int:
    """Fill an `empty_gradient`, and return the kernels' flags."""

    def work(block: Block) -> int:
        part = Gradient(block(out.value), block(out.mean, 1), out.cov.select(block))
        with np.errstate(all="ignore"):
            return _gradient_block(cases.select(block, block.shape), terms, settings, block, part)

    return parent.split(work, cases.shape, 3 * case_ns(cases.cov), 2 * case_doubles(cases.cov))


def _differentiate(
    cases: Gaussians, given: Any, terms: Array, settings: Settings, workers: int | None
) -> Gradient:
    choose_method(cases.cov, cases.frame, settings)
    out = empty_gradient(cases.shape, cases.cov)
    try:
        flags = fill_gradient(cases, terms, settings, root_block(workers), out)
    except BadCase as bad:
        raise explain(cases.cov, "cov", bad) from None
    return Gradient(out.value[()], out.mean, finish_cov_gradient(out.cov, given, flags, settings))


def finish_cov_gradient(
    by_cov: Covariance, given: Any, flags: int, settings: Settings
) -> Floats | Spherical | Diagonal | Factor:
    """The derivatives in the form that the user gave, after any warnings."""
    if flags & bindings.NOT_CONVERGED:
        warn_not_converged(settings)
    if is_bare_factor(given):
        return Factor(by_cov.matrix)
    at_risk = by_cov.matrix if by_cov.var is None else by_cov.var
    if flags & bindings.DIVERGED and np.isnan(at_risk).any():
        warn(
            "the gradient in the covariance diverges where it is singular with rank + power <= 2, "
            "and is NaN there; the gradient in a Factor stays finite",
            RuntimeWarning,
        )
    if by_cov.kind == "spherical":
        return Spherical(by_cov.var[..., 0][()])
    if by_cov.kind == "factor":
        return Factor(by_cov.matrix, by_cov.var)
    return Diagonal(by_cov.var) if by_cov.kind == "diagonal" else np.asarray(by_cov.matrix)


def es_normal_grad(
    obs: ArrayLike,
    mean: ArrayLike,
    cov: CovarianceLike,
    *,
    power: float = 1.0,
    scale: ArrayLike | None = None,
    marginalize: bool = False,
    psd_atol: float = 0.0,
    workers: int | None = None,
) -> Gradient:
    """The value of `es_normal`, with its gradients in `mean` and `cov`.

    Each case of the broadcast batch gets its own gradient; sum them for a shared parameter.

    The gradient in a singular covariance diverges if its rank plus `power` is at most 2. It is then
    NaN, with a warning. The gradient in the factor of a `Factor` stays finite. A `Factor`
    left at the integer ``var=0`` has no such parameter; pass ``var=0.0`` to get its gradient.
    """
    settings = Settings(power, psd_atol=psd_atol)
    cases = as_gaussians(obs, mean, cov, scale, marginalize)
    return _differentiate(cases, cov, score_terms(settings.power), settings, workers)


def norm_moment_grad(
    mean: ArrayLike,
    cov: CovarianceLike,
    *,
    power: float = 1.0,
    scale: ArrayLike | None = None,
    psd_atol: float = 0.0,
    workers: int | None = None,
) -> Gradient:
    """The value of `norm_moment`, with its gradients, as `es_normal_grad` gives them."""
    settings = Settings(power, psd_atol=psd_atol)
    cases = as_gaussians(origin(as_vectors(mean, "mean")), mean, cov, scale)
    return _differentiate(cases, cov, MOMENT, settings, workers)
