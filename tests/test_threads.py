"""Workers, callers' own threads, fork and Ctrl-C."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from calls import CALLS, for_calls
from support import random_form, run_python

import energyscore as es

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")


def assert_same_bits(score):
    expected = score(1)
    for workers in (2, 3, 7, None):
        np.testing.assert_array_equal(score(workers), expected)


@for_calls()
@pytest.mark.parametrize("shared", [False, True])
def test_same_bits_for_any_workers(rng, call, shared):
    obs, *forecast = call.arguments(rng, (10_007,))
    obs += rng.normal(size=obs.shape)
    forecast = [x[0] for x in forecast] if shared else forecast
    assert_same_bits(lambda workers: call(obs, *forecast, workers=workers))


@pytest.mark.parametrize("form", ["dense", "square factor", "low rank plus diagonal"])
@pytest.mark.parametrize(("d", "n"), [(17, 301), (65, 37), (161, 11), (300, 5)])
def test_same_bits_for_large_covariances(rng, form, d, n):
    obs, (cov, _) = rng.normal(size=(n, d)), random_form(rng, form, d, (n,))
    assert_same_bits(lambda workers: es.es_normal(obs, np.zeros(d), cov, workers=workers))
    obs, (cov, _) = rng.normal(size=(10 * n, d)), random_form(rng, form, d)
    assert_same_bits(lambda workers: es.es_normal(obs, np.zeros(d), cov, workers=workers))


@pytest.mark.parametrize(("n", "members"), [(1, 3000), (37, 1025)])
def test_same_bits_for_large_ensembles(rng, n, members):
    obs, fct = rng.normal(size=(n, 3)), rng.normal(size=(n, members, 3))
    assert_same_bits(lambda workers: es.es_ensemble(obs, fct, workers=workers))
    assert_same_bits(lambda workers: es.crps_ensemble(obs, fct, 1, workers=workers))


def test_same_bits_from_a_seed(rng):
    obs, fct = rng.normal(size=(500, 3)), rng.normal(size=(500, 200, 3))
    assert_same_bits(lambda n: es.es_ensemble(obs, fct, estimator="sampled", rng=1, workers=n))
    assert_same_bits(
        lambda n: es.es_normal(obs, obs[0], np.eye(3), method="draws", draws=500, rng=1, workers=n)
    )


def test_many_callers_at_once(rng):
    jobs = [
        (call, call.arguments(rng, batch), {"power": power} if "power" in call.options else {})
        for power in (1.0, 0.37, 1.61)
        for call in CALLS.values()
        for batch in [(), (3000,)]
    ]

    def run(job):
        call, args, options = job
        return call(*args, workers=2, **options)

    with ThreadPoolExecutor(16) as pool:
        together = list(pool.map(run, jobs))
    for job, scores in zip(jobs, together, strict=True):
        np.testing.assert_array_equal(scores, run(job))


@posix_only
def test_threads_work_after_a_fork():
    run_python("""
        import os, signal
        import numpy as np
        import energyscore as es

        obs = np.random.default_rng(0).normal(size=(100_000, 3))
        cov = np.tile(np.diag([1.0, 2, 3]), (len(obs), 1, 1))

        def scores():
            gaussian = es.es_normal(obs, obs[0], cov, workers=2)
            return gaussian + es.es_ensemble(obs, cov, workers=2)

        expected = scores()
        if os.fork() == 0:
            signal.alarm(30)
            os._exit(0 if np.array_equal(scores(), expected) else 1)
        assert os.wait()[1] == 0
        assert np.array_equal(scores(), expected)
    """)


# Each takes far longer than the test waits.
LONG_CALLS = {
    "many small cases": "es.es_normal(zeros(6000, 1, 8), noise(10_000, 8), covs(10_000, 8), **w)",
    "large cases": "es.es_normal(noise(9999, 150), zeros(150), covs(1, 150), method='dense', **w)",
    "one huge case": "es.es_normal(zeros(5000), noise(5000), huge, **w)",
    "many draws": "es.es_draws(zeros(3), lambda n, rng: noise(n, 3), draws=10**9, **w)",
    "one large ensemble": "es.es_ensemble(zeros(3), noise(400_000, 3), **w)",
    "one large mixture": "es.es_mixnorm(zeros(8), noise(9000, 8), covs(9000, 8), **w)",
    "one large variogram": "es.vs_ensemble(zeros(3000), noise(1000, 3000), p=0.7, **w)",
}


@posix_only
@pytest.mark.parametrize("call", LONG_CALLS.values(), ids=LONG_CALLS)
def test_ctrl_c_stops_a_long_call_within_a_second(call):
    delays = run_python(f"""
        import os, signal, threading, time
        import numpy as np
        import energyscore as es

        signal.signal(signal.SIGINT, signal.default_int_handler)
        noise = lambda *shape: np.random.default_rng(0).random(shape)
        zeros = lambda *shape: np.zeros(shape)
        covs = lambda n, d: noise(n, 1, 1) + np.eye(d)
        huge = covs(1, 5000) if {"huge" in call} else None

        for w in ({{"workers": 1}}, {{"workers": 2}}):
            timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
            due = time.monotonic() + 0.3
            timer.start()
            try:
                {call}
            except KeyboardInterrupt:
                print(time.monotonic() - due)
            while threading.active_count() > 1:
                time.sleep(0.01)
            print(time.monotonic() - due)
        assert es.es_ensemble([0, 0], [[3, 4]]) == 5
    """).split()
    assert len(delays) == 4
    assert max(map(float, delays)) < 1
