"""Scores estimated by simulation, with standard errors."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._engine.spectrum import decomposed, framed
from .._engine.spherical import standard_deviation
from .._inputs.arrays import Array, Floats, as_real, as_vectors
from .._inputs.blocks import BadCase, Block, root_block
from .._inputs.covariance import Covariance
from .._inputs.defects import explain
from .._inputs.ensembles import Ensembles
from .._inputs.gaussians import Gaussians
from .._inputs.limits import DRAWS, check_limit
from .._inputs.options import Settings, as_count, as_power
from .._inputs.result import Result, result

Seed: TypeAlias = "int | np.random.Generator | np.random.SeedSequence | None"

# With this many partners each, the sampling of pairs adds little to the noise of the draws.
PARTNERS = 4
# Draws are made and scored in rounds of this many numbers, and at least this many draws.
ROUND_DOUBLES = 2**21
SHORTEST_ROUND = 64
MOST_PAIRS = 10**8  # each is stored until the standard error is known


def sampled_scores(
    ensembles: Ensembles, power: float, pairs: int | None, rng: "np.random.Generator", parent: Block
) -> Result:
    count, dim = ensembles.count, ensembles.dim
    partners = PARTNERS if pairs is None else -(-as_count(pairs, "pairs") // count)
    partners = max(1, min(partners, (count - 1) // 2))
    if pairs is not None:
        check_limit("pairs", count * (partners - 1), MOST_PAIRS)
    seed = rng.integers(2**63, size=2).tolist()
    value, error = np.empty(ensembles.shape), np.empty(ensembles.shape)

    def work(block: Block) -> int:
        # Seeded by position, so that the threads do not matter.
        generator = np.random.default_rng([*seed, *(part.start for part in block.index)])
        return ensembles.run(
            "sampled", block, power, block(value),
            error=block(error), generator=generator, partners=partners,
        )  # fmt: skip

    shared = math.prod(ensembles.forecasts) == 1
    cost = 50 + count * (
        partners + dim * 0.2 if shared else 3 + partners + dim * (1 + partners / 8)
    )
    # Each block packs a shared ensemble again, so it should hold many cases.
    parent.split(work, ensembles.shape, cost / (1 + 9 * shared), dim * (1 if shared else count))
    return result(value, error, np.full(value.shape, count * partners), "sampled")


def _simulate(
    obs: object,
    draw: Callable[[int], Array],
    dim: int,
    draws: int,
    power: float,
    rng: "np.random.Generator",
    parent: Block,
    **norm: Any,
) -> tuple[Floats, Floats]:
    """The mean over independent rounds, and its standard error."""
    rounds = -(-draws // max(ROUND_DOUBLES // dim, SHORTEST_ROUND))
    value = error = np.zeros(())
    for index in range(rounds):
        count = (draws + index) // rounds
        ensembles = Ensembles(
            obs, draw(count), -2, -1, None, fair=True, nan_policy="propagate", **norm
        )
        scores = sampled_scores(ensembles, power, None, rng, parent)
        value = value + scores.value * (count / draws)
        error = np.hypot(error, scores.error * (count / draws))
    return np.asarray(value), np.asarray(error)


def _as_draws(draws: object) -> int:
    count = as_count(draws, "draws", 2)
    check_limit("draws", count, DRAWS)
    return count


def es_draws(
    obs: ArrayLike,
    sampler: Any,
    *,
    draws: int = 10_000,
    rng: Seed = None,
    power: float = 1.0,
    scale: ArrayLike | None = None,
    marginalize: bool = False,
    workers: int | None = None,
) -> Result:
    """Unbiased estimate of the energy score of any forecast that can be sampled, in O(draws).

    Parameters
    ----------
    obs : array_like, shape (..., d)
        All are scored against the same draws.
    sampler
        An object with ``rvs(size, random_state)``, or a function ``(n, rng)``. Either gives
        independent draws of shape (n, d), or (n,) for d = 1, in any order.
    draws : int
    rng : int or numpy.random.Generator, optional

    `power`, `scale`, `marginalize` and `workers` are as in `es_normal`.

    Returns
    -------
    Result
        Its `error` is the standard error.
    """
    count, generator = _as_draws(draws), np.random.default_rng(rng)
    if not as_real(obs, "obs").ndim:
        obs = as_real(obs, "obs")[None]
    dim = as_vectors(obs, "obs").shape[-1]
    if not (hasattr(sampler, "rvs") or callable(sampler)):
        raise TypeError(f"sampler needs an rvs method or must be callable; got {type(sampler)}")

    def draw(n: int) -> Any:
        rvs = getattr(sampler, "rvs", None)
        sample = rvs(size=n, random_state=generator) if rvs else sampler(n, generator)
        values = as_real(sample, "the sample")
        if values.shape == (n,) and dim == 1:
            return values[:, None]
        if values.shape != (n, dim):
            raise ValueError(
                f"the sampler gave shape {values.shape} for {n} draws, but obs of shape "
                f"{np.shape(obs)} needs {(n, dim)}"
            )
        return sample  # with its labels, if it has any

    value, error = _simulate(
        obs, draw, dim, count, as_power(power), generator, root_block(workers),
        scale=scale, marginalize=marginalize,
    )  # fmt: skip
    return result(value, error, np.full(value.shape, count), "draws")


def _noise(
    cov: Covariance, atol: float, rng: "np.random.Generator", block: Block
) -> Callable[[int], Floats]:
    """A function that draws from N(0, cov), for each case of the block."""
    if cov.kind == "dense":
        cov = decomposed(cov, atol, block)
        root, sigma = cov.matrix * np.sqrt(cov.var)[..., None], None
    else:
        root = None if cov.matrix is None else np.swapaxes(cov.matrix, -1, -2).astype(float)
        infinite = False if root is None else np.isinf(root).any(axis=(-1, -2))
        standard_deviation(np.where(infinite, np.inf, np.fmax.reduce(cov.var, axis=-1)), block)
        standard_deviation(np.fmin.reduce(cov.var, axis=-1), block)
        sigma = np.sqrt(cov.var, dtype=float)[..., None, :]

    def draw(n: int) -> Floats:
        parts = []
        if root is not None:
            parts.append(rng.standard_normal((*block.shape, n, root.shape[-2])) @ root)
        if sigma is not None:
            parts.append(rng.standard_normal((*block.shape, n, cov.dim)) * sigma)
        return np.asarray(sum(parts[1:], parts[0]))

    return draw


def simulate_normal(
    cases: Gaussians, settings: Settings, draws: int, rng: Seed, root: Block
) -> "Floats | Result":
    """Each case gets draws of its own, so the noise averages out over a batch."""
    count, generator = _as_draws(draws), np.random.default_rng(rng)
    value, error, dim = np.empty(cases.shape), np.empty(cases.shape), cases.cov.dim

    def work(slab: Block) -> int:
        part = cases.select(slab, slab.shape)
        with np.errstate(all="ignore"):
            units = part.frame.units()
            draw = framed(
                part.cov, units, settings.psd_atol, slab,
                lambda cov, atol: _noise(cov, atol, generator, slab),
            ) if part.frame else _noise(part.cov, settings.psd_atol, generator, slab)  # fmt: skip
            slab(value)[...], slab(error)[...] = _simulate(
                -part.shift(units), draw, dim, count, settings.power, generator, slab
            )
        return 0

    try:
        root.slabs(work, cases.shape, dim * max(count, cases.cov.rank))
    except BadCase as bad:
        raise explain(cases.cov, "cov", bad) from None
    if not settings.full_output:
        return value[()]
    return result(value, error, np.full(value.shape, count), "draws")
