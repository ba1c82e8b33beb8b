"""Measurements as Markdown."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import scipy.linalg  # noqa: F401 (loads SciPy's BLAS, for threadpoolctl to list and limit)
from threadpoolctl import threadpool_info

import energyscore as es

from .harness import installed

PACKAGES = [
    "numpy",
    "scipy",
    "numba",
    "scoringrules",
    "properscoring",
    "pandas",
    "xarray",
    "torch",
    "jax",
]
TIMES = "\N{MULTIPLICATION SIGN}"
MEMORY_SLACK = 64_000  # bytes of Python objects by which two equal peaks may differ
TABLE_HEAD = (
    "| Work | Cases | Ours | Baseline | Its time | Ratio | Target | Memory | Others |\n"
    "|---|--:|--:|---|--:|--:|---|--:|---|"
)


def cpu_name():
    info = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"^(.+?)\s*: (.+)$", info.read_text(), re.M)) if info.exists() else {}
    name = fields.get("model name") or platform.processor() or platform.machine()
    return f"{name} (family {fields['cpu family']})" if "cpu family" in fields else name


def header(quick):
    blas = {
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture', 'unknown')} kernel)"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    if forced := os.environ.get("OPENBLAS_CORETYPE"):  # an older kernel would slow the baselines
        blas.add(f"**forced by OPENBLAS_CORETYPE={forced}**")
    packages = ", ".join(f"{name} {version(name)}" for name in PACKAGES if installed(name))
    return (
        "# Benchmarks\n\n"
        f"- CPU: {cpu_name()}; instruction set: {es.instruction_set()}\n"
        f"- BLAS: {', '.join(sorted(blas, reverse=True)) or 'unknown'}\n"
        f"- energyscore {es.__version__}, Python {platform.python_version()}, {packages}\n\n"
        "One core unless stated. Times are per case, the best of interleaved repeats, taken after "
        "the results were checked. The baseline is the fastest rival; Others gives the time of the "
        "rest as a multiple of ours. Memory is our peak beyond inputs and result, by tracemalloc."
        + ("\n\n**Smoke run: the batches are too small to judge a target.**" if quick else "")
    )


def figure(value):
    """Three significant digits, with no exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def quantity(value, units):
    unit, size = next((item for item in units.items() if value >= item[1]), [*units.items()][-1])
    return f"{figure(value / size)} {unit}"


def duration(seconds):
    return quantity(seconds, {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9})


def storage(size):
    return quantity(size, {"MB": 1e6, "kB": 1e3})


def targets(row, found, speedup):
    """Yield each of the row's targets in words, and whether it was met."""
    if row.faster:
        yield f"≥ {row.faster:g}{TIMES}", speedup >= row.faster
    if row.costs:
        yield f"≤ {row.costs:g}{TIMES} the time", 1 / speedup <= row.costs
    if row.seconds:
        yield f"< {duration(row.seconds)}", found.ours < row.seconds
    if row.memory:
        yield f"< {storage(row.memory)}", found.memory < row.memory
    if found.smaller_memory is not None:
        flat = found.memory <= found.smaller_memory + MEMORY_SLACK
        yield f"no growth from {storage(found.smaller_memory)}", flat


def table_row(row, found):
    """Return the Markdown line and the verdict: "met", "missed", or None without a target."""
    baseline = min(found.rivals, key=found.rivals.get)
    speedup = found.rivals[baseline] / found.ours
    goals = dict(targets(row, found, speedup))
    others = found.rivals | found.beside
    del others[baseline]
    cells = (
        row.name,
        f"{found.cases:,}",
        duration(found.ours),
        baseline,
        duration(found.rivals[baseline]),
        f"{figure(1 / speedup)}{TIMES} the time" if row.costs else f"{figure(speedup)}{TIMES}",
        ", ".join(goal if met else f"**missed** {goal}" for goal, met in goals.items()),
        "" if found.memory is None else storage(found.memory),
        ", ".join(f"{name} {figure(time / found.ours)}{TIMES}" for name, time in others.items()),
    )
    verdict = ("met" if all(goals.values()) else "missed") if goals else None
    return f"| {' | '.join(cells)} |", verdict
