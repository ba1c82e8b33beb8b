"""Exact scores beyond one dense Gaussian, and gradients."""

from functools import partial

import numpy as np

import energyscore as es

from . import baselines, data, peers
from .gaussian import HARD_COVARIANCES, HEADLINE, es_normal, truth
from .harness import Race, Row, Table, side

FORMS = {
    "Spherical": lambda n, d: (data.positive(2, n),),
    "Diagonal": lambda n, d: (data.positive(2, n, d),),
    "Factor": lambda n, d: data.low_rank(n, d, 3)[2:],
}


def shared(n, d, against_numpy):
    cov = data.wishart(1, d)[0]
    obs, mean = data.normal(0, n, d), np.zeros((n, d))
    if against_numpy:
        rivals = {"NumPy, one eigh": side(baselines.es_shared, obs, mean, cov)}
    else:
        copies = np.tile(cov, (min(n, 1000), 1, 1))
        rivals = {"ours, per case": side(es_normal, obs, mean, copies, first=len(copies))}
    return Race(partial(es_normal, obs, mean, cov), rivals)


def mixture(n, d, components):
    case = data.mixture(n, d, components)
    means, covs, coefficients = baselines.mixture_moments(*case)
    moments = partial(es.norm_moment, np.ascontiguousarray(means), workers=1)
    covs = np.ascontiguousarray(covs)
    return Race(
        partial(es.es_mixnorm, *case, workers=1),
        {"its moments": side(moments, covs, same=False)},
        beside={"NumPy": side(baselines.es_mixnorm, *case, first=50, rtol=1e-7)},
        truth=lambda: np.vecdot(coefficients, moments(covs)),
    )


def student(n, d, df):
    case = data.gaussian(n, d)
    return Race(
        partial(es.es_t, *case, df, workers=1),
        {"es_normal": side(es_normal, *case, same=False)},
        truth=lambda: baselines.es_t(*(array[:8] for array in case), df, baselines.fine_rule()),
    )


def other_power(n, d, power):
    case = data.gaussian(n, d)
    rivals = {"power 1": side(es_normal, *case, same=False)}
    return Race(partial(es_normal, *case, power=power), rivals, truth=truth(*case, power))


def low_rank(n, d, rank):
    obs, mean, factor, var = case = data.low_rank(n, d, rank)
    woodbury = side(baselines.each(baselines.es_low_rank), *case, first=8)
    return Race(partial(es_normal, obs, mean, es.Factor(factor, var)), {"NumPy": woodbury})


def univariate(name, case):
    rivals = {label: side(peer, *case) for label, peer in peers.offering(name).items()}
    return Race(partial(getattr(es, name), *case, workers=1), rivals)


def crps_normal(n):
    return univariate("crps_normal", data.univariate(n))


def crps_mixnorm(n, components):
    return univariate("crps_mixnorm", data.univariate_mixture(n, components))


def gradient(n, d, form):
    """The gradient in the mean is checked by NumPy's, on the dense equal of the covariance."""
    obs, mean, full = data.gaussian(n, d)
    cov = full
    if form != "dense":
        *factor, var = parts = FORMS[form](n, d)
        cov, full = getattr(es, form)(*parts), var.reshape(n, -1, 1) * np.eye(d)
        full += sum(root @ root.mT for root in factor)
    parts_checked = 3 if form == "dense" else 2
    return Race(
        lambda: es.es_normal_grad(obs, mean, cov, workers=1)[:parts_checked],
        {"the value": side(es_normal, obs, mean, cov, same=False)},
        truth=lambda: baselines.es_normal_grad(obs[:8], mean[:8], full[:8])[:parts_checked],
        rtol=1e-6,
    )


def hard_gradient(n, d, covariances):
    case = data.gaussian(n, d, covariances)
    value = side(es_normal, *case)
    return Race(lambda: es.es_normal_grad(*case, workers=1).value, {"the value": value})


def mixture_gradient(n):
    case = data.mixture(n, 10, 3)
    value = side(partial(es.es_mixnorm, workers=1), *case)
    return Race(lambda: es.es_mixnorm_grad(*case, workers=1).value, {"the value": value})


def row(name, build, d, faster=None, costs=None, **options):
    """A row with the batch size of the headline table."""
    return Row(f"{name}, d = {d}", partial(build, d=d, **options), HEADLINE[d][0], faster, costs)


TABLES = [
    Table(
        "Shared covariance",
        "One covariance for every case: against the same values passed per case, and against "
        "NumPy code that also decomposes once and shares D(t).",
        [
            Row(f"d = {d}", partial(shared, d=d, against_numpy=against_numpy), 10_000, faster)
            for d, against_numpy, faster in [
                (10, False, 2),
                (50, False, 15),
                (10, True, 2),
                (50, True, 2),
            ]
        ],
    ),
    Table(
        "Mixtures",
        "`es_mixnorm` against one `norm_moment` call on its K + K(K + 1)/2 moments, ready made.",
        [
            Row(f"K = {k}, d = {d}", partial(mixture, d=d, components=k), n, costs=1.2)
            for k, d, n in [(2, 3, 10_000), (5, 3, 4_000), (5, 10, 1_000), (3, 50, 64)]
        ],
    ),
    Table(
        "Student-t and other powers",
        "Against `es_normal` at power 1 on the same matrices.",
        [row(f"es_t, df = {df}", student, d, costs=2, df=df) for df in (3, 30) for d in (3, 10, 50)]
        + [
            row(f"power {power}", other_power, d, costs=3, power=power)
            for power in (0.2, 0.5, 1.5, 1.8)
            for d in (3, 10, 50)
        ],
    ),
    Table(
        "Low rank plus diagonal",
        "`Factor` with r = 10. NumPy uses Woodbury's identity at each of 48 nodes.",
        [
            Row("d = 1,000", partial(low_rank, d=1_000, rank=10), 32),
            Row("d = 100,000", partial(low_rank, d=100_000, rank=10), 1, seconds=1, memory=200e6),
        ],
    ),
    Table(
        "Univariate closed forms",
        "Against the fastest peer.",
        [Row("crps_normal", crps_normal, n, faster=2) for n in (10_000, 10**6)]
        + [
            Row(f"crps_mixnorm, K = {k}", partial(crps_mixnorm, components=k), n, faster=2)
            for k, n in [(2, 20_000), (5, 10_000), (20, 1_000)]
        ],
        needs=peers.NEEDS,
    ),
    Table(
        "Gradients",
        "`es_normal_grad` against `es_normal`. `Factor` has r = 3.",
        [
            row(form, gradient, d, costs=5 if d <= 24 else 10, form=form)
            for form in ("dense", *FORMS)
            for d in ((2, 3, 10, 24, 50, 100, 300) if form == "dense" else (3, 24, 100))
        ]
        + [
            row(name, hard_gradient, 10, costs=5, covariances=HARD_COVARIANCES[name])
            for name in ("mixed units", "half rank")
        ]
        + [Row("es_mixnorm_grad, K = 3, d = 10", mixture_gradient, 1_000, costs=5)],
    ),
]
