"""Estimates that are linear in the number of draws."""

from functools import partial

import numpy as np

import energyscore as es

from .. import baselines, data
from ..harness import Race, Row, Table, side

DRAWS, DIM = 10_000, 10
NOISE = 4 / np.sqrt(DRAWS)  # several standard errors, relative to the score


def sampled(n):
    case = data.ensemble(n, DRAWS, DIM)
    ours = partial(es.es_ensemble, *case, estimator="sampled", pairs=DRAWS, rng=0)
    return Race(ours, {"NumPy": side(baselines.each(baselines.es_ring), *case)}, rtol=NOISE)


def from_sampler(_):
    def sampler(n, rng):
        return rng.standard_normal((n, DIM))

    obs, rng = data.normal(0, DIM), np.random.default_rng(0)
    numpy = side(lambda: baselines.es_ring(obs, sampler(DRAWS, rng)))
    return Race(
        lambda: es.es_draws(obs, sampler, draws=DRAWS, rng=rng).value, {"NumPy": numpy}, rtol=NOISE
    )


def from_gaussian(n):
    case, rng = data.gaussian(n, DIM), np.random.default_rng(0)

    def numpy(obs, mean, cov):
        noise = rng.standard_normal((DRAWS, DIM)) @ np.linalg.cholesky(cov).T
        return baselines.es_ring(obs - mean, noise)

    ours = partial(es.es_normal, *case, method="draws", draws=DRAWS, rng=rng)
    return Race(ours, {"NumPy": side(baselines.each(numpy), *case)}, rtol=NOISE)


TABLES = [
    Table(
        "Simulation",
        f"{DRAWS:,} draws, d = {DIM}; drawing them is timed where the function does it. NumPy "
        "pairs each draw with the next, and gives no standard error.",
        [
            Row('es_ensemble, estimator="sampled"', sampled, 16, faster=2),
            Row("es_draws", from_sampler, 1, faster=2),
            Row('es_normal, method="draws"', from_gaussian, 16, faster=2),
        ],
    )
]
