"""What a benchmark row is, and how it is checked, timed and weighed."""

import gc
import importlib.util
import math
import time
import timeit
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

SAMPLE_SECONDS = 0.005  # shorter calls are looped, to swamp the clock's own cost
ROW_SECONDS = 0.8  # a row's repeats stop here, once there are MIN_ROUNDS of them
MIN_ROUNDS, MAX_ROUNDS = 3, 15
QUICK_DIVISOR = 100


@dataclass
class Side:
    """A call to time against ours."""

    call: Callable
    cases: int | None = None  # a slow side scores only the first cases, and is charged per case
    same: bool = True  # False for a yardstick, which computes something else
    once: bool = False  # too slow to repeat, and in no need of warming up
    rtol: float = 0.0  # where it is less accurate than the race asks


@dataclass
class Race:
    """Our call and its rivals, on data that is already built."""

    ours: Callable
    rivals: dict[str, Side]  # the fastest is the baseline
    beside: dict[str, Side] = field(default_factory=dict)  # reported, with no target
    truth: Callable | None = None  # right answers for the first cases, where no side gives them
    rtol: float = 1e-9
    smaller: Callable | None = None  # ours on a part of the batch: memory must not exceed it
    self_timed: bool = False  # the calls return their own seconds


@dataclass
class Row:
    """``build(cases)`` makes the race, so that a row that is filtered out costs nothing."""

    name: str
    build: Callable[[int], Race]
    cases: int
    faster: float | None = None  # targets: at least this many times faster than the baseline,
    costs: float | None = None  # at most this many times its time,
    seconds: float | None = None  # at most this long a case,
    memory: float | None = None  # at most this many bytes
    slow: bool = False  # left out of a smoke run


@dataclass
class Table:
    title: str
    note: str
    rows: list[Row]
    needs: tuple[str, ...] = ()


@dataclass
class Measurement:
    """Times are seconds a case."""

    cases: int
    ours: float
    rivals: dict[str, float]
    beside: dict[str, float]
    memory: int | None
    smaller_memory: int | None


def installed(package):
    return importlib.util.find_spec(package) is not None


def side(function, *arrays, first=None, **options):
    """Bind `function` to `arrays`, or to their `first` cases."""
    if first is not None:
        arrays = [array[:first] for array in arrays]
        options["cases"] = len(arrays[0])
    return Side(lambda: function(*arrays), **options)


def check_agreement(ours, theirs, rtol, name):
    """Compare results, or tuples of them, on the cases that `theirs` covers."""
    if isinstance(theirs, tuple):
        for our_part, their_part in zip(ours, theirs, strict=True):
            check_agreement(our_part, their_part, rtol, name)
        return
    ours, theirs = np.atleast_1d(ours), np.atleast_1d(theirs)
    size = np.nanmean(np.abs(theirs))
    if not np.isfinite(size):
        raise AssertionError(f"{name} gave nothing finite to compare")
    np.testing.assert_allclose(ours[: len(theirs)], theirs, rtol, rtol * size, err_msg=name)


def peak_memory(call):
    """Bytes at the peak of `call`, beyond its inputs and its result."""
    gc.collect()
    tracemalloc.start()
    try:
        _result = call()
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return peak - kept


def timed(call):
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def warm_and_check(race, sides):
    """Call each side once, compare the results with ours, and return the seconds each took."""
    ours, our_seconds = timed(race.ours)
    if race.truth:
        check_agreement(ours, race.truth(), race.rtol, "truth")
    elif not race.self_timed and not any(other.same for other in sides.values()):
        raise AssertionError("nothing checks this row's result")
    seconds = {"ours": our_seconds}
    for name, other in sides.items():
        theirs, seconds[name] = timed(other.call)
        if other.same:
            check_agreement(ours, theirs, max(race.rtol, other.rtol), name)
    return seconds


def best_times(sides, first_seconds, self_timed, quick):
    """Best seconds a call. Repeats are interleaved, so that a busy spell slows all sides alike."""
    best, start = dict(first_seconds), time.perf_counter()
    for finished in range(1 if quick else MAX_ROUNDS):
        if finished >= MIN_ROUNDS and time.perf_counter() - start > ROW_SECONDS:
            break
        for name, other in sides.items():
            if self_timed:
                best[name] = min(best[name], other.call())
            elif not other.once:
                loops = math.ceil(SAMPLE_SECONDS / best[name])
                best[name] = min(best[name], timeit.timeit(other.call, number=loops) / loops)
    return best


def measure(row, quick):
    cases = math.ceil(row.cases / QUICK_DIVISOR) if quick else row.cases
    cases = max(cases, min(row.cases, 4))
    race = row.build(cases)
    others = race.rivals | race.beside
    sides = {"ours": Side(race.ours)} | others
    best = best_times(sides, warm_and_check(race, others), race.self_timed, quick)
    per_case = {name: best[name] / (other.cases or cases) for name, other in sides.items()}
    return Measurement(
        cases=cases,
        ours=per_case["ours"],
        rivals={name: per_case[name] for name in race.rivals},
        beside={name: per_case[name] for name in race.beside},
        memory=None if race.self_timed else peak_memory(race.ours),
        smaller_memory=race.smaller and peak_memory(race.smaller),
    )
