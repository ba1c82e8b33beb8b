"""Say what is wrong with a covariance that a kernel refused."""

import numpy as np

from .arrays import Array, Shape
from .blocks import BadCase
from .covariance import Covariance


def own_index(index: Shape, batch: Shape) -> Shape:
    """An operand's part of an index into the broadcast batch."""
    index = (0,) * len(batch) + index
    return tuple(i % n for i, n in zip(index[len(index) - len(batch) :], batch, strict=True))


def located(name: str, index: Shape) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def explain(cov: Covariance, name: str, bad: BadCase) -> ValueError:
    index = own_index(bad.index, cov.batch)

    def one(array: Array, core: int) -> Array:
        return np.asarray(array[own_index(index, array.shape[:-core])], float)

    case, where = cov.select(one), located(name, index)
    if case.var is not None and (case.var < 0).any():
        return ValueError(f"{where} has a negative variance, {np.nanmin(case.var):.3g}")
    if any(part is not None and np.isinf(part).any() for part in (case.matrix, case.var)):
        return ValueError(f"{where} is infinite")
    if cov.kind != "dense":
        return ValueError(f"{where} overflows")

    matrix = np.nan_to_num(case.matrix)
    size = np.abs(matrix).max()
    matrix = matrix / size
    asymmetry = np.abs(matrix - matrix.T).max()
    values = np.linalg.eigvalsh(matrix + matrix.T) / 2
    remedy = "If that is rounding noise, raise psd_atol to cover it."
    if len(cov.batch) == 1 and cov.batch[0] == cov.dim:
        remedy += " For a (d, d, T) layout, pass np.moveaxis(cov, -1, 0)."
    if asymmetry > cov.noise * np.linalg.norm(matrix):
        if not np.triu(matrix, 1).any() or not np.tril(matrix, -1).any():
            remedy = "It is triangular: pass a Cholesky factor L, with cov = L @ L.T, as Factor(L)."
        elif matrix.min() >= 0:
            remedy += " Rows of variances go in Diagonal(...)."
        return ValueError(
            f"{where} is not symmetric: entries differ from their mirror images by up to "
            f"{asymmetry * size:.3g}, and the largest is {size:.3g}. {remedy}"
        )
    if values[0] >= 0:
        return ValueError(f"{where} overflows")
    return ValueError(
        f"{where} is not positive semidefinite: its eigenvalues run from {values[0] * size:.3g} "
        f"to {values[-1] * size:.3g}. {remedy}"
    )
