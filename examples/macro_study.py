"""A complete study of the forecasts in macro_forecasts.py. Needs statsmodels and matplotlib."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from macro_forecasts import VARIABLES, rolling_forecasts

import energyscore as es
from energyscore import calibration, plot

MODEL = "VAR(2)"


def verdicts(scores, rival_scores):
    """Who wins each quarter, who wins on average, and who wins the test at 5%, if either."""
    test = es.compare(scores, rival_scores)
    winner = np.sign(test.difference)
    return np.sign(scores - rival_scores), winner, winner * (test.pvalue < 0.05)


def simulated_scores(obs, mean, cov, scale, draws, rng):
    """The usual practice: draw from each forecast, and score the draws without bias."""
    noise = rng.standard_normal((len(obs), draws, obs.shape[-1]))
    members = mean[:, None] + noise @ np.linalg.cholesky(cov).transpose(0, 2, 1)
    return es.es_ensemble(obs, members, estimator="fair", scale=scale)


def flip_rates(obs, forecasts, scale, exact, draws, repeats):
    """For each rival, how often each verdict from draws differs from the exact one."""
    rng = np.random.default_rng(0)
    truth = {name: verdicts(exact[MODEL], exact[name]) for name in forecasts if name != MODEL}
    flips = {name: np.zeros(3) for name in truth}
    for _ in range(repeats):
        scores = {
            name: simulated_scores(obs, *forecast, scale, draws, rng)
            for name, forecast in forecasts.items()
        }
        for name in truth:
            found = verdicts(scores[MODEL], scores[name])
            flips[name] += [np.mean(a != b) for a, b in zip(found, truth[name], strict=True)]
    return {name: count / repeats for name, count in flips.items()}


def save_figure(path, years, obs, forecasts, scores, pit):
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
    full, diagonal = (pd.Series(scores[name], years) for name in (MODEL, "diagonal"))
    plot.cumulative_difference(full, diagonal, names=("full", "diagonal"), ax=left)
    left.set(title="When correlations helped", xlabel="Year")

    plot.pit_histogram(pit[:, 0], ax=middle)
    middle.set_title(f"Calibration of {MODEL} for GDP growth")

    thresholds = np.linspace(-2.5, 3, 200)
    for name in (MODEL, "VAR(1)"):
        brier = calibration.brier_normal(obs, *forecasts[name], thresholds=thresholds)
        plot.threshold_curve(thresholds, brier[:, 0], label=name, ax=right)
    right.set(title="Where the CRPS for GDP comes from", xlabel="Quarterly growth threshold, %")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figure", default="macro_study.png", help="where to save the figure")
    parser.add_argument("--repeats", type=int, default=200, help="simulated studies")
    arguments = parser.parse_args()

    years, obs, mean, cov = rolling_forecasts(lags=2)
    forecasts = {
        MODEL: (mean, cov),
        "diagonal": (mean, cov * np.eye(len(VARIABLES))),
        "VAR(1)": rolling_forecasts(lags=1)[2:],
    }
    rivals = [name for name in forecasts if name != MODEL]
    scale = np.sqrt(np.diag(cov[0]))
    energy = {name: es.es_normal(obs, m, c, scale=scale) for name, (m, c) in forecasts.items()}
    variogram = {
        name: es.vs_normal(obs / scale, m / scale, c / np.outer(scale, scale))
        for name, (m, c) in forecasts.items()
    }

    for title, scores in (("Energy score", energy), ("Variogram score", variogram)):
        print(f"{title}: {MODEL} averages {scores[MODEL].mean():.4f}")
        for name in rivals:
            print(f"  minus {name:<9} {es.compare(scores[MODEL], scores[name])}")

    pit = calibration.pit_normal(obs, mean, cov)
    print(f"\nCoverage of the 90% intervals of {MODEL}")
    for name, share in zip(VARIABLES.values(), calibration.coverage(pit, 0.9), strict=True):
        print(f"  {name:<12} {share:.1%}")

    print(f"\n{es.audit(obs, mean, cov, scale=scale)}")

    print(
        f"\nVerdicts that differ from the exact score's, in {arguments.repeats} simulated studies"
    )
    print(f"  {'rival':<9} {'draws':>6} {'quarter':>8} {'mean':>8} {'test':>8}")
    for draws in (100, 1000):
        rates = flip_rates(obs, forecasts, scale, energy, draws, arguments.repeats)
        for name in rivals:
            print(f"  {name:<9} {draws:>6}", *(f"{rate:>8.1%}" for rate in rates[name]))

    save_figure(arguments.figure, years, obs, forecasts, energy, pit)
    print(f"\nSaved {arguments.figure}")


if __name__ == "__main__":
    main()
