"""The exact energy score of a Gaussian, and the moment under it."""

from typing import Any

from numpy.typing import ArrayLike

from .._engine.moments import MOMENT, moments, score_terms
from .._engine.routes import choose_method
from .._engine.tally import Tally
from .._inputs.arrays import Array, as_vectors
from .._inputs.blocks import BadCase, root_block
from .._inputs.defects import explain
from .._inputs.forms import CovarianceLike
from .._inputs.gaussians import Gaussians, as_gaussians, origin
from .._inputs.options import DEFAULT_RTOL, Method, Settings
from .draws import Seed, simulate_normal


def _exact(cases: Gaussians, terms: Array, settings: Settings, workers: int | None) -> Any:
    method = choose_method(cases.cov, cases.frame, settings)
    out = Tally.zeros(cases.shape, settings.full_output)
    try:
        flags = moments(cases, terms, settings, method, root_block(workers), out)
    except BadCase as bad:
        raise explain(cases.cov, "cov", bad) from None
    return out.finish(flags, settings, method)


def es_normal(
    obs: ArrayLike,
    mean: ArrayLike,
    cov: CovarianceLike,
    *,
    power: float = 1.0,
    scale: ArrayLike | None = None,
    marginalize: bool = False,
    method: Method = "auto",
    rtol: float = DEFAULT_RTOL,
    psd_atol: float = 0.0,
    draws: int = 10_000,
    rng: Seed = None,
    workers: int | None = None,
    full_output: bool = False,
) -> Any:
    """Energy score E|X - obs|^p - E|X - X'|^p / 2 of X, X' ~ N(mean, cov). Lower is better.

    Parameters
    ----------
    obs, mean : array_like, shape (..., d)
    cov : array_like of shape (..., d, d), Spherical, Diagonal, Factor or scipy.stats.Covariance
        May be singular. Leading axes of all three broadcast.
    power : float
        The exponent p, in (0, 2).
    scale : array_like, shape (..., d), optional
        Units of the variables: the norm is that of ``(x - obs) / scale``.
    marginalize : bool
        Score only the coordinates where `obs` is not NaN.
    method : {"auto", "quadrature", "dense", "closed_form", "draws"}
        "auto" takes the closed form for `Spherical` and quadrature otherwise; it never simulates.
        "dense" factors the full matrix at every node, as an independent check.
    rtol : float
        Relative tolerance. The default is full double accuracy; from 1e-7 up it is faster.
    psd_atol : float
        Also accept asymmetry and negative eigenvalues up to this absolute size.
    draws, rng
        For ``method="draws"``: the draws for each case, and a seed or generator.
    workers : int, optional
        Threads. By default, the usable cores, capped by ``OMP_NUM_THREADS``.
    full_output : bool
        Return a `Result`.

    Returns
    -------
    ndarray of float64 with the broadcast batch shape, or Result

    Examples
    --------
    >>> from energyscore import es_normal
    >>> print(f"{es_normal([0.1, 0.2], [0.5, -0.3], [[1.2, 0.4], [0.4, 0.8]]):.12f}")
    0.505932006415
    """
    settings = Settings(power, method, rtol, psd_atol, full_output)
    cases = as_gaussians(obs, mean, cov, scale, marginalize)
    if method == "draws":
        return simulate_normal(cases, settings, draws, rng, root_block(workers))
    return _exact(cases, score_terms(settings.power), settings, workers)


def norm_moment(
    mean: ArrayLike,
    cov: CovarianceLike,
    *,
    power: float = 1.0,
    scale: ArrayLike | None = None,
    method: Method = "auto",
    rtol: float = DEFAULT_RTOL,
    psd_atol: float = 0.0,
    workers: int | None = None,
    full_output: bool = False,
) -> Any:
    """E|Z|^p for Z ~ N(mean, cov). The arguments are those of `es_normal`."""
    settings = Settings(power, method, rtol, psd_atol, full_output)
    cases = as_gaussians(origin(as_vectors(mean, "mean")), mean, cov, scale)
    return _exact(cases, MOMENT, settings, workers)
