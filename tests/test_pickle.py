"""Functions, covariance forms and results cross process boundaries."""

import pickle

import numpy as np
import pytest
from support import FORMS, random_form, random_normal

import energyscore as es


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("name", [name for name in es.__all__ if callable(getattr(es, name))])
def test_functions_and_classes_pickle_by_name(name):
    assert round_trip(getattr(es, name)) is getattr(es, name)


@pytest.mark.parametrize("form", FORMS)
def test_forms_give_the_same_score(rng, form):
    obs, mean, _ = random_normal(rng, 4)
    cov, _ = random_form(rng, form, 4)
    assert type(round_trip(cov)) is type(cov)
    assert es.es_normal(obs, mean, round_trip(cov)) == es.es_normal(obs, mean, cov)


def test_results(rng):
    obs, mean, cov = random_normal(rng, 3, (2,))
    for result in [
        es.es_normal(obs, mean, cov, full_output=True),
        es.es_normal_grad(obs, mean, cov),
        es.es_mixnorm_grad(obs, mean, cov),
        es.es_ensemble_grad(obs, cov),
    ]:
        assert type(round_trip(result)) is type(result)
        np.testing.assert_equal(round_trip(result), result)
