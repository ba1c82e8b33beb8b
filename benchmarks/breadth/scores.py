"""Every score on every shape and layout of input."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import energyscore as es

from .. import baselines, data, peers
from ..harness import Race, Row, Table, side

CASES, BASELINE_CASES = 4_000, 10_000
DF = 5.0


class Score(NamedTuple):
    ours: Callable
    make: Callable  # (cases, d) -> arguments; members and components grow with d
    numpy: Callable | None = None  # the baseline, or None for the peers' functions
    variable_axes: tuple[int, ...] = ()  # of each argument, for scores that take `scale`


def structured(form):
    return lambda obs, mean, *parts: es.es_normal(obs, mean, form(*parts))


def moment_inputs(n, d):
    return data.gaussian(n, d)[1:]


def two_gaussians(n, d):
    return *moment_inputs(n, d), data.normal(4, n, d), data.wishart(n, d, seed=5)


def mixture(n, d):
    return data.mixture(n, d, (d + 1) // 2)


def ensemble(n, d):
    return data.ensemble(n, 2 * d + 5, d)


SCORES = {
    "es_normal": Score(es.es_normal, data.gaussian, baselines.es_normal, (1, 1, 2)),
    "es_normal, Spherical": Score(
        structured(es.Spherical),
        lambda n, d: (*data.diagonal(n, d)[:2], data.positive(2, n)),
        baselines.es_spherical,
    ),
    "es_normal, Diagonal": Score(structured(es.Diagonal), data.diagonal, baselines.es_diagonal),
    "es_normal, Factor": Score(
        structured(es.Factor), partial(data.low_rank, rank=2), baselines.es_factor
    ),
    "norm_moment": Score(es.norm_moment, moment_inputs, baselines.norm_moment),
    "es_mixnorm": Score(es.es_mixnorm, mixture, baselines.es_mixnorm, (1, 1, 2, 0)),
    "es_t": Score(
        partial(es.es_t, df=DF), data.gaussian, partial(baselines.es_t, df=DF), (1, 1, 2)
    ),
    "energy_distance_normal": Score(
        es.energy_distance_normal, two_gaussians, baselines.energy_distance
    ),
    "es_normal_grad": Score(es.es_normal_grad, data.gaussian, baselines.es_normal_grad),
    "norm_moment_grad": Score(es.norm_moment_grad, moment_inputs, baselines.gaussian_gradient),
    "vs_normal": Score(es.vs_normal, data.gaussian, baselines.vs_normal),
    "vs_mixnorm": Score(es.vs_mixnorm, mixture, baselines.vs_mixnorm),
    "crps_normal": Score(es.crps_normal, lambda n, d: data.univariate(n)),
    "crps_mixnorm": Score(es.crps_mixnorm, data.univariate_mixture),
    "crps_ensemble": Score(es.crps_ensemble, lambda n, d: data.ensemble(n, 2 * d + 5)),
    "es_ensemble": Score(es.es_ensemble, ensemble, None, (1, 1)),
    "vs_ensemble": Score(es.vs_ensemble, ensemble),
    "es_ensemble_grad": Score(
        lambda *case: es.es_ensemble_grad(*case)[:3], ensemble, baselines.es_ensemble_grad
    ),
}


def rivals(name):
    numpy = SCORES[name].numpy
    return {"NumPy": numpy} if numpy else peers.offering(name)


def one_case(*case):
    return [array[0] for array in case]


def strided(*case):
    return [np.repeat(array, 2, axis=-1)[..., ::2] for array in case]


def missing_cases(first, *rest):
    return [(first.T + data.with_nans(np.zeros(len(first)))).T.copy(), *rest]


def plain(n, name, d=3, layout=lambda *case: case):
    case = layout(*SCORES[name].make(n, d))
    first = BASELINE_CASES if n > BASELINE_CASES else None
    return Race(
        partial(SCORES[name].ours, *case),
        {label: side(rival, *case, first=first) for label, rival in rivals(name).items()},
        rtol=1e-3 if layout is data.as_float32 else 1e-6,
    )


def rescaled(score, variable_axes, factor, *case):
    """Multiply each variable by its `factor`, of shape (cases, d), then score."""

    def multiply(array, axes):
        each_entry = factor if axes == 1 else factor[:, :, None] * factor[:, None]
        return array * np.expand_dims(each_entry, tuple(range(1, array.ndim - axes)))

    pairs = zip(case, variable_axes, strict=True)
    return score(*(multiply(array, axes) if axes else array for array, axes in pairs))


def with_scale(n, name):
    score = SCORES[name]
    case, scale = score.make(n, 3), data.positive(6, n, 3)

    def by_hand(rival):
        return rescaled(rival, score.variable_axes, 1 / scale, *case)

    sides = {label: side(by_hand, rival) for label, rival in rivals(name).items()}
    return Race(partial(score.ours, *case, scale=scale), sides, rtol=1e-6)


def marginalized(n, name):
    score = SCORES[name]
    obs, *forecast = score.make(n, 3)
    obs = data.with_nans(obs, 0.15)

    def by_hand(rival):
        seen = ~np.isnan(obs)
        return rescaled(rival, score.variable_axes, seen, np.where(seen, obs, 0), *forecast)

    sides = {label: side(by_hand, rival) for label, rival in rivals(name).items()}
    return Race(partial(score.ours, obs, *forecast, marginalize=True), sides, rtol=1e-6)


def table(title, note, build, cases=CASES, names=SCORES):
    rows = [Row(name, partial(build, name=name), cases, faster=2) for name in names]
    return Table(title, note, rows, needs=peers.NEEDS)


SCALABLE = [name for name, score in SCORES.items() if score.variable_axes]

TABLES = [
    table(
        "One case",
        "In this section d = 3, with 11 members, 2 components (3 for `crps_mixnorm`) and rank 2. "
        "NumPy is the same formula with no input checks or error control.",
        partial(plain, layout=one_case),
        cases=1,
    ),
    table(
        "A million cases",
        f"The baseline scores the first {BASELINE_CASES:,}, which keeps its data in the cache.",
        plain,
        cases=10**6,
    ),
    table(
        "Odd sizes",
        "d = 13, with 31 members and 7 components (13 for `crps_mixnorm`).",
        partial(plain, d=13),
        cases=251,
    ),
    table(
        "float32",
        "We work in float64; a baseline may stay in float32.",
        partial(plain, layout=data.as_float32),
    ),
    table("Strided", "Every other entry along the last axis.", partial(plain, layout=strided)),
    table("With NaNs", "One case in twenty is missing.", partial(plain, layout=missing_cases)),
    table("With scale", "The baseline first divides its inputs.", with_scale, names=SCALABLE),
    table(
        "With marginalize",
        "A tenth of the coordinates are missing. The baseline first sets them to zero.",
        marginalized,
        names=SCALABLE,
    ),
]
