"""Score rolling forecasts of US growth, with and without their correlations.

The data are statsmodels' ``macrodata``: public domain, from the Federal Reserve Bank of St. Louis
(FRED), compiled by Skipper Seabold.
"""

import numpy as np
from statsmodels.datasets import macrodata
from statsmodels.tsa.api import VAR

import energyscore as es

VARIABLES = {"realgdp": "GDP", "realcons": "consumption", "realinv": "investment"}
WINDOW = 80  # quarters behind each forecast


def rolling_forecasts(lags=2):
    """Return the year, outcome, mean and covariance of each one-quarter-ahead VAR forecast."""
    data = macrodata.load_pandas().data
    growth = 100 * np.diff(np.log(data[list(VARIABLES)].to_numpy()), axis=0)
    years = (data.year + (data.quarter - 1) / 4).to_numpy()[1:]
    means, covs = [], []
    for end in range(WINDOW, len(growth)):
        fit = VAR(growth[end - WINDOW : end]).fit(lags)
        means.append(fit.forecast(growth[end - lags : end], steps=1)[0])
        covs.append(fit.sigma_u)
    return years[WINDOW:], growth[WINDOW:], np.array(means), np.array(covs)


def main():
    _, obs, mean, cov = rolling_forecasts()
    var = np.diagonal(cov, axis1=1, axis2=2)
    # Investment is the most volatile by far. Units known at the first forecast even that out.
    scale = np.sqrt(var[0])

    full = es.es_normal(obs, mean, cov, scale=scale)
    diagonal = es.es_normal(obs, mean, es.Diagonal(var), scale=scale)

    print(f"Mean energy score of {len(obs)} quarterly forecasts (lower is better)")
    print(f"  full covariance      {full.mean():.6f}")
    print(f"  diagonal covariance  {diagonal.mean():.6f}")
    print(f"Full minus diagonal: {es.compare(full, diagonal)}")


if __name__ == "__main__":
    main()
