"""The torch losses, against the NumPy scores and finite differences."""

import pickle
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from losses import LOSSES, D, K, M, for_losses
from support import assert_close, random_cov, random_normal

import energyscore as es

torch = pytest.importorskip("torch")
est = pytest.importorskip("energyscore.torch")
distributions = torch.distributions


def leaves(arrays, dtype=torch.float64):
    return [torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-11, atol=1e-13)


@for_losses
def test_values_are_those_of_numpy(rng, loss):
    arrays, options = loss.arrays(rng, (2, 3)), {"power": 0.7, "scale": [1, 2, 3]}
    expected = loss.call(es, *arrays, **options)
    assert_close(loss.call(est, *map(torch.tensor, arrays), **options).numpy(), expected)
    assert_close(loss.call(est, *leaves(arrays), **options).detach().numpy(), expected, 1e-12)


@for_losses
@pytest.mark.parametrize("batches", [((), ()), ((2,), ()), ((2, 1), (2,))], ids=str)
def test_gradcheck(rng, loss, batches):
    first, others = (loss.arrays(rng, batch) for batch in batches)
    inputs = leaves([first[0], *others[1:]])
    assert torch.autograd.gradcheck(
        partial(loss.call, est), inputs, atol=1e-7, rtol=1e-6, check_batched_grad=True
    )


@for_losses
def test_vmap_and_grad_in_either_order(rng, loss):
    function = partial(loss.call, est)
    inputs = leaves(loss.arrays(rng, (5,)))
    expected = torch.autograd.grad(function(*inputs).sum(), inputs)
    plain, every = [x.detach() for x in inputs], tuple(range(len(inputs)))
    assert_same(torch.vmap(torch.func.grad(function, every))(*plain), expected)
    assert_same(torch.func.grad(lambda *x: torch.vmap(function)(*x).sum(), every)(*plain), expected)
    assert_same(torch.autograd.grad(torch.vmap(function)(*inputs).sum(), inputs), expected)


@for_losses
def test_vmap_of_one_argument_against_a_batch_of_the_others(rng, loss):
    others = list(map(torch.tensor, loss.arrays(rng, (2,))))
    for position, array in enumerate(map(torch.tensor, loss.arrays(rng, (2,)))):

        def function(x, position=position):
            return loss.call(est, *others[:position], x, *others[position + 1 :])

        mapped = torch.vmap(function, in_dims=-1)(array.movedim(0, -1))
        assert_same(mapped, torch.stack([function(x) for x in array]))


@pytest.mark.parametrize("name", ["es_mixnorm-square factor", "es_ensemble-fair-weighted"])
def test_inside_a_compiled_function(rng, name):
    inputs = leaves(LOSSES[name].arrays(rng, (5,)))

    def function(obs, *forecast):
        return LOSSES[name].call(est, 2 * obs, *forecast, power=1.1).mean()

    pair = torch.compile(function, backend="aot_eager")(*inputs), function(*inputs)
    assert_same(*pair)
    assert_same(*(torch.autograd.grad(score, inputs) for score in pair))


def test_one_number_for_all_variances_and_a_tied_factor(rng):
    obs, means, factor = (torch.tensor(rng.normal(size=s)) for s in [D, (K, D), (D, 1)])
    noise = torch.tensor([0.5, 1.0, 2.0], dtype=torch.float64)

    def function(factor, var):
        return est.es_mixnorm(obs, means, es.Factor(factor, var), scale=2.0)

    assert torch.autograd.gradcheck(function, leaves([factor.numpy(), 0.5]))
    gradient = partial(torch.func.grad(function, 1), factor)
    assert_same(torch.vmap(gradient)(noise), torch.stack([gradient(var) for var in noise]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("name", ["es_normal-diagonal", "es_mixnorm-rank one", "es_ensemble-nrg"])
def test_dtype_is_kept(rng, name, dtype):
    loss, dtype = LOSSES[name], getattr(torch, dtype)
    inputs = leaves(loss.arrays(rng, (3,)), dtype)
    arrays = [x.detach().double().numpy() for x in inputs]
    score = loss.call(est, arrays[0], *inputs[1:])  # a float64 NumPy array does not promote
    score.sum().backward()
    assert {score.dtype, *(x.grad.dtype for x in inputs[1:])} == {dtype}
    torch.testing.assert_close(score, torch.tensor(loss.call(es, *arrays)).to(dtype))


def test_integers_lists_and_masked_arrays():
    members = [[0, 0], [3, 4], [6, 8]]
    score = est.es_ensemble(torch.zeros(2, dtype=torch.int64), members)
    torch.testing.assert_close(score, torch.tensor(25 / 9))
    obs = np.ma.array([3, 9], mask=[False, True])
    score = est.es_ensemble(obs, torch.tensor(members), marginalize=True)
    torch.testing.assert_close(score, torch.tensor(2 / 3))


def test_a_singular_float32_covariance_is_judged_at_its_own_precision(rng):
    factor = torch.tensor(rng.normal(size=(50, 6, 3)), dtype=torch.float32)
    obs, mean = torch.zeros(6), torch.ones(6, requires_grad=True)
    dense = est.es_normal(obs, mean, factor @ factor.mT)
    torch.testing.assert_close(dense, est.es_normal(obs, mean, es.Factor(factor)))


def test_ensemble_axes(rng):
    obs, fct, weights = leaves(LOSSES["es_ensemble-fair-weighted"].arrays(rng, (M,)))
    expected = est.es_ensemble(obs, fct, ens_w=weights)
    actual = est.es_ensemble(obs.T, fct.permute(2, 1, 0), 1, 0, ens_w=weights.T)
    assert_same(actual, expected)
    assert_same(est.es_ensemble(obs, fct.permute(2, 1, 0), 1, 0, ens_w=weights.T), expected)
    assert_same(*(torch.autograd.grad(x.sum(), [obs, fct, weights]) for x in (actual, expected)))


def test_coincident_members_have_finite_gradients():
    obs, fct = leaves([[0, 0], [[0, 0], [3, 4], [3, 4]]])
    est.es_ensemble(obs, fct).backward()
    assert_close(fct.grad.numpy(), np.outer([2 / 9, 2 / 9, 2 / 9], [0.6, 0.8]))
    assert_close(obs.grad.numpy(), [-0.4, -1.6 / 3])


DISTRIBUTIONS = {
    "covariance": lambda loc, a: distributions.MultivariateNormal(loc, a @ a.mT + torch.eye(D)),
    "precision": lambda loc, a: distributions.MultivariateNormal(
        loc, precision_matrix=a @ a.mT + torch.eye(D)
    ),
    "scale_tril": lambda loc, a: distributions.MultivariateNormal(
        loc, scale_tril=a.tril(-1) + torch.eye(D)
    ),
    "low rank": lambda loc, a: distributions.LowRankMultivariateNormal(
        loc, a[..., :1], a[..., 1].exp()
    ),
    "independent": lambda loc, a: distributions.Independent(
        distributions.Normal(loc, a[..., 0].exp()), 1
    ),
}


@pytest.mark.parametrize("make", DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
def test_distributions_equal_their_moments(rng, make):
    inputs = leaves(rng.normal(size=shape) for shape in [D, (K, D), (D, D), K])
    obs, loc, root, logits = inputs
    normal = make(loc, root)
    independent = isinstance(normal, distributions.Independent)
    cov = normal.variance.diag_embed() if independent else normal.covariance_matrix
    mixture = distributions.MixtureSameFamily(distributions.Categorical(logits=logits), normal)
    for pair in [
        (est.es_normal(obs, normal), est.es_normal(obs, loc, cov)),
        (est.norm_moment(normal), est.norm_moment(loc, cov)),
        (est.es_mixnorm(obs, mixture), est.es_mixnorm(obs, loc, cov, logits.exp())),
    ]:
        assert_same(*pair)
        options = {"retain_graph": True, "materialize_grads": True}
        assert_same(*(torch.autograd.grad(x.sum(), inputs, **options) for x in pair))


def test_a_raw_scale_tril_stays_triangular(rng):
    obs, tril = leaves([rng.normal(size=D), np.linalg.cholesky(random_cov(rng, D))])
    est.es_normal(obs, distributions.MultivariateNormal(0 * obs, scale_tril=tril)).backward()
    assert tril.grad.tril(-1).any() and not tril.grad.triu(1).any()


def test_gradients_are_computed_only_if_they_can_be_asked_for():
    """The gradient in this covariance diverges, and warns whenever it is computed."""
    obs, mean, cov = leaves([[1, 0], [0, 0], np.zeros((2, 2))])
    with pytest.warns(RuntimeWarning, match="diverges"):
        est.es_normal(obs, mean, cov)
    with warnings.catch_warnings(action="error"):
        assert_close(est.es_normal(obs.detach(), mean.detach(), cov.detach()).item(), 1)
        with torch.no_grad():
            assert_close(est.es_normal(obs, mean, cov).item(), 1)


def test_derivatives_that_are_not_offered_are_refused_rather_than_zero(rng):
    obs, mean, cov = leaves(random_normal(rng, D))
    (gradient,) = torch.autograd.grad(est.es_normal(obs, mean, cov), mean, create_graph=True)
    with pytest.raises(NotImplementedError, match="only once"):
        gradient.sum().backward()
    first = torch.func.grad(est.es_normal, 1)
    with pytest.raises(NotImplementedError, match="only once"):
        torch.func.jacrev(first, 0)(obs.detach(), mean.detach(), cov.detach())
    with pytest.raises(NotImplementedError, match="scale"):
        est.es_normal(obs, mean, cov, scale=obs.exp())
    with pytest.raises(TypeError, match="power must be a plain"):
        est.es_normal(obs, mean, cov, power=torch.ones((), requires_grad=True))


def test_bad_input_is_named(rng):
    obs, mean, cov = leaves(random_normal(rng, D))
    with pytest.raises(ValueError, match="cov"):
        est.es_normal(obs, mean, -cov)
    with pytest.raises(TypeError, match="a mean and a covariance"):
        est.es_normal(obs, mean)
    with pytest.raises(TypeError, match="not Normal"):
        est.es_normal(obs, distributions.Normal(mean, 1))
    with pytest.raises(TypeError, match="full_output"):
        est.es_normal(obs, mean, cov, full_output=True)
    with pytest.raises(ValueError, match="estimator"):
        est.es_ensemble(obs, cov, estimator="sampled")
    with pytest.raises(TypeError, match="obs has labels"):
        est.es_normal(pytest.importorskip("pandas").Series([1, 2, 3]), mean, cov)


def test_functions_pickle():
    for name in est.__all__:
        assert pickle.loads(pickle.dumps(getattr(est, name))) is getattr(est, name)


def test_the_example_learns_the_covariance():
    example = Path(__file__).parents[1] / "examples" / "train_torch.py"
    output = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True)
    scores = dict(line.rsplit(maxsplit=1) for line in output.stdout.splitlines()[-3:])
    model, diagonal, truth = map(float, scores.values())
    assert abs(model - truth) < 0.5 * (diagonal - truth)


def test_a_tensor_that_needs_gradients_is_pointed_to_the_losses():
    with pytest.raises(TypeError, match=r"mean cannot be read.*energyscore\.torch"):
        es.es_normal([0.0], torch.zeros(1, requires_grad=True), [[1.0]])
