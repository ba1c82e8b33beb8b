"""Gradients of the ensemble energy score."""

import numpy as np
import pytest
import truth
from support import assert_close, assert_close_in_norm

import energyscore as es


def assert_slopes(rng, operands, gradients, score):
    """Each gradient predicts a central difference of ``score`` along a random direction."""
    for position, gradient in enumerate(gradients):
        direction = rng.normal(size=gradient.shape)
        values = []
        for step in (1e-6, -1e-6):
            moved = [truth.extended(x) for x in operands]
            moved[position] += step * direction
            values.append(np.subtract(*score(*moved)))
        slope = (values[0] - values[1]) / 2e-6
        assert abs(np.sum(gradient * direction) - slope) < 1e-8 * np.linalg.norm(gradient)


@pytest.mark.parametrize(("estimator", "power"), [("nrg", 1.0), ("fair", 1.0), ("fair", 0.6)])
@pytest.mark.parametrize(
    ("n", "members", "d"),
    [(1, 3, 2), (3, 8, 3), (7, 9, 9), (9, 33, 17), (1000, 5, 4), (1, 130, 65)],
)
def test_against_finite_differences(rng, n, members, d, estimator, power):
    obs, fct = rng.normal(size=(n, d)), rng.normal(size=(n, members, d))
    weights = rng.uniform(1, 3, size=(n, members))
    options = {"estimator": estimator, "power": power}
    value, *gradients = es.es_ensemble_grad(obs, fct, ens_w=weights, **options)
    assert_close(value, es.es_ensemble(obs, fct, ens_w=weights, **options), 0, 1e-13)
    assert_slopes(
        rng,
        [obs[-1], fct[-1], weights[-1]],
        [gradient[-1] for gradient in gradients],
        lambda *args: truth.ensemble_terms(*args, **options),
    )


def test_omitted_members_and_unobserved_variables_have_no_gradient(rng):
    obs, fct, weights = rng.normal(size=4), rng.normal(size=(6, 4)), rng.uniform(1, 3, size=6)
    scale = rng.uniform(0.5, 2, size=4)
    obs[3] = fct[5, 0] = np.nan
    _, *gradients = es.es_ensemble_grad(
        obs, fct, ens_w=weights, scale=scale, marginalize=True, nan_policy="omit"
    )

    def score(obs, fct, weights):
        return truth.ensemble_terms(obs[:3] / scale[:3], fct[:5, :3] / scale[:3], weights[:5])

    assert_slopes(rng, [obs, fct, weights], gradients, score)


@pytest.mark.parametrize("power", [0.5, 1.0, 1.5])
def test_coincident_points_give_finite_gradients(power):
    _, by_obs, by_fct, _ = es.es_ensemble_grad([1, 0], [[1, 0], [1, 0], [2, 0]], power=power)
    assert_close(by_obs, [-power / 3, 0])
    assert_close(by_fct, np.array([[1, 0]] * 3) * power / 9)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_gradient_does_not_depend_on_the_unit(rng, unit):
    obs, fct = rng.normal(size=3), rng.normal(size=(9, 3))
    expected = es.es_ensemble_grad(obs, fct).fct
    assert_close_in_norm(es.es_ensemble_grad(obs * unit, fct * unit).fct, expected, 1e-13)


def test_shared_ensemble_with_members_last_has_a_gradient_for_each_case(rng):
    obs, fct = rng.normal(size=(20, 3)), rng.normal(size=(5, 3))
    expected = np.array([es.es_ensemble_grad(each, fct).fct for each in obs])
    assert_close_in_norm(es.es_ensemble_grad(obs, fct.T, -1, -2).fct, expected, 1e-14)
