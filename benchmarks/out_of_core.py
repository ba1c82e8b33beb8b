"""Score an ensemble archive that is larger than the memory of the Dask workers that read it.

    python benchmarks/out_of_core.py [--gigabytes 4] [--limit 0.5] [--folder PATH]

The archive is written to a temporary folder, one file a day, and removed afterwards.
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import xarray as xr
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_info

import energyscore as es
import energyscore.xarray as esx

WORKERS = 2
SITES, MEMBERS, VARIABLES = 4000, 50, 24
SHAPES = {"obs": (SITES, VARIABLES), "fct": (SITES, MEMBERS, VARIABLES)}
DAY_BYTES = 4 * SITES * (MEMBERS + 1) * VARIABLES


def write_archive(folder, days):
    rng = np.random.default_rng(0)
    for day in range(days):
        for name, shape in SHAPES.items():
            np.save(folder / f"{name}{day}.npy", rng.standard_normal(shape, np.float32))


def open_archive(folder, days, name, dims):
    files = [dask.delayed(np.load)(folder / f"{name}{day}.npy") for day in range(days)]
    data = da.stack([da.from_delayed(file, SHAPES[name], np.float32) for file in files])
    return xr.DataArray(data, {"day": np.arange(days)}, ["day", "site", *dims])


def worker_usage():
    """Peak memory in bytes, CPU seconds, and the most threads that BLAS or OpenMP may start."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    threads = max((pool["num_threads"] for pool in threadpool_info()), default=1)
    return peak, usage.ru_utime + usage.ru_stime, threads


def score_archive(folder, days, limit):
    obs = open_archive(folder, days, "obs", ["variable"])
    fct = open_archive(folder, days, "fct", ["member", "variable"])
    with (
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            memory_limit=limit,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        before, start = client.run(worker_usage), time.perf_counter()
        scores = esx.es_ensemble(obs, fct, estimator="fair").compute()
        seconds, after = time.perf_counter() - start, client.run(worker_usage)
    if before.keys() != after.keys():
        raise SystemExit("a worker was restarted")
    print(f"{scores.size:,} scores in {seconds:.1f} s")
    for worker, (peak, cpu, threads) in after.items():
        cores = (cpu - before[worker][1]) / seconds
        print(f"worker: peak {peak / 1e9:.2f} GB, {cores:.2f} cores, {threads} BLAS thread(s)")
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=4, help="size of the archive")
    parser.add_argument("--limit", type=float, default=0.5, help="gigabytes for each worker")
    parser.add_argument("--folder", help="where to make the temporary folder")
    options = parser.parse_args()
    days = int(np.ceil(options.gigabytes * 1e9 / DAY_BYTES))
    print(f"archive {days * DAY_BYTES / 1e9:.2f} GB, {WORKERS} workers of {options.limit} GB")

    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        write_archive(folder, days)
        scores = score_archive(folder, days, int(options.limit * 1e9))
        for day in (0, days // 2, days - 1):
            obs, fct = (np.load(folder / f"{name}{day}.npy") for name in SHAPES)
            np.testing.assert_allclose(
                scores[day], es.es_ensemble(obs, fct, estimator="fair"), 1e-14
            )

    # The fair score is unbiased, and the expected score of N(0, I) against itself is E|X - X'| / 2.
    expected = es.norm_moment(np.zeros(VARIABLES), es.Spherical(2)) / 2
    error = scores.std().item() / np.sqrt(scores.size)
    print(f"mean score {scores.mean().item():.5f} +- {error:.5f}, expected {expected:.5f}")


if __name__ == "__main__":
    main()
