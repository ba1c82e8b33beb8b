"""Moments of the norm of Gaussians: the one engine under every exact score.

For each case it computes ``shift E|Z|^p - (shift - central) E|Z - m|^p``, with Z ~ N(m, cov) and
m = mean - obs, where ``terms[..., :]`` is (central, shift, df). A finite df turns the first moment
into Student's.
"""

import math
from functools import lru_cache

import numpy as np

from .._core import bindings
from .._core.rules import rules_for
from .._inputs.arrays import Array, Floats, broadcast
from .._inputs.blocks import GROUP, Block
from .._inputs.covariance import Covariance
from .._inputs.gaussians import Gaussians, origin
from .._inputs.options import Settings
from . import spherical
from .routes import case_doubles, case_ns, for_kernel, is_worth_sharing
from .spectrum import clipped, decomposed, framed
from .tally import Tally

# One group of cases up to this size takes too little time to be worth planning.
QUICK_DIM = 64
MOMENT = np.array([1.0, 1.0, np.inf])
NO_TERMS = np.array([0, 0, np.inf])
FORMS = {
    "dense": bindings.DENSE,
    "diagonal": bindings.DIAGONAL,
    "factor": bindings.LOW_RANK,
    "spectral": bindings.SPECTRAL,
}


@lru_cache(maxsize=64)
def score_terms(power: float) -> Floats:
    """X - X' is N(0, 2 cov), so the pair term is 2^(p/2 - 1) times the central moment."""
    return np.array([-math.expm1((power / 2 - 1) * math.log(2)), 1.0, np.inf])


def moments(
    cases: Gaussians, terms: Array, settings: Settings, method: str, parent: Block, out: Tally
) -> int:
    """Fill `out`, and return the kernels' flags. Raises BadCase for a bad covariance."""
    cov = cases.cov
    if 0 < math.prod(cases.shape) <= GROUP and cov.dim <= QUICK_DIM and cov.rank <= QUICK_DIM:
        block = Block(cases.shape, (), 1, parent.cancel)
        return _block(cases, terms, settings, method, block, out)
    if method == "quadrature" and is_worth_sharing(cases, settings.power):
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
            cov = cov if cov.kind == "dense" else for_kernel(cov, settings.power)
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
    sigma = spherical.standard_deviation(var[..., 0], block)
    length = spherical.distance(cases.mean, cases.obs, block)
    out.value[...] = spherical.blended_moment(
        length, sigma, cov.dim, settings.power, terms[..., 0], terms[..., 1], block
    )
    if out.error is not None:
        out.error[...] = spherical.CLOSED_FORM_RTOL * out.value
    return bindings.NOT_CONVERGED * (settings.rtol < spherical.CLOSED_FORM_RTOL)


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

    if order != sorted(order):
        # A block would then write to every page of a large result, too slowly to notice Ctrl-C.
        parent.slabs(lambda slab: out.select(slab).touch(), cases.shape, 1)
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


def checked(cases: Gaussians, atol: float, block: Block) -> Covariance:
    """The covariance, clipped, for scores that need no integral: the kernels check it fastest."""
    cov, zero = cases.cov, origin(cases.mean)
    batch = (1,) * (len(cases.shape) - len(cov.batch)) + cov.batch
    centred = Gaussians(zero, zero, cov, cases.frame, batch)
    settings = Settings(1.0, psd_atol=atol)
    flags = moments(centred, NO_TERMS, settings, "quadrature", block, Tally.zeros(batch, False))
    return ready_to_add(cov, None, flags, atol, block)
