"""The JAX losses, against the NumPy scores and finite differences."""

import os
import pickle
import warnings
from functools import partial

import numpy as np
import pytest
from losses import LOSSES, D, K, M, central_differences, for_losses
from support import assert_close, random_normal, run_python

import energyscore as es

jax = pytest.importorskip("jax")
esj = pytest.importorskip("energyscore.jax")
jnp = jax.numpy


@pytest.fixture(autouse=True)
def x64(request):
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", getattr(request, "param", True))
    yield
    jax.config.update("jax_enable_x64", before)


@for_losses
def test_value_and_gradient_under_jit(rng, loss):
    arrays = [loss.arrays(rng, (2, 1))[0], *loss.arrays(rng, (2,))[1:]]
    options, cotangent = {"power": 0.7, "scale": [1, 2, 3]}, rng.normal(size=(2, 2))

    def total(module, *arrays):
        return (cotangent * loss.call(module, *arrays, **options)).sum()

    every = tuple(range(len(arrays)))
    value, gradients = jax.jit(jax.value_and_grad(partial(total, esj), every))(*arrays)
    assert_close(value, total(es, *arrays), 1e-12)
    expected = central_differences(partial(total, es), arrays)
    for actual, wanted in zip(gradients, expected, strict=True):
        assert_close(actual, wanted, rtol=0, atol=1e-7)


@for_losses
def test_vmap_and_grad_in_either_order(rng, loss):
    function, arrays = partial(loss.call, esj), loss.arrays(rng, (5,))
    last = len(arrays) - 1
    expected = jax.jit(jax.grad(lambda *x: function(*x).sum(), last))(*arrays)
    inner = jax.jit(jax.vmap(jax.grad(function, last)))
    outer = jax.jit(jax.grad(lambda *x: jax.vmap(function)(*x).sum(), last))
    assert_close(inner(*arrays), expected, 1e-12)
    assert_close(outer(*arrays), expected, 1e-12)


@pytest.mark.parametrize("name", ["es_mixnorm-rank one plus diagonal", "es_ensemble-fair-weighted"])
def test_vmap_of_one_argument_against_a_batch_of_the_others(rng, name):
    loss = LOSSES[name]
    others = loss.arrays(rng, (2,))
    for position, array in enumerate(loss.arrays(rng, (2,))):

        def function(module, x, position=position):
            return loss.call(module, *others[:position], x, *others[position + 1 :])

        mapped = jax.vmap(partial(function, esj), in_axes=-1)(np.moveaxis(array, 0, -1))
        assert_close(mapped, [function(es, x) for x in array], 1e-13)


def test_check_grads_in_both_modes(rng):
    from jax.test_util import check_grads

    loss = LOSSES["es_mixnorm-dense"]
    check_grads(partial(loss.call, esj), loss.arrays(rng, (2,)), order=1, modes=["fwd", "rev"])


def test_forms_are_pytrees(rng):
    obs, mean, factor = random_normal(rng, D)
    for cov in [
        es.Spherical(2.0),
        es.Diagonal(mean**2),
        es.Factor(factor),
        es.Factor(factor, obs**2),
    ]:
        actual = jax.jit(jax.grad(esj.es_normal, 2))(obs, mean, cov)
        expected = es.es_normal_grad(obs, mean, cov).cov
        assert type(actual) is type(cov)
        jax.tree.map(assert_close, actual, expected)


def test_one_number_for_all_variances_and_a_tied_factor(rng):
    obs, means, factor = (rng.normal(size=shape) for shape in [D, (K, D), (D, 1)])
    noise = np.array([0.5, 1.0, 2.0])

    def function(module, var, scale):
        return module.es_mixnorm(obs, means, es.Factor(factor, var), scale=scale)

    expected = [central_differences(partial(function, es, scale=x), [x])[0] for x in noise]
    assert_close(jax.vmap(jax.grad(partial(function, esj)))(noise, noise), expected, 1e-6)


@pytest.mark.parametrize("x64", [False, True], indirect=True)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_dtype_is_kept(rng, dtype, x64):
    obs, mean, factor = (jnp.asarray(array, dtype) for array in random_normal(rng, D))
    value, gradient = jax.value_and_grad(esj.es_normal, 1)(obs, mean, es.Factor(factor, 0.5))
    assert value.dtype == gradient.dtype == dtype
    obs, mean, factor = (np.asarray(array, float) for array in (obs, mean, factor))
    expected = es.es_normal(obs, mean, es.Factor(factor, 0.5))
    assert_close(float(value), expected, float(jnp.finfo(dtype).eps))


def test_integers_lists_and_masked_arrays():
    members = [[0, 0], [3, 4], [6, 8]]
    assert_close(esj.es_ensemble(jnp.zeros(2, int), members), 25 / 9)
    obs = np.ma.array([3, 9], mask=[False, True])
    assert_close(esj.es_ensemble(obs, jnp.array(members), marginalize=True), 2 / 3)


def test_ensemble_axes(rng):
    obs, fct, weights = LOSSES["es_ensemble-fair-weighted"].arrays(rng, (M,))
    actual = jax.grad(lambda x: esj.es_ensemble(obs.T, x, 1, 0, ens_w=weights.T).sum())(fct.T)
    assert_close(actual.T, es.es_ensemble_grad(obs, fct, ens_w=weights).fct)


def test_coincident_members_have_finite_gradients():
    gradient = jax.grad(esj.es_ensemble, 1)(jnp.zeros(2), jnp.array([[0.0, 0], [3, 4], [3, 4]]))
    assert_close(gradient, np.outer([2 / 9, 2 / 9, 2 / 9], [0.6, 0.8]))


def test_a_divergent_gradient_that_is_not_asked_for_does_no_harm():
    obs, mean, cov = jnp.array([3.0, 4.0]), jnp.zeros(2), jnp.zeros((2, 2))
    with warnings.catch_warnings(action="error"):  # the gradient would warn
        assert_close(esj.es_normal(obs, mean, cov), 5)
    with warnings.catch_warnings(action="ignore"):
        assert_close(jax.grad(esj.es_normal, 1)(obs, mean, cov), [-0.6, -0.8], 1e-12)


def test_repeated_calls_compile_once(rng, caplog):
    esj.es_normal(*random_normal(rng, 7), power=1.5)
    with jax.log_compiles():
        esj.es_normal(*random_normal(rng, 7), power=1.5)
        assert not caplog.records
        esj.es_normal(*random_normal(rng, 7), power=1.25)
        assert caplog.records


def test_derivatives_that_are_not_offered_are_refused_rather_than_zero(rng):
    obs, mean, cov = random_normal(rng, D)
    with pytest.raises(ValueError, match="support JVP"):
        jax.hessian(esj.es_normal, 1)(obs, mean, cov)
    with pytest.raises(NotImplementedError, match="scale"):
        jax.grad(lambda scale: esj.es_normal(obs, mean, cov, scale=scale))(2.0)
    with pytest.raises(TypeError, match="power must be a plain"):
        jax.grad(lambda power: esj.es_normal(obs, mean, cov, power=power))(1.0)


def test_bad_shapes_and_options_are_reported_while_tracing(rng):
    obs, mean, cov = random_normal(rng, D, (4,))
    for arguments, message in [
        ((obs[:, :1], mean, cov), "never broadcasts"),
        ((obs[:3], mean, cov), "do not broadcast"),
        ((obs, mean, cov[0, 0]), "cov must have the axes"),
    ]:
        with pytest.raises(ValueError, match=message):
            jax.eval_shape(esj.es_normal, *arguments)
    with pytest.raises(ValueError, match="power"):
        jax.eval_shape(partial(esj.es_normal, power=2), obs, mean, cov)


def test_bad_values_are_reported_when_run(rng):
    obs, mean, cov = random_normal(rng, D)
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="eigenvalue"):
        esj.es_normal(obs, mean, -cov).block_until_ready()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_a_large_batch_on_one_core_does_not_deadlock():
    output = run_python("""
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import jax, jax.numpy as jnp
        import energyscore.jax as esj

        fct = jnp.ones((3000, 10, 4))
        step = jax.jit(jax.grad(lambda x: esj.es_ensemble(jnp.zeros(4), x @ x.mT @ x).sum()))
        for _ in range(5):
            fct -= 0 * step(fct)
        print(esj.es_ensemble(jnp.zeros(4), fct).mean())
    """)
    assert_close(float(output), 2, 1e-6)


@pytest.mark.parametrize("x64", [False], indirect=True)
def test_float64_that_is_enabled_for_one_thread_only(rng, x64):
    obs, mean, cov = random_normal(rng, 10, (5000,))
    with jax.enable_x64(True):
        scores = jax.jit(lambda cov: esj.es_normal(obs, mean, cov @ cov))(cov)
        assert_close(scores, es.es_normal(obs, mean, cov @ cov), 1e-13)


def test_functions_pickle():
    for name in esj.__all__:
        assert pickle.loads(pickle.dumps(getattr(esj, name))) is getattr(esj, name)
