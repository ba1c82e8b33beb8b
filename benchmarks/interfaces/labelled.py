"""pandas and xarray inputs, against a baseline given the same labelled inputs."""

from functools import partial

import energyscore as es

from .. import baselines, data, peers
from ..harness import Race, Row, Table, side

SIZES = (1, 10_000, 10**6)
BASELINE_CASES = 20_000


def race(ours, labelled, plain, rivals):
    """`ours` and `plain` are the same score: on the labelled inputs, and on their bare values."""
    return Race(
        partial(ours, *labelled),
        {name: side(rival, *labelled, first=BASELINE_CASES) for name, rival in rivals.items()},
        beside={"ours on arrays": side(plain, *(item.to_numpy() for item in labelled))},
    )


def on_values(function):
    return lambda *labelled: function(*(item.to_numpy() for item in labelled))


def pandas_inputs(*arrays):
    import pandas as pd

    dates = pd.date_range("2000", periods=len(arrays[0]), freq="min")
    return [(pd.Series if array.ndim == 1 else pd.DataFrame)(array, dates) for array in arrays]


def pandas_es_normal(n):
    cov = data.wishart(1, 3)[0]
    score, numpy = partial(es.es_normal, cov=cov), partial(baselines.es_shared, cov=cov)
    frames = pandas_inputs(*data.diagonal(n, 3)[:2])
    return race(score, frames, score, {"NumPy, one eigh": on_values(numpy)})


def pandas_crps(n, name, make):
    score = getattr(es, name)
    rivals = {label: on_values(peer) for label, peer in peers.offering(name).items()}
    return race(score, pandas_inputs(*make(n)), score, rivals)


def xarray_score(n, name, make, core_dims):
    import xarray as xr

    import energyscore.xarray

    labelled = [
        xr.DataArray(array, {"case": range(n)}, ["case", *dims])
        for array, dims in zip(make(n), core_dims, strict=True)
    ]
    bare = {"NumPy": baselines.es_normal} if name == "es_normal" else peers.offering(name)
    rivals = {
        label: partial(xr.apply_ufunc, rival, input_core_dims=core_dims)
        for label, rival in bare.items()
    }
    return race(getattr(energyscore.xarray, name), labelled, getattr(es, name), rivals)


PANDAS = {
    "es_normal, d = 3, shared covariance": pandas_es_normal,
    "crps_normal": partial(pandas_crps, name="crps_normal", make=data.univariate),
    "crps_ensemble, M = 11": partial(
        pandas_crps, name="crps_ensemble", make=partial(data.ensemble, members=11)
    ),
}
XARRAY = {
    f"{name}, {size}": partial(xarray_score, name=name, make=make, core_dims=core_dims)
    for name, size, make, core_dims in [
        (
            "es_normal",
            "d = 3",
            partial(data.gaussian, d=3),
            [["variable"], ["variable"], ["variable", "column"]],
        ),
        (
            "es_ensemble",
            "M = 11, d = 3",
            lambda n: data.ensemble(n, 11, 3),
            [["variable"], ["member", "variable"]],
        ),
        ("crps_ensemble", "M = 11", partial(data.ensemble, members=11), [[], ["member"]]),
    ]
}

TABLES = [
    Table(
        package,
        note,
        [Row(name, build, n, faster=2) for name, build in builds.items() for n in SIZES],
        needs=(package, *peers.NEEDS),
    )
    for package, builds, note in [
        ("pandas", PANDAS, "We check the labels; the baseline takes the values and checks none."),
        ("xarray", XARRAY, "`energyscore.xarray` against a baseline under `xarray.apply_ufunc`."),
    ]
]
