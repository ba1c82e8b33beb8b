"""The Diebold-Mariano comparison of two series of scores."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._inputs.arrays import Array, Floats
from .._inputs.options import as_count
from .._inputs.probabilities import as_level
from .pairing import paired_differences

# Lazarus, Lewis, Stock and Watson's rule takes 0.4 n^(2/3) cosines.
COSINES_FACTOR = 0.4
# The grid of fitted spectra: AR(1) coefficients, and white noise's share of the spectrum at zero.
PERSISTENCE_STEPS = 24
NOISE_SHARES = np.array([0, 0.003, 0.01, 0.03, 0.06, 0.1, 0.2, 0.35, 0.5])
# Under noise, a drift that lasts more than this share of the series is a trend. Fitting it would
# put a peak of any height at frequency zero, where there are no data to contradict it.
LONGEST_DRIFT = 0.1
# The fit pools frequencies into bands a few percent wide, so its cost does not grow with n.
FREQUENCY_BANDS = 128


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes
    ----------
    difference : float
        Mean of a - b. Negative favours a.
    standard_error : float
        Of `difference`, allowing for serial dependence.
    statistic, pvalue : float
        The two-sided test that the expected scores are equal.
    interval : (float, float)
        Confidence interval for the expected difference, at `level`.
    level : float
    df : int
        Degrees of freedom of the Student-t reference; 0 if the series is too short to test.
    n : int
        Pairs used.
    dropped : int
        Pairs left out because they hold a NaN.
    unmatched : int
        Dates left out because only one series has them.
    """

    difference: float
    standard_error: float
    statistic: float
    pvalue: float
    interval: tuple[float, float]
    level: float
    df: int
    n: int
    dropped: int
    unmatched: int

    def __str__(self) -> str:
        low, high = self.interval
        counts = f"n = {self.n}"
        if self.dropped or self.unmatched:
            counts += f" ({self.dropped} with a NaN and {self.unmatched} unmatched left out)"
        return (
            f"{self.difference:.4g}, {100 * self.level:g}% interval [{low:.4g}, {high:.4g}], "
            f"p = {self.pvalue:.2g}, {counts}"
        )


def compare(
    scores_a: ArrayLike, scores_b: ArrayLike, *, horizon: int = 1, level: float = 0.95
) -> Comparison:
    """Test whether two forecasts have the same expected score (Diebold-Mariano).

        statistic = mean(a - b) / √(Ω / n),   Ω = mean of c_j² / g_j over j = 1, …, B

    The c_j are the orthonormal cosine coefficients of a - b, and g_j is a fitted spectrum at their
    frequencies, relative to that at zero. B is 0.4 n^(2/3), and at most n / (2 horizon). The
    reference is Student's t with B degrees of freedom, which accounts for the noise in Ω.

    Parameters
    ----------
    scores_a, scores_b : array_like, shape (n,)
        Scores in time order. Two pandas or xarray series are aligned on their common labels, and
        sorted if those are dates or numbers. Pairs that hold a NaN are dropped.
    horizon : int
        How many steps of the series each forecast looks ahead. Serial dependence is allowed for at
        every horizon, 1 included.
    level : float
        Confidence level of the interval.

    Returns
    -------
    Comparison
        Identical scores give p = 1. So does a series no longer than `horizon`, which says nothing
        of its own variance: its interval is the whole line.
    """
    from scipy.special import stdtr, stdtrit

    horizon, level = as_count(horizon, "horizon"), as_level(level)
    pairs = paired_differences(scores_a, scores_b)
    n, difference = len(pairs.differences), float(pairs.differences.mean())

    if n <= horizon:
        error, df, statistic, pvalue, margin = math.inf, 0, 0.0, 1.0, math.inf
    else:
        error, df = _standard_error(pairs.differences, horizon)
        certain = math.copysign(math.inf, difference) if difference else 0.0
        statistic = difference / error if error else certain
        pvalue = 2 * float(stdtr(df, -abs(statistic)))
        margin = -error * float(stdtrit(df, (1 - level) / 2))
    interval = (difference - margin, difference + margin)
    return Comparison(
        difference, error, statistic, pvalue, interval, level, df, n, pairs.dropped, pairs.unmatched
    )


def _standard_error(series: Floats, horizon: int) -> tuple[float, int]:
    """Return the standard error of the mean of a stationary series, and its degrees of freedom."""
    from scipy.fft import dct

    n = len(series)
    cosines = max(1, min(int(COSINES_FACTOR * n ** (2 / 3)), n // (2 * horizon)))
    spread = float(np.ptp(series))
    if spread == 0:
        return 0.0, cosines
    power = dct((series - series[0]) / spread, norm="ortho")[1:] ** 2
    # A symmetric series such as (1, 0, 1) is invisible to the first cosines, yet is not constant.
    first_visible = int(np.argmax(power > np.finfo(float).eps * power.max()))
    cosines = max(cosines, first_visible + 1)
    # Persistence makes the spectrum fall away from zero, which would bias a plain mean downwards.
    decay = _spectrum(np.arange(1, cosines + 1) / n, *_fit_spectrum(power))
    return spread * math.sqrt(np.mean(power[:cosines] / decay) / n), cosines


def _spectrum(frequency: Array, rho: Any, noise: Any) -> Floats:
    """Return the spectrum of AR(1) plus white noise, as 1 at zero; frequency 1 is Nyquist's."""
    falloff = 4 * rho * (np.sin(np.pi / 2 * frequency) / (1 - rho)) ** 2
    return np.asarray(noise + (1 - noise) / (1 + falloff))


def _fit_spectrum(power: Floats) -> tuple[float, float]:
    """Return the `rho` and `noise` of `_spectrum` that best fit, by Whittle's likelihood and AIC.

    Score differences are often a slow drift under much noise, which an AR(1) alone would miss.
    """
    n = len(power) + 1
    edges = np.unique(np.geomspace(1, n, FREQUENCY_BANDS).round().astype(np.intp))
    widths = np.diff(edges)
    band_power = np.add.reduceat(power, edges[:-1] - 1)
    centres = (edges[:-1] + (widths - 1) / 2) / n

    longest = np.where(NOISE_SHARES > 0, max(1, LONGEST_DRIFT * n), n)
    rho = 1 - longest[:, None] ** -np.linspace(0, 1, PERSISTENCE_STEPS)
    spectra = _spectrum(centres, rho[..., None], NOISE_SHARES[:, None, None])
    aic = (n - 1) * np.log((band_power / spectra).sum(axis=-1)) + np.log(spectra) @ widths
    aic[NOISE_SHARES > 0] += 2
    # Ties, which are all there is at n = 2, go to the simplest model whatever the rounding.
    best_noise, best_rho = np.unravel_index(np.argmin(aic.round(6)), aic.shape)
    return rho[best_noise, best_rho], NOISE_SHARES[best_noise]
