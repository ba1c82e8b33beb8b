import numpy as np
import pytest
from scipy import signal, stats

import energyscore as es

RUNS = 2000


def autoregression(rng, rho, shape):
    """Stationary AR(1) series of unit variance along the last axis."""
    shocks = rng.standard_normal(shape)
    shocks[..., 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], shocks)


def overlapping(rng, horizon, shape):
    shocks = rng.standard_normal((shape[0], shape[1] + horizon))
    return signal.lfilter(np.ones(horizon), [1], shocks)[:, horizon:]


def drift_in_noise(rng, rho, shape):
    return autoregression(rng, rho, shape) + rng.standard_normal(shape)


def squared_errors(rng, rho, shape):
    return autoregression(rng, rho, shape) ** 2 - autoregression(rng, rho, shape) ** 2


def rejection_rate(differences, horizon=1):
    zero = np.zeros(differences.shape[1])
    rate = np.mean([es.compare(d, zero, horizon=horizon).pvalue < 0.05 for d in differences])
    print(f"rejected {rate:.1%}")  # for the table in docs/studies.md
    return rate


@pytest.mark.parametrize(
    ("process", "parameter", "n", "horizon"),
    [
        (autoregression, 0.0, 3, 1),
        (autoregression, 0.0, 10, 1),
        (autoregression, 0.0, 200, 1),
        (autoregression, -0.5, 50, 1),
        (autoregression, 0.5, 15, 1),
        (autoregression, 0.5, 100, 1),
        (autoregression, 0.8, 200, 1),
        (autoregression, 0.9, 500, 1),
        (drift_in_noise, 0.9, 500, 1),
        (squared_errors, 0.7, 100, 1),
        (overlapping, 4, 20, 4),
        (overlapping, 4, 100, 4),
        (overlapping, 8, 40, 8),
    ],
)
def test_size_is_near_five_percent(process, parameter, n, horizon):
    differences = process(np.random.default_rng(0), parameter, (RUNS, n))
    assert 0.025 <= rejection_rate(differences, horizon) <= 0.075


@pytest.mark.parametrize(
    ("process", "rho", "n"),
    [(autoregression, 0.8, 15), (autoregression, 0.9, 40), (drift_in_noise, 0.9, 40)],
)
def test_size_stays_bounded_when_the_memory_is_long_for_the_series(process, rho, n):
    assert rejection_rate(process(np.random.default_rng(0), rho, (RUNS, n))) < 0.2


def test_power_is_near_that_of_a_known_variance():
    # A z-test that knew the variance would reject 80% of the time.
    differences = np.random.default_rng(0).normal(2.8 / np.sqrt(400), 1, (RUNS, 400))
    assert rejection_rate(differences) > 0.7


@pytest.mark.parametrize("rho", [0.0, 0.5, 0.9])
def test_standard_error_matches_statsmodels_and_theory(rho):
    sm = pytest.importorskip("statsmodels.api")
    n = 200_000
    series = autoregression(np.random.default_rng(1), rho, n)
    newey_west = sm.OLS(series, np.ones(n)).fit(cov_type="HAC", cov_kwds={"maxlags": 200})
    error = es.compare(series, np.zeros(n)).standard_error
    assert error == pytest.approx(newey_west.bse[0], rel=0.06)
    assert error == pytest.approx(np.sqrt((1 + rho) / (1 - rho) / n), rel=0.06)


def test_without_persistence_the_variance_is_that_of_a_cosine_regression():
    sm = pytest.importorskip("statsmodels.api")
    n = 100
    series = autoregression(np.random.default_rng(2), -0.5, n)
    result = es.compare(series, np.zeros(n))
    cosines = np.cos(np.pi * np.outer(np.arange(n) + 0.5, np.arange(result.df + 1)) / n)
    assert result.standard_error**2 == pytest.approx(sm.OLS(series, cosines).fit().mse_model / n)


def test_fields_agree_with_each_other():
    a, b = np.random.default_rng(3).exponential(size=(2, 60))
    result = es.compare(a, b, level=0.9)
    reference = stats.t(result.df, result.difference, result.standard_error)
    assert result.difference == pytest.approx(a.mean() - b.mean())
    assert result.interval == pytest.approx(reference.interval(0.9))
    assert result.pvalue == pytest.approx(2 * min(reference.cdf(0), reference.sf(0)))
    assert "90% interval" in str(result)


@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_units_and_order_change_only_scale_and_sign(unit):
    a, b = np.random.default_rng(4).exponential(size=(2, 60))
    assert es.compare(unit * b, unit * a).statistic == pytest.approx(-es.compare(a, b).statistic)


def test_identical_scores():
    result = es.compare([1, 5, 2, 4], [1, 5, 2, 4])
    assert (result.difference, result.statistic, result.pvalue) == (0, 0, 1)
    assert result.interval == (0, 0)


def test_constant_difference():
    result = es.compare([1, 5, 2, 4], [2, 6, 3, 5])
    assert (result.statistic, result.pvalue, result.interval) == (-np.inf, 0, (-1, -1))


@pytest.mark.parametrize(("scores", "horizon"), [([3.0], 1), ([2.0, 3.0, 4.0], 4)])
def test_too_short_to_test(scores, horizon):
    result = es.compare(scores, np.ones(len(scores)), horizon=horizon)
    assert (result.difference, result.pvalue, result.interval) == (2, 1, (-np.inf, np.inf))


@pytest.mark.parametrize("scores", [[1.0, 4.0], [1.0, 0.0, 1.0]])
def test_shortest_series_get_the_paired_t_test(scores):
    result = es.compare(scores, np.zeros(len(scores)))
    assert result.pvalue == pytest.approx(stats.ttest_1samp(scores, 0).pvalue)


def test_nan_and_masked_pairs_are_dropped_and_counted():
    a = np.ma.array([1, 9, 2, 9, 7, 3], mask=[0, 1, 0, 0, 0, 0])
    result = es.compare(a, np.array([0, 0, 0, np.nan, 0, 0], dtype=np.float32))
    assert (result.n, result.dropped) == (4, 2)
    assert result.interval == es.compare([1, 2, 7, 3], [0, 0, 0, 0]).interval


@pytest.mark.parametrize("kind", ["dates", "zoned", "periods", "numbers", "xarray"])
def test_labelled_series_are_aligned_and_sorted(kind):
    pd = pytest.importorskip("pandas")
    dates = pd.date_range("2000", periods=50, freq="MS", name="time")
    others = {"zoned": dates.tz_localize("UTC"), "periods": dates.to_period(), "numbers": range(50)}
    x, y = np.random.default_rng(5).exponential(size=(2, 50))
    a = pd.Series(x, others.get(kind, dates)).iloc[:45].sample(frac=1, random_state=0)
    b = pd.Series(y, others.get(kind, dates)).iloc[3:].iloc[::-1]
    if kind == "xarray":
        a, b = map(pytest.importorskip("xarray").DataArray, (a, b))
    result = es.compare(a, b)
    assert (result.n, result.unmatched) == (42, 8)
    assert result.interval == es.compare(x[3:45], y[3:45]).interval


def test_text_labels_keep_their_order():
    pd = pytest.importorskip("pandas")
    x, y = np.random.default_rng(6).exponential(size=(2, 30))
    labels = [f"week {week}" for week in range(30)]
    result = es.compare(pd.Series(x, labels), pd.Series(y, labels).iloc[::-1])
    assert result == es.compare(x, y)


def test_labels_that_cannot_be_aligned():
    pd = pytest.importorskip("pandas")
    with pytest.raises(ValueError, match="repeats"):
        es.compare(pd.Series([1, 2], [0, 0]), pd.Series([1, 2], [0, 1]))
    with pytest.raises(ValueError, match="in common"):
        es.compare(pd.Series([1, 2], [0, 1]), pd.Series([1, 2], [2, 3]))


@pytest.mark.parametrize(
    ("a", "options", "error", "message"),
    [
        ([1, 2, 3], {}, ValueError, "3 scores"),
        ([[1, 2]], {}, ValueError, "shape"),
        ([1, np.inf], {}, ValueError, "infinite"),
        ([np.nan, np.nan], {}, ValueError, "in common"),
        (["1", "2"], {}, TypeError, "scores_a"),
        ([1, 2], {"horizon": 0}, ValueError, "horizon"),
        ([1, 2], {"horizon": 1.5}, TypeError, "horizon"),
        ([1, 2], {"level": 95}, ValueError, "level"),
    ],
)
def test_bad_input(a, options, error, message):
    with pytest.raises(error, match=message):
        es.compare(a, [0, 0], **options)


def test_a_clear_lead_that_slowly_narrows_is_still_found():
    lead = np.linspace(1.5, 0.5, 120) + np.random.default_rng(7).standard_normal((200, 120))
    assert rejection_rate(lead) > 0.95


def test_categorical_dates_are_put_in_order_and_a_panel_is_refused(rng):
    pd = pytest.importorskip("pandas")
    dates, order = pd.date_range("2000", periods=60), rng.permutation(60)
    scores = pd.Series(rng.normal(size=60).cumsum(), dates)
    for index in (pd.CategoricalIndex(dates), pd.CategoricalIndex(dates.astype(str), ordered=True)):
        shuffled = scores.set_axis(index).iloc[order]
        assert es.compare(shuffled, 0 * shuffled) == es.compare(scores, 0 * scores)
    panel = pd.DataFrame(rng.normal(size=(20, 3))).unstack()
    with pytest.raises(ValueError, match="MultiIndex"):
        es.compare(panel, 0 * panel)
