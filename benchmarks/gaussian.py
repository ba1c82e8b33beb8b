"""One dense Gaussian a case: the main path."""

import subprocess
import sys
from functools import partial

import numpy as np

import energyscore as es

from . import baselines, data
from .harness import Race, Row, Side, Table, side

es_normal = partial(es.es_normal, workers=1)

# Dimension: cases in the batch, and times faster than NumPy.
HEADLINE = {
    2: (20_000, 15),
    3: (20_000, 20),
    5: (10_000, 20),
    10: (4_000, 20),
    16: (2_000, 20),
    24: (1_000, 20),
    50: (256, 12),
    100: (64, 7),
    300: (8, 3),
    1000: (2, 3),
}
HARD_COVARIANCES = {
    "condition number 1e12": partial(data.with_spectrum, condition=1e12),
    "mixed units": data.mixed_units,
    "half rank": lambda n, d: data.wishart(n, d, d // 2),
    "GP posterior": data.gp_posterior,
}


def truth(obs, mean, cov, power=1.0):
    return lambda: baselines.es_normal(obs[:8], mean[:8], cov[:8], baselines.fine_rule(power))


def dense(n, d):
    case = data.gaussian(n, d)
    return Race(
        partial(es_normal, *case),
        {"NumPy": side(baselines.es_normal, *case)},
        beside={
            "unblocked": side(partial(baselines.es_normal, blocked=False), *case),
            "eigh": side(np.linalg.eigh, case[2], same=False),
        },
    )


def textbook(n, d):
    case = data.gaussian(n, d)
    recipe = side(baselines.each(baselines.recipe), *case, first=1, once=d >= 100)
    return Race(partial(es_normal, *case), {"Recipe": recipe}, rtol=1e-6)


def hard(n, d, covariances):
    case = data.gaussian(n, d, covariances)
    benign = side(es_normal, *data.gaussian(n, d), same=False)
    return Race(partial(es_normal, *case), {"ours, benign": benign}, truth=truth(*case))


def two_threads(n, d):
    case = data.gaussian(n, d)
    one = side(es_normal, *case)
    return Race(partial(es.es_normal, *case, workers=2), {"ours, one thread": one}, rtol=0)


def single_call(_):
    case = [array[0] for array in data.gaussian(1, 3)]
    return Race(partial(es.es_normal, *case), {"NumPy": side(baselines.es_normal, *case)})


def import_seconds(module, after):
    code = f"import time, {after}; t = time.perf_counter(); import {module}; "
    code += "print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def import_time(_):
    numpy = Side(partial(import_seconds, "numpy", "sys"), same=False)
    ours = partial(import_seconds, "energyscore", "numpy")
    return Race(ours, {"import numpy": numpy}, self_timed=True)


def large_batch(n, layout):
    case = layout(*data.gaussian(n, 3))
    part = [array[: n // 4] for array in case]
    numpy = side(baselines.es_normal, *case, first=20_000, rtol=1e-5)
    return Race(partial(es_normal, *case), {"NumPy": numpy}, smaller=partial(es_normal, *part))


def one_forecast(obs, mean, cov):
    return obs, np.broadcast_to(mean[0], mean.shape), np.broadcast_to(cov[0], cov.shape)


LAYOUTS = {
    "float64": lambda *case: case,
    "float32": data.as_float32,
    "broadcast forecast": one_forecast,
    "broadcast float32 forecast": lambda *case: one_forecast(*data.as_float32(*case)),
}

TABLES = [
    Table(
        "Dense covariances",
        "`es_normal`, input checks on, a different Wishart covariance per case. NumPy is batched "
        "`eigh` and one fixed 48-node rule in cache-sized blocks, with no error control; "
        "unblocked is the same on the whole batch at once; `eigh` alone is the floor under any "
        "eigenvalue method.",
        [Row(f"d = {d}", partial(dense, d=d), n, faster) for d, (n, faster) in HEADLINE.items()],
    ),
    Table(
        "Against the textbook recipe",
        "The Recipe is `scipy.integrate.quad` at rtol 1e-8 over a dense Cholesky factorisation.",
        [
            Row(f"d = {d}", partial(textbook, d=d), HEADLINE[d][0], slow=d >= 300)
            for d in (2, 3, 10, 24, 50, 100, 300, 1000)
        ],
    ),
    Table(
        "Ill-conditioned and singular covariances",
        "Against Wishart covariances of the same size. Checked by a fine rule on the eigenvalues.",
        [
            Row(f"{name}, d = {d}", partial(hard, d=d, covariances=make), HEADLINE[d][0], costs=4)
            for name, make in HARD_COVARIANCES.items()
            for d in (2, 3, 10, 50, 300)
        ],
    ),
    Table(
        "Two threads",
        "`workers=2` against `workers=1`. The results must be equal to the bit.",
        [
            Row(f"d = {d}", partial(two_threads, d=d), n, faster=1.8)
            for d, n in {3: 2_000_000, 10: 500_000, 50: 20_000, 300: 256}.items()
        ],
    ),
    Table(
        "Overheads",
        "The import is timed in a new interpreter that has already imported NumPy.",
        [
            Row("single call, d = 3", single_call, 1, seconds=10e-6),
            Row("import energyscore", import_time, 1, seconds=50e-3),
        ],
    ),
    Table(
        "Memory at a million cases",
        "d = 3. The peak must be no more than on a quarter of the batch.",
        [Row(name, partial(large_batch, layout=layout), 10**6) for name, layout in LAYOUTS.items()],
    ),
]
