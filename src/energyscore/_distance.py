"""The energy distance between two Gaussians."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._inputs.arrays import batch_shape, broadcast
from ._inputs.blocks import BadCase, Block, root_block
from ._inputs.covariance import labelled_parts
from ._inputs.defects import explain
from ._inputs.forms import CovarianceLike
from ._inputs.gaussians import EUCLIDEAN, Gaussians, as_gaussians, origin
from ._inputs.labels import check_labels
from ._inputs.options import DEFAULT_RTOL, Method, Settings
from ._moments import Tally, case_doubles, case_ns, choose_method, moments, ready_to_add

# A distance below this share of its terms is their rounding, and is returned as zero.
ROUNDING = 4 * np.finfo(float).eps


def _within(cases: Gaussians, name: str, settings: Settings, root: Block) -> tuple[Tally, int]:
    """E|X - X'|^p, once for each distinct covariance, which this also checks."""
    zero, shape = origin(cases.mean), broadcast(cases.cov.batch, cases.frame.batch)
    method = choose_method(cases.cov, cases.frame, settings)
    weight = 2 ** (settings.power / 2)
    out = Tally.zeros(shape, settings.full_output)
    centred = Gaussians(zero, zero, cases.cov, cases.frame, shape)
    try:
        return out, moments(
            centred, np.array([weight, weight, np.inf]), settings, method, root, out
        )
    except BadCase as bad:
        raise explain(cases.cov, name, bad) from None


def energy_distance_normal(
    mean1: ArrayLike,
    cov1: CovarianceLike,
    mean2: ArrayLike,
    cov2: CovarianceLike,
    *,
    power: float = 1.0,
    scale: ArrayLike | None = None,
    method: Method = "auto",
    rtol: float = DEFAULT_RTOL,
    psd_atol: float = 0.0,
    workers: int | None = None,
    full_output: bool = False,
) -> Any:
    """Energy distance 2 E|X - Y|^p - E|X - X'|^p - E|Y - Y'|^p between two Gaussians.

    Half of it is how much more a forecast X is expected to score than the truth Y itself. The
    arguments are those of `es_normal`, and the two covariances may differ in form.

    `rtol` applies to each of the three terms. Between nearly equal Gaussians they cancel, and the
    `error` of ``full_output=True`` shows how much of the distance is left to trust.
    """
    settings = Settings(power, method, rtol, psd_atol, full_output)
    check_labels([*labelled_parts(cov1, "cov1"), *labelled_parts(cov2, "cov2")])
    first = as_gaussians(mean2, mean1, cov1, scale, names=("mean2", "mean1", "cov1"))
    second = as_gaussians(mean1, mean2, cov2, scale, names=("mean1", "mean2", "cov2"))
    shape = batch_shape(**{"the means and cov1": first.shape, "the means and cov2": second.shape})
    root = root_block(workers)
    within1, flags1 = _within(first, "cov1", settings, root)
    within2, flags2 = _within(second, "cov2", settings, root)
    methods = {choose_method(cases.cov, cases.frame, settings) for cases in (first, second)}
    chosen = methods.pop() if len(methods) == 1 else "quadrature"
    out = Tally.zeros(shape, full_output)

    def work(block: Block) -> int:
        pairs, target = first.select(block, block.shape), out.select(block)
        with np.errstate(all="ignore"):
            units = pairs.frame.units() if pairs.frame else None
            pairs.cov = ready_to_add(pairs.cov, units, flags1, psd_atol, block) + ready_to_add(
                second.cov.select(block), units, flags2, psd_atol, block
            )
            if units is not None:
                pairs.obs, pairs.mean, pairs.frame = origin(units), pairs.shift(units), EUCLIDEAN
            terms = np.array([2, 2, np.inf])
            flags = moments(pairs, terms, settings.lenient(), chosen, block, target)
            floor = ROUNDING * target.value
            target.add(within1.select(block), -1)
            target.add(within2.select(block), -1)
            np.copyto(target.value, 0, where=target.value < floor)
        return flags

    covs = (first.cov, second.cov)
    try:
        if np.prod(broadcast(*(cov.batch for cov in covs), first.frame.batch)) == 1:
            flags = root.slabs(work, shape, 1 + first.cov.dim * bool(first.frame))
        else:
            cost = max(case_ns(cov, chosen) for cov in covs)
            flags = root.split(work, shape, cost, sum(case_doubles(cov, chosen) for cov in covs))
    except BadCase:
        raise ValueError("cov1 + cov2 overflows") from None
    return out.finish(flags | flags1 | flags2, settings, chosen)
