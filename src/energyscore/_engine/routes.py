"""Which way to compute an exact score, from the method asked for and rough costs."""

import math

import numpy as np

from .._inputs.arrays import broadcast
from .._inputs.covariance import Covariance
from .._inputs.gaussians import Frame, Gaussians
from .._inputs.limits import CHOLESKY_DIM, DENSE_DIM, check_limit
from .._inputs.options import Settings

# A factor this far from 1 in size cannot be squared; the low-rank kernel rescales it first.
SQUARABLE = 1e100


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


def spectrum_ns(dim: int) -> float:
    return 30 + 12 * dim**2 + 0.12 * dim**3


def dense_ns(dim: int) -> float:
    return 35 + 8 * dim + 0.3 * dim**2 + 0.014 * dim**3


def low_rank_ns(dim: int, rank: int) -> float:
    return 150 + 0.5 * dim * (rank + 5) ** 2 + 1.0 * rank**3 + 40 * rank


def case_ns(cov: Covariance, method: str = "quadrature") -> float:
    """Rough time of one case, to size blocks and choose routes."""
    dim = cov.dim
    if method == "dense":
        return spectrum_ns(dim) + 100 * dim + 2 * dim**3
    if cov.kind == "dense":
        return dense_ns(dim)
    if cov.kind == "factor":
        return min(low_rank_ns(dim, cov.rank), dense_ns(dim) + 0.1 * dim * dim * cov.rank + 100)
    return 35 + (dim + 0.03 * dim**2 if cov.kind == "spectral" else 5 * dim)


def case_doubles(cov: Covariance, method: str = "quadrature") -> int:
    """What a block may copy for each case."""
    if cov.kind == "spectral":
        return 2 * cov.dim
    square = method == "dense" or _is_cheaper_dense(cov)
    return cov.dim * (2 + max(cov.rank, cov.dim * square))


def _is_cheaper_dense(cov: Covariance) -> bool:
    return (
        cov.kind == "factor"
        and cov.dim <= DENSE_DIM
        and case_ns(cov) < low_rank_ns(cov.dim, cov.rank)
    )


def for_kernel(cov: Covariance, power: float) -> Covariance:
    """The same covariance, in the form that the kernels take fastest."""
    dense = _is_cheaper_dense(cov) and _may_multiply_out(cov, power)
    return cov.as_dense() if dense else cov.as_diagonal()


def _may_multiply_out(cov: Covariance, power: float) -> bool:
    """Whether each case of a factor can be, without overflow, underflow or harm from rounding."""
    # Rounding turns zero eigenvalues into eps, which moves the score by eps^((rank + power) / 2).
    if cov.rank + power <= 2 and cov.dim > cov.rank:
        return False
    squares = np.einsum("...ij,...ij->...", cov.matrix, cov.matrix, dtype=float, casting="unsafe")
    return not np.count_nonzero((squares < SQUARABLE**-2) | (squares > SQUARABLE**2))


def is_worth_sharing(cases: Gaussians, power: float) -> bool:
    cov = cases.cov
    if cov.matrix is None or cov.dim > DENSE_DIM or cases.frame.mask is not None:
        return False
    covariances = math.prod(broadcast(cov.batch, cases.frame.batch))
    count = math.prod(cases.shape)
    if count <= covariances:
        return False
    saving = case_ns(cov) - case_ns(Covariance("spectral", cov.dim, None, None))
    setup = spectrum_ns(cov.dim) + 100 * cov.dim
    return count * saving > covariances * setup and (
        cov.kind == "dense" or _may_multiply_out(cov, power)
    )
