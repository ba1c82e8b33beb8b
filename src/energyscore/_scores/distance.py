"""The energy distance between two Gaussians."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._engine.moments import moments, ready_to_add
from .._engine.routes import case_doubles, case_ns, choose_method
from .._engine.tally import Tally
from .._inputs.arrays import batch_shape, broadcast
from .._inputs.blocks import BadCase, Block, root_block
from .._inputs.covariance import Covariance, labelled_parts
from .._inputs.defects import explain
from .._inputs.forms import CovarianceLike
from .._inputs.gaussians import EUCLIDEAN, Gaussians, as_gaussians, origin
from .._inputs.options import DEFAULT_RTOL, Method, Settings

# A distance below this share of its terms is their rounding, and is returned as zero.
ROUNDING = 4 * np.finfo(float).eps
TWICE = np.array([2.0, 2.0, np.inf])


def _within(
    cases: Gaussians, method: str, settings: Settings, block: Block
) -> tuple[Tally, Covariance, int]:
    """E|X - X'|^p for each distinct covariance; and that covariance, checked and ready to add."""
    zero = origin(cases.mean)
    shape = broadcast(cases.cov.batch, cases.frame.batch, (1,) * len(block.shape))
    weight = 2 ** (settings.power / 2)
    out = Tally.zeros(shape, settings.full_output)
    centred = Gaussians(zero, zero, cases.cov, cases.frame, shape)
    flags = moments(centred, np.array([weight, weight, np.inf]), settings, method, block, out)
    units = cases.frame.units() if cases.frame else None
    return out, ready_to_add(cases.cov, units, flags, settings.psd_atol, block), flags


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
    first = as_gaussians(
        mean2,
        mean1,
        cov1,
        scale,
        names=("mean2", "mean1", "cov1"),
        also=labelled_parts(cov2, "cov2"),
    )
    second = as_gaussians(mean1, mean2, cov2, scale, names=("mean1", "mean2", "cov2"))
    shape = batch_shape(**{"the means and cov1": first.shape, "the means and cov2": second.shape})
    sides = {"cov1": first, "cov2": second}
    methods = {name: choose_method(side.cov, side.frame, settings) for name, side in sides.items()}
    chosen = methods["cov1"] if methods["cov1"] == methods["cov2"] else "quadrature"
    out = Tally.zeros(shape, full_output)

    def work(block: Block) -> int:
        target, tallies, covs, flags = out.select(block), [], [], 0
        with np.errstate(all="ignore"):
            for name, side in sides.items():
                pairs = side.select(block, block.shape)
                try:
                    tally, cov, status = _within(pairs, methods[name], settings, block)
                except BadCase as bad:
                    raise explain(side.cov, name, block.placed(bad)) from None
                tallies.append(tally)
                covs.append(cov)
                flags |= status
            pairs.cov = covs[0] + covs[1]
            if pairs.frame:
                shift = pairs.shift(pairs.frame.units())
                pairs.obs, pairs.mean, pairs.frame = origin(shift), shift, EUCLIDEAN
            flags |= moments(pairs, TWICE, settings.lenient(), chosen, block, target)
            floor = ROUNDING * target.value
            for tally in tallies:
                target.add(tally, -1)
            np.copyto(target.value, 0, where=target.value < floor)
        return flags

    root, dim = root_block(workers), first.cov.dim
    try:
        if math.prod(broadcast(first.cov.batch, second.cov.batch, first.frame.batch)) == 1:
            flags = root.slabs(work, shape, 4 + dim * bool(first.frame))
        else:
            cost = max(case_ns(side.cov, chosen) for side in sides.values())
            doubles = sum(case_doubles(side.cov, chosen) for side in sides.values())
            flags = root.split(work, shape, cost, doubles)
    except BadCase:
        raise ValueError("cov1 + cov2 overflows") from None
    return out.finish(flags, settings, chosen)
