"""The exact energy score of a multivariate Student-t distribution."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._engine.moments import moments
from .._engine.routes import choose_method
from .._engine.spherical import log_gamma_ratio
from .._engine.tally import Tally
from .._inputs.arrays import Array, Floats, as_real, batch_shape, distinct
from .._inputs.blocks import BadCase, Block, root_block
from .._inputs.defects import explain
from .._inputs.forms import CovarianceLike
from .._inputs.gaussians import as_gaussians
from .._inputs.options import DEFAULT_RTOL, Method, Settings

# From here on the distribution is a Gaussian to double precision.
GAUSSIAN_DF = 1e20
# Below this (df - power) / 2, the two terms nearly cancel, and are computed as one.
NEAR_POLE = 0.25


def _log_pair_share(excess: Floats, s: float) -> Floats:
    """Log of half the pair term over the central moment, at df / 2 = s + excess.

    With R(a) = Gamma(a + s) / Gamma(a), that share is R(2 excess) / (2 R(excess)).
    """
    far = (s - 1) * math.log(2) + log_gamma_ratio(2 * excess, s) - log_gamma_ratio(excess, s)
    if not (excess < NEAR_POLE).any():
        return np.asarray(far)
    # The same four Gammas, paired so that each ratio takes a step of `excess`.
    step = np.minimum(excess, NEAR_POLE)
    near = log_gamma_ratio(step + s, step) - log_gamma_ratio(step + 1, step)
    return np.where(excess < NEAR_POLE, near + step * np.log((step + s) / (step + 1)), far)


@lru_cache(maxsize=64)
def _shared_terms(df: float, power: float) -> Floats:
    return _terms(np.array(df), power)


def _terms(df: Array, power: float) -> Floats:
    """X = loc + sqrt(df / chi2) Z. `shift` is E (df / chi2)^s, the mixing variable's moment."""
    s = power / 2
    df = np.minimum(df, GAUSSIAN_DF, dtype=float)
    excess = df / 2 - s
    shift = (df / 2 / excess) ** s * np.exp(-log_gamma_ratio(excess, s))
    central = -shift * np.expm1(_log_pair_share(excess, s))
    return np.stack([central, shift, np.where(df == GAUSSIAN_DF, np.inf, df)], axis=-1)


def es_t(
    obs: ArrayLike,
    loc: ArrayLike,
    shape: CovarianceLike,
    df: ArrayLike,
    *,
    power: float = 1.0,
    scale: ArrayLike | None = None,
    marginalize: bool = False,
    method: Method = "auto",
    rtol: float = DEFAULT_RTOL,
    psd_atol: float = 0.0,
    workers: int | None = None,
    full_output: bool = False,
) -> Any:
    """Energy score of a multivariate Student-t, as in ``scipy.stats.multivariate_t``.

    Parameters
    ----------
    obs, loc : array_like, shape (..., d)
    shape : covariance
        The shape matrix, in any form that `es_normal` takes. The covariance is
        ``shape * df / (df - 2)``.
    df : array_like, shape (...)
        Degrees of freedom, above `power`. Infinity gives the Gaussian.

    The options are those of `es_normal`.
    """
    settings = Settings(power, method, rtol, psd_atol, full_output)
    cases = as_gaussians(
        obs, loc, shape, scale, marginalize, ("obs", "loc", "shape"), [("df", df, "")]
    )
    degrees = as_real(df, "df")
    cases.shape = batch_shape(**{"obs, loc and shape": cases.shape}, df=degrees.shape)
    degrees = distinct(degrees, 0)
    if degrees.size and float(np.fmin.reduce(degrees, axis=None)) <= settings.power:
        raise ValueError(
            f"df must exceed power={settings.power:g}, or the moments are infinite; "
            f"got {np.nanmin(degrees)}"
        )
    chosen = choose_method(cases.cov, cases.frame, settings, student=True)
    out = Tally.zeros(cases.shape, full_output)

    def work(block: Block) -> int:
        own = block(degrees)
        terms = (
            _terms(own, settings.power) if own.ndim else _shared_terms(float(own), settings.power)
        )
        part = cases.select(block, block.shape)
        return moments(part, terms, settings, chosen, block, out.select(block))

    try:
        # Slabs only bound the memory of per-case terms; `moments` shares out the work.
        flags = root_block(workers).slabs(work, cases.shape, 32 if degrees.ndim else 0)
    except BadCase as bad:
        raise explain(cases.cov, "shape", bad) from None
    return out.finish(flags, settings, chosen)
