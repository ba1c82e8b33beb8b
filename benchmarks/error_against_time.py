"""Plot the error of the Gaussian energy score against its cost, exact and simulated.

Run ``python -m benchmarks.error_against_time`` from the root of the repository.
"""

import timeit
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

import energyscore as es

from . import baselines, data

TARGET = Path(__file__).parents[1] / "docs" / "images" / "error-against-time.png"
DIMENSIONS = (3, 24)
EXACT_CASES, SIMULATED_CASES = 2_000, 32


def all_pairs(obs, mean, cov, draws):
    noise = np.random.default_rng(7).standard_normal((len(obs), draws, obs.shape[-1]))
    members = mean[:, None] + noise @ np.linalg.cholesky(cov).mT
    return es.es_ensemble(obs, members, estimator="fair", workers=1)


def linear(obs, mean, cov, draws):
    return es.es_normal(obs, mean, cov, method="draws", draws=draws, rng=7, workers=1)


def point(score, case, truth, cases):
    """Seconds a case, and the root-mean-square relative error."""
    call = partial(score, *(array[:cases] for array in case))
    error = call()[: len(truth)] / truth - 1
    return min(timeit.repeat(call, number=1, repeat=2)) / cases, np.sqrt(np.mean(error**2))


def draw_panel(ax, d):
    case = data.gaussian(EXACT_CASES, d)
    truth = baselines.es_normal(*(array[:SIMULATED_CASES] for array in case), baselines.fine_rule())
    for label, score, counts, color in [
        ("simulated, all pairs of draws", all_pairs, (10, 100, 1_000, 3_000), "tab:orange"),
        ('simulated, method="draws"', linear, (100, 1_000, 10_000, 100_000), "tab:red"),
    ]:
        points = [point(partial(score, draws=n), case, truth, SIMULATED_CASES) for n in counts]
        ax.loglog(*zip(*points, strict=True), "o-", color=color, label=label)
        end, shift = (0, (0, 8)) if score is all_pairs else (-1, (-22, -15))
        text = f"{counts[end]:,} draws"
        ax.annotate(text, points[end], shift, textcoords="offset points", ha="center", color=color)
    exact = point(partial(es.es_normal, workers=1), case, truth, EXACT_CASES)
    ax.loglog(*exact, "*", color="tab:blue", markersize=14, label="exact")
    ax.set(title=f"d = {d}", xlabel="seconds a score, one core", ylim=(1e-17, 1e2))
    ax.margins(x=0.1)
    ax.grid(alpha=0.3)


def main():
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplots(1, len(DIMENSIONS), sharey=True)
    with threadpool_limits(1):
        for ax, d in zip(axes, DIMENSIONS, strict=True):
            draw_panel(ax, d)
    axes[0].set_ylabel("relative error (root mean square)")
    axes[0].legend(loc="center right")
    TARGET.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(TARGET, dpi=130)
    print(f"Saved {TARGET}")


if __name__ == "__main__":
    main()
