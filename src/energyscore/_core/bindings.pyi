from numpy.random import Generator

from .._inputs.arrays import Array

SUPPORTED: tuple[str, ...]
VERSION: str
INSTRUCTION_SET: str
INVALID: int
NOT_CONVERGED: int
CLIPPED: int
DIVERGED: int
HAS_NAN: int
TOO_FEW: int
SINGULAR: int
DENSE: int
DENSE_CHOLESKY: int
DIAGONAL: int
SPECTRAL: int
LOW_RANK: int
OBS_TERM: int
PAIR_TERM: int
RULES_BYTES: int
FEW: int
SMALL_SPECTRUM: int
SMALL_ENSEMBLE: int

def gaussian(
    form: int,
    obs: Array,
    mean: Array,
    matrix: Array | None,
    var: Array | None,
    terms: Array,
    rules: Array,
    rtol: float,
    noise: float,
    absolute: float,
    cancel: Array,
    value: Array,
    error: Array | None = ...,
    evaluations: Array | None = ...,
    by_mean: Array | None = ...,
    by_matrix: Array | None = ...,
    by_var: Array | None = ...,
    nullity: Array | None = ...,
) -> tuple[int, int]: ...
def spectrum(
    matrix: Array, noise: float, absolute: float, cancel: Array, values: Array, vectors: Array
) -> tuple[int, int]: ...
def kummer(exponent: float, half_dim: float, x: Array, cancel: Array, value: Array) -> None: ...
def distance(first: Array, second: Array, cancel: Array, value: Array) -> None: ...
def univariate(
    obs: Array, mean: Array, sigma: Array, weights: Array, cancel: Array, value: Array
) -> tuple[int, int]: ...
def ensemble(
    kernel: str,
    obs: Array,
    fct: Array,
    weights: Array | None,
    scale: Array | None,
    power: float,
    terms: int,
    fair: bool,
    omit: bool,
    marginalize: bool,
    cancel: Array,
    value: Array,
    error: Array | None = ...,
    generator: Generator | None = ...,
    partners: int = ...,
    pair_weights: Array | None = ...,
    by_obs: Array | None = ...,
    by_fct: Array | None = ...,
    by_weights: Array | None = ...,
) -> int: ...
