"""Moments of the norm of Gaussians: the one engine under every exact score.

For each case it computes ``shift E|Z|^p - (shift - central) E|Z - m|^p``, with Z ~ N(m, cov) and
m = mean - obs, where ``terms[..., :]`` is (central, shift, df). A finite df turns the first moment
into Student's.
"""

import math
from functools import lru_cache

import numpy as np

from . import _spherical
from ._core import bindings
from ._core.rules import rules_for
from ._inputs.arrays import Array, Floats, Selector, Shape, broadcast
from ._inputs.blocks import Block
from ._inputs.covariance import Covariance
from ._inputs.gaussians import Frame, Gaussians, origin
from ._inputs.limits import CHOLESKY_DIM, DENSE_DIM, check_limit
from ._inputs.options import Settings
from ._inputs.result import AccuracyWarning, Result, result, warn
from ._spectrum import clipped, decomposed, framed, spectrum_ns

MOMENT = np.array([1.0, 1.0, np.inf])
FORMS = {
    "dense": bindings.DENSE,
    "diagonal": bindings.DIAGONAL,
    "factor": bindings.LOW_RANK,
    "spectral": bindings.SPECTRAL,
}
# A factor this far from 1 in size cannot be squared; the low-rank kernel rescales it first.
SQUARABLE = 1e100


@lru_cache(maxsize=64)
def score_terms(power: float) -> Floats:
    """X - X' is N(0, 2 cov), so the pair term is 2^(p/2 - 1) times the central moment."""
    return np.array([-math.expm1((power / 2 - 1) * math.log(2)), 1.0, np.inf])


class Tally:
    """Values over a batch; with errors and counts if asked for."""

    __slots__ = ("error", "evaluations", "value")

    def __init__(self, value: Array, error: Array | None, evaluations: Array | None) -> None:
        self.value = value
        self.error = error
        self.evaluations = evaluations

    @staticmethod
    def zeros(shape: Shape, full: bool) -> "Tally":
        if full:
            return Tally(np.zeros(shape), np.zeros(shape), np.zeros(shape))
        return Tally(np.zeros(shape), None, None)

    def select(self, selector: Selector) -> "Tally":
        if self.error is None or self.evaluations is None:
            return Tally(selector(self.value, 0), None, None)
        return Tally(*(selector(part, 0) for part in (self.value, self.error, self.evaluations)))

    def add(self, other: "Tally", sign: int = 1, summed: bool = False) -> None:
        """Add or subtract `other` in place, summing over its last axis if `summed`."""
        if summed:
            other = other.select(lambda part, _: np.einsum("...k->...", part))
        with np.errstate(invalid="ignore", over="ignore"):
            # Subtracting a term that overflowed must not pass for a good score.
            self.value += other.value if sign > 0 else 0 * other.value - other.value
            if self.error is not None and self.evaluations is not None:
                self.error += other.error
                self.evaluations += other.evaluations

    def finish(self, flags: int, settings: Settings, method: str) -> "Floats | Result":
        if flags & bindings.NOT_CONVERGED:
            warn_not_converged(settings)
        if self.error is None or self.evaluations is None:
            return self.value[()]
        return result(self.value, self.error, self.evaluations, method)


def warn_not_converged(settings: Settings) -> None:
    warn(
        f"some scores did not reach the tolerance rtol={settings.rtol:g}; full_output=True "
        "gives the error of each",
        AccuracyWarning,
    )


def choose_method(cov: Covariance, frame: Frame, settings: Settings, student: bool = False) -> str:
    """The method that `moments` will use, once the covariance is known to allow it."""
    method = settings.method
    if method == "draws":
        raise ValueError('method="draws" is for es_normal; simulate others with es_draws')
    if method == "dense":
        check_limit('With method="dense", the dimension', cov.dim, CHOLESKY_DIM)
        return method
    if cov.dim > DENSE_DIM:
        check_limit(
            "The dimension of a dense covariance"
            if cov.kind == "dense"
            else "The rank of a factor",
            cov.rank,
            DENSE_DIM,
            'Use Factor or Diagonal, or simulate with method="draws".',
        )
    closed = (cov.kind == "spherical" or cov.dim == 1) and not (frame or student)
    if method == "closed_form" and not closed:
        raise ValueError(
            'method="closed_form" needs a Gaussian with a Spherical covariance, and neither scale '
            "nor marginalize"
        )
    if method == "auto":
        return "closed_form" if closed and cov.kind == "spherical" else "quadrature"
    return method


def dense_ns(dim: int) -> float:
    return 60 + 8 * dim + 0.3 * dim**2 + 0.014 * dim**3


def low_rank_ns(dim: int, rank: int) -> float:
    return 60 + 0.5 * dim * (rank + 5) ** 2 + 1.0 * rank**3 + 40 * rank


def case_ns(cov: Covariance, method: str = "quadrature") -> float:
    """Rough time of one case, to size blocks and choose routes."""
    dim = cov.dim
    if method == "dense":
        return spectrum_ns(dim) + 100 * dim + 2 * dim**3
    if cov.kind == "dense":
        return dense_ns(dim)
    if cov.kind == "factor":
        return min(low_rank_ns(dim, cov.rank), dense_ns(dim) + 0.1 * dim * dim * cov.rank + 100)
    return 60 + (dim + 0.02 * dim**2 if cov.kind == "spectral" else 5 * dim)


def case_doubles(cov: Covariance, method: str = "quadrature") -> int:
    """What a block may copy for each case."""
    if cov.kind == "spectral":
        return 2 * cov.dim
    square = method == "dense" or (cov.kind == "factor" and is_cheaper_dense(cov))
    return cov.dim * (2 + max(cov.rank, cov.dim * square))


def is_cheaper_dense(cov: Covariance) -> bool:
    return cov.dim <= DENSE_DIM and case_ns(cov) < low_rank_ns(cov.dim, cov.rank)


def is_squarable(cov: Covariance) -> bool:
    """Whether each case of a factor can be multiplied out without overflow or underflow."""
    squares = np.einsum("...ij,...ij->...", cov.matrix, cov.matrix, dtype=float, casting="unsafe")
    return not (squares < SQUARABLE**-2).any() and not (squares > SQUARABLE**2).any()


def moments(
    cases: Gaussians, terms: Array, settings: Settings, method: str, parent: Block, out: Tally
) -> int:
    """Fill `out`, and return the kernels' flags. Raises BadCase for a bad covariance."""
    cov = cases.cov
    if not cases.shape and cov.dim <= 64 and cov.rank <= 64:
        return _block(cases, terms, settings, method, Block((), (), 1, parent.cancel), out)
    if method == "quadrature" and _is_worth_sharing(cases):
        return _shared(cases, terms, settings, parent, out)

    def work(block: Block) -> int:
        part = cases.select(block, block.shape)
        return _block(part, block(terms, 1), settings, method, block, out.select(block))

    return parent.split(work, cases.shape, case_ns(cov, method), case_doubles(cov, method))


def _block(
    cases: Gaussians, terms: Array, settings: Settings, method: str, block: Block, out: Tally
) -> int:
    if method == "closed_form":
        return _closed_form(cases, terms, settings, block, out)

    def integrate(obs: Array, mean: Array, cov: Covariance, atol: float) -> int:
        flags = 0
        if method == "dense":
            form, cov = bindings.DENSE_CHOLESKY, clipped(cov.as_dense(), atol, block)
            flags = bindings.CLIPPED
        else:
            if cov.kind != "dense":
                cheaper = cov.kind == "factor" and is_cheaper_dense(cov) and is_squarable(cov)
                cov = cov.as_dense() if cheaper else cov.as_diagonal()
            form = FORMS[cov.kind]
        rules = rules_for(settings.power, cov.dim, settings.rtol)
        status, culprit = bindings.gaussian(
            form, obs, mean, cov.matrix, cov.var, terms, rules, settings.rtol, cov.noise, atol,
            block.cancel, out.value, out.error, out.evaluations,
        )  # fmt: skip
        if status & bindings.INVALID:
            raise block.bad_case(culprit)
        return status | flags

    if not cases.frame:
        return integrate(cases.obs, cases.mean, cases.cov, settings.psd_atol)
    with np.errstate(all="ignore"):
        units = cases.frame.units()
        shift = cases.shift(units)
    if cases.cov.kind == "spectral":  # decomposed in the frame already
        return integrate(origin(shift), shift, cases.cov, 0)
    return framed(
        cases.cov,
        units,
        settings.psd_atol,
        block,
        lambda cov, atol: (
            integrate(origin(shift), shift, cov, atol) | bindings.CLIPPED * (atol > 0)
        ),
    )


def _closed_form(
    cases: Gaussians, terms: Array, settings: Settings, block: Block, out: Tally
) -> int:
    cov = clipped(cases.cov, settings.psd_atol, block)
    var = cov.as_dense().matrix[..., 0] if cov.matrix is not None else cov.var
    sigma = _spherical.standard_deviation(var[..., 0], block)
    length = _spherical.distance(cases.mean, cases.obs, block)
    out.value[...] = _spherical.blended_moment(
        length, sigma, cov.dim, settings.power, terms[..., 0], terms[..., 1], block
    )
    if out.error is not None:
        out.error[...] = _spherical.CLOSED_FORM_RTOL * out.value
    return bindings.NOT_CONVERGED * (settings.rtol < _spherical.CLOSED_FORM_RTOL)


def _is_worth_sharing(cases: Gaussians) -> bool:
    cov = cases.cov
    if cov.matrix is None or cov.dim > DENSE_DIM or cases.frame.mask is not None:
        return False
    covariances = math.prod(broadcast(cov.batch, cases.frame.batch))
    count = math.prod(cases.shape)
    if count <= covariances:
        return False
    saving = case_ns(cov) - case_ns(Covariance("spectral", cov.dim, None, None))
    setup = spectrum_ns(cov.dim) + 100 * cov.dim
    return count * saving > covariances * setup and (cov.kind == "dense" or is_squarable(cov))


def _shared(cases: Gaussians, terms: Array, settings: Settings, parent: Block, out: Tally) -> int:
    """Decompose each covariance once, a slab at a time, and run its cases one after another."""
    ndim = len(cases.shape)
    own = broadcast(cases.cov.batch, cases.frame.batch, (1,) * ndim)
    order = sorted(range(ndim), key=lambda axis: own[axis] == 1)

    def sharers_last(array: Array, core: int) -> Array:
        array = array[(None,) * (ndim + core - array.ndim)]
        return array.transpose(*order, *range(ndim, ndim + core))

    def work(slab: Block) -> int:
        def inside(array: Array, core: int) -> Array:
            index = [
                part if n > 1 else slice(None) for part, n in zip(slab.index, own, strict=False)
            ]
            return Block((), tuple(index), 1, slab.cancel)(array, core)

        target = out.select(inside).select(sharers_last)
        part = cases.select(inside, target.value.shape)
        part.cov = part.cov.select(lambda array, core: array[(None,) * (ndim + core - array.ndim)])
        if part.frame:
            part.cov = framed(
                part.cov,
                part.frame.units(),
                settings.psd_atol,
                slab,
                lambda cov, atol: decomposed(cov, atol, slab),
            )
        else:
            part.cov = decomposed(part.cov, settings.psd_atol, slab)
        part = part.select(sharers_last, part.shape)
        flags = moments(part, sharers_last(inside(terms, 1), 1), settings, "spectral", slab, target)
        # Zero eigenvalues may have been negative.
        return flags | bindings.CLIPPED * bool((part.cov.var == 0).any())

    return parent.slabs(work, own, cases.cov.dim * max(cases.cov.dim, cases.cov.rank))


def ready_to_add(
    cov: Covariance, units: Floats | None, flags: int, atol: float, block: Block
) -> Covariance:
    """A covariance that `moments` has accepted with `flags`, in the frame's units and clipped.

    The sum of two matrices would hide the negative eigenvalues that each must lose first.
    """

    def use(part: Covariance, tolerance: float) -> Covariance:
        return clipped(part, tolerance, block) if flags & bindings.CLIPPED else part

    return use(cov, atol) if units is None else framed(cov, units, atol, block, use)
