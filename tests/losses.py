"""Calls of the differentiable scores as functions of a flat list of arrays, for every adapter."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
from support import random_cov

import energyscore as es

D, K, M = 3, 2, 4


def _any(*core):
    return lambda rng, batch: rng.normal(size=(*batch, *core))


def _positive(*core):
    return lambda rng, batch: rng.uniform(0.3, 2, size=(*batch, *core))


def _symmetrised(matrix):
    """Lets a finite difference move one entry alone."""
    return (matrix + matrix.swapaxes(-1, -2)) / 2


def _forms(*lead):
    return {
        "dense": (_symmetrised, [lambda rng, batch: random_cov(rng, D, (*batch, *lead))]),
        "spherical": (es.Spherical, [_positive(*lead)]),
        "diagonal": (es.Diagonal, [_positive(*lead, D)]),
        "square factor": (es.Factor, [_any(*lead, D, D)]),
        "rank one": (es.Factor, [_any(*lead, D, 1)]),
        "rank one plus diagonal": (es.Factor, [_any(*lead, D, 1), _positive(*lead, D)]),
    }


@dataclass
class Loss:
    """`call(module, *arrays, **options)` scores with NumPy, torch or JAX, as `module` says."""

    call: Callable
    makers: list

    def arrays(self, rng, batch=()):
        return [make(rng, batch) for make in self.makers]


def _normal(form, parts):
    def call(module, obs, mean, *cov, **options):
        return module.es_normal(obs, mean, form(*cov), **options)

    return Loss(call, [_any(D), _any(D), *parts])


def _moment(form, parts):
    def call(module, mean, *cov, **options):
        return module.norm_moment(mean, form(*cov), **options)

    return Loss(call, [_any(D), *parts])


def _mixture(form, parts):
    def call(module, obs, means, weights, *covs, **options):
        return module.es_mixnorm(obs, means, form(*covs), weights, **options)

    return Loss(call, [_any(D), _any(K, D), _positive(K), *parts])


def _ensemble(estimator, *weights):
    def call(module, obs, fct, ens_w=None, **options):
        return module.es_ensemble(obs, fct, ens_w=ens_w, estimator=estimator, **options)

    return Loss(call, [_any(D), _any(M, D), *weights])


LOSSES = {
    **{f"es_normal-{name}": _normal(*form) for name, form in _forms().items()},
    **{f"norm_moment-{name}": _moment(*_forms()[name]) for name in ("dense", "rank one")},
    **{f"es_mixnorm-{name}": _mixture(*form) for name, form in _forms(K).items()},
    "es_ensemble-nrg": _ensemble("nrg"),
    "es_ensemble-fair-weighted": _ensemble("fair", _positive(M)),
}
for_losses = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


def central_differences(function, arrays, step=1e-5):
    """The gradient of a scalar function in each of its arrays."""
    gradients = [np.empty(np.shape(array)) for array in arrays]
    for position, gradient in enumerate(gradients):
        for index in np.ndindex(gradient.shape):
            move = np.zeros(gradient.shape)
            move[index] = step
            ahead, behind = (
                function(*arrays[:position], arrays[position] + m, *arrays[position + 1 :])
                for m in (move, -move)
            )
            gradient[index] = (ahead - behind) / (2 * step)
    return gradients
