"""The structured covariances that users write."""

from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Spherical:
    """The covariance ``var * I``, with `var` of shape (...)."""

    var: Any


@dataclass(frozen=True, eq=False)
class Diagonal:
    """The covariance ``diag(var)``, with `var` of shape (..., d)."""

    var: Any


@dataclass(frozen=True, eq=False)
class Factor:
    """The covariance ``factor @ factor.T + diag(var)``: a Cholesky factor, or low rank plus noise.

    `factor` has shape (..., d, r). `var` has shape (..., d), or is one number.
    """

    factor: Any
    var: Any = 0


class SciPyCovariance(Protocol):
    """``scipy.stats.Covariance``, described so that SciPy need not be imported."""

    @property
    def covariance(self) -> Any: ...


CovarianceLike: TypeAlias = ArrayLike | Spherical | Diagonal | Factor | SciPyCovariance


def is_bare_factor(form: object) -> bool:
    """Whether it is a `Factor` written without `var`, which then is no parameter of it."""
    return isinstance(form, Factor) and type(form.var) is int and form.var == 0
