"""Exact, fast energy scores for multivariate probabilistic forecasts."""

from ._audit import audit
from ._compare import Comparison, compare
from ._core.bindings import INSTRUCTION_SET as _INSTRUCTION_SET
from ._distance import energy_distance_normal
from ._distributions import score
from ._draws import es_draws
from ._ensemble import EnsembleGradient, crps_ensemble, es_ensemble, es_ensemble_grad
from ._gradient import Gradient, es_normal_grad, norm_moment_grad
from ._inputs.forms import Diagonal, Factor, Spherical
from ._inputs.result import AccuracyWarning, Result
from ._mixture import es_mixnorm
from ._mixture_gradient import MixtureGradient, es_mixnorm_grad
from ._normal import es_normal, norm_moment
from ._report import Audit
from ._student import es_t
from ._univariate import crps_mixnorm, crps_normal
from ._variogram import vs_ensemble, vs_mixnorm, vs_normal

__version__ = "0.1.0"

__all__ = [
    "AccuracyWarning",
    "Audit",
    "Comparison",
    "Diagonal",
    "EnsembleGradient",
    "Factor",
    "Gradient",
    "MixtureGradient",
    "Result",
    "Spherical",
    "audit",
    "compare",
    "crps_ensemble",
    "crps_mixnorm",
    "crps_normal",
    "energy_distance_normal",
    "es_draws",
    "es_ensemble",
    "es_ensemble_grad",
    "es_mixnorm",
    "es_mixnorm_grad",
    "es_normal",
    "es_normal_grad",
    "es_t",
    "instruction_set",
    "norm_moment",
    "norm_moment_grad",
    "score",
    "vs_ensemble",
    "vs_mixnorm",
    "vs_normal",
]


def instruction_set() -> str:
    """The kernels in use: "baseline", "avx2" or "avx512". ``ENERGYSCORE_ISA`` can force one."""
    return _INSTRUCTION_SET
