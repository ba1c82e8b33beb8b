"""Memory beyond inputs and outputs stays bounded."""

import sys
import tracemalloc

import numpy as np
import pytest
from calls import CALLS
from support import random_cov, run_python

import energyscore as es

MB = 2**20


def overhead(score, *args, **options):
    """Peak traced bytes during a call, less those of its result."""
    tracemalloc.start()
    try:
        result = score(*args, workers=1, **options)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert np.isfinite(result[0] if isinstance(result, tuple) else result).all()
    return peak - kept


def assert_flat(overhead_of):
    """Past the largest block, 200,000 more cases cost less than two bytes each."""
    assert overhead_of(400_000) - overhead_of(200_000) < 400_000


@pytest.mark.parametrize("layout", ["float32", "shared forecast"])
@pytest.mark.parametrize("name", CALLS)
def test_overhead_does_not_grow_with_the_batch(rng, name, layout):
    block = CALLS[name].arguments(rng, (100,))

    def overhead_of(n):
        args = [np.resize(x.astype(np.float32), (n, *x.shape[1:])) for x in block]
        if layout == "shared forecast":
            args[1:] = [np.broadcast_to(x[0], x.shape) for x in args[1:]]
        return overhead(CALLS[name].function, *args)

    assert_flat(overhead_of)


@pytest.mark.parametrize("name", ["es_normal", "es_ensemble"])
def test_scale_and_marginalize_do_not_copy_the_batch(rng, name):
    obs, *forecast = CALLS[name].arguments(rng, (100,))
    obs[::2, 0] = np.nan
    options = {"scale": [1, 2, 3], "marginalize": True}
    assert_flat(
        lambda n: overhead(CALLS[name], np.resize(obs, (n // 100, 100, 3)), *forecast, **options)
    )


def test_no_temporary_of_all_pairs_of_members(rng):
    fct = rng.normal(size=(5000, 2))
    assert overhead(es.es_ensemble, fct[0], fct) < 4 * MB
    assert overhead(es.es_ensemble_grad, fct[0], fct) < 4 * MB
    assert overhead(es.crps_ensemble, 0, fct[:, 0]) < 4 * MB


def test_no_temporary_of_all_pairs_of_variables(rng):
    fct = rng.normal(size=(300, 300))
    assert overhead(es.vs_ensemble, fct[0], fct) < 8 * MB


def test_no_temporary_of_all_pairs_of_components(rng):
    means, covs = rng.normal(size=(4, 80, 16)), random_cov(rng, 16, (4, 80))
    assert overhead(es.es_mixnorm, np.zeros(16), means, covs) < 16 * MB


def test_a_dense_covariance_takes_a_few_copies_of_itself(rng):
    cov = random_cov(rng, 700)
    assert overhead(es.es_normal, np.zeros(700), np.ones(700), cov) < 6 * cov.nbytes


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(
    ("inputs", "megabytes"),
    [
        (
            "np.ones((10**6, 3), 'f4'), np.zeros(3), np.tile(np.eye(3, dtype='f4'), (10**6, 1, 1))",
            30,
        ),
        ("np.ones(10**5), np.zeros(10**5), es.Factor(rng.normal(size=(10**5, 10)), 1.0)", 200),
    ],
    ids=["a million cases", "a hundred thousand variables"],
)
def test_resident_memory(inputs, megabytes):
    """Unlike tracemalloc, this sees what compiled code allocates."""
    growth = run_python(f"""
        import numpy as np
        import energyscore as es

        def peak():
            with open("/proc/self/status") as status:
                return next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))

        rng = np.random.default_rng(0)
        args = {inputs}
        before = peak()
        assert np.isfinite(es.es_normal(*args, workers=2)).all()
        print(peak() - before)
    """)
    assert int(growth) < megabytes * 1024
