"""The energy score of SciPy's and scikit-learn's distribution objects."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._inputs.arrays import as_real
from .._inputs.forms import Diagonal, Factor, Spherical
from .._inputs.labels import check_labels
from .._scores.draws import Seed, es_draws
from .._scores.mixture import es_mixnorm
from .._scores.normal import es_normal
from .._scores.student import es_t


def score(
    obs: ArrayLike,
    forecast: Any,
    *,
    power: float = 1.0,
    scale: ArrayLike | None = None,
    marginalize: bool = False,
    draws: int = 10_000,
    rng: Seed = None,
    workers: int | None = None,
    full_output: bool = False,
) -> Any:
    """Energy score of a distribution object: exact where it can be, and otherwise by draws.

    Parameters
    ----------
    obs : array_like, shape (..., d)
        For SciPy's univariate distributions, of shape (...): the score is then the CRPS.
    forecast
        Scored exactly: a frozen SciPy ``multivariate_normal``, ``multivariate_t``, ``norm`` or
        ``t``, a ``scipy.stats.Normal``, a ``gaussian_kde``, or a fitted scikit-learn
        ``GaussianMixture`` or ``BayesianGaussianMixture`` (the mixture that it samples from).
        SciPy's other distributions, and anything with ``rvs(size, random_state)``, are simulated.
    draws, rng
        As in `es_draws`; used only to simulate.
    full_output : bool
        Return a `Result`, whose `method` is "draws" if the score was simulated.

    `power`, `scale`, `marginalize` and `workers` are as in `es_normal`.
    """
    options: dict[str, Any] = {"power": power, "marginalize": marginalize, "workers": workers}
    exact = _exact_score(forecast)
    sampler = _sampler(forecast)
    if exact is None and sampler is None:
        raise TypeError(
            "forecast must be a SciPy distribution or a fitted GaussianMixture, or have an rvs "
            f"method; got {type(forecast).__name__}. For torch's, use energyscore.torch"
        )
    if _is_univariate(forecast):
        parameters = _parameters(forecast)
        labelled = {
            "obs": obs,
            "scale": scale,
            **{f"forecast's {k}": v for k, v in parameters.items()},
        }
        check_labels([(name, value, "") for name, value in labelled.items()])
        if exact is None and any(np.size(value) > 1 for value in parameters.values()):
            raise ValueError("a forecast scored by draws must be one distribution, not an array")
        obs = as_real(obs, "obs")[..., None]
        scale = None if scale is None else as_real(scale, "scale")[..., None]
    elif hasattr(forecast, "feature_names_in_"):
        _check_features(obs, scale, list(forecast.feature_names_in_))

    if exact is None:
        estimate = es_draws(obs, sampler, draws=draws, rng=rng, scale=scale, **options)
        return estimate if full_output else estimate.value
    function, arguments = exact
    return function(obs, *arguments, scale=scale, full_output=full_output, **options)


def _is(value: object, module: str, name: str) -> bool:
    """`isinstance` without an import: no instance exists unless its module is loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_frozen(forecast: Any) -> bool:
    return _is(forecast, "scipy.stats.distributions", "rv_frozen")


def _is_random_variable(forecast: Any) -> bool:
    """Whether it is of SciPy's newer kind, which has `sample` in place of `rvs`."""
    return _is(forecast, "scipy.stats._probability_distribution", "_ProbabilityDistribution")


def _is_univariate(forecast: Any) -> bool:
    return (
        _is_frozen(forecast)
        or _is_random_variable(forecast)
        or any(_is(forecast, "scipy.stats", name) for name in ("rv_continuous", "rv_discrete"))
    )


def _sampler(forecast: Any) -> Any:
    if _is_random_variable(forecast):
        return lambda n, rng: forecast.sample(n, rng=rng)
    return forecast if hasattr(forecast, "rvs") else None


def _parameters(forecast: Any) -> dict[str, Any]:
    """The parameters of a univariate SciPy distribution, by name."""
    if _is(forecast, "scipy.stats", "Normal"):
        return {"loc": forecast.mu, "scale": forecast.sigma}
    if not _is_frozen(forecast):
        return {}
    names = [*(forecast.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    return {"loc": 0, "scale": 1, **dict(zip(names, forecast.args, strict=False)), **forecast.kwds}


def _exact_score(forecast: Any) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
    """The function that scores `forecast` exactly, if any, and its arguments after `obs`."""
    if _is(forecast, "scipy.stats._multivariate", "multivariate_normal_frozen"):
        return es_normal, (forecast.mean, forecast.cov_object)
    if _is(forecast, "scipy.stats._multivariate", "multivariate_t_frozen"):
        return es_t, (forecast.loc, forecast.shape, forecast.df)
    if _is(forecast, "scipy.stats", "gaussian_kde"):
        return es_mixnorm, (forecast.dataset.T, forecast.covariance, forecast.weights)
    if _is(forecast, "sklearn.mixture._base", "BaseMixture"):
        if not hasattr(forecast, "covariances_"):
            raise ValueError("the GaussianMixture is not fitted")
        form = {"diag": Diagonal, "spherical": Spherical}.get(forecast.covariance_type, np.asarray)
        return es_mixnorm, (forecast.means_, form(forecast.covariances_), forecast.weights_)

    family = forecast.dist if _is_frozen(forecast) else None
    student = _is(family, "scipy.stats._continuous_distns", "t_gen")
    normal = _is(family, "scipy.stats._continuous_distns", "norm_gen")
    if not (student or normal or _is(forecast, "scipy.stats", "Normal")):
        return None
    given = {name: as_real(value, name) for name, value in _parameters(forecast).items()}
    if (given["scale"] < 0).any():
        raise ValueError("the forecast's scale must not be negative")
    arguments = (given["loc"][..., None], Factor(given["scale"][..., None, None]))
    return (es_t, (*arguments, given["df"])) if student else (es_normal, arguments)


def _check_features(obs: object, scale: object, fitted: list[str]) -> None:
    name, labels = check_labels([("obs", obs, "d"), ("scale", scale, "d")]).get("d", ("", fitted))
    if list(labels) != fitted:
        raise ValueError(
            f"the labels of {name} {list(labels)} differ from those that the forecast was fitted "
            f"on {fitted}; select them first, with {name}[forecast.feature_names_in_]"
        )
