"""Two series of scores, matched by date."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._inputs.arrays import Array, Floats, as_real
from .._inputs.labels import is_pandas, is_xarray


class Pairs(NamedTuple):
    """The differences a - b in time order, and how many entries were left out."""

    dates: Array
    differences: Floats
    dropped: int
    unmatched: int


def paired_differences(scores_a: Any, scores_b: Any) -> Pairs:
    """Pair two series of scores, by label if both have labels and otherwise by position."""
    a, b = _as_series(scores_a, "scores_a"), _as_series(scores_b, "scores_b")
    index_a, index_b = _index(scores_a, "scores_a"), _index(scores_b, "scores_b")
    unmatched = 0
    if index_a is not None and index_b is not None and not index_a.equals(index_b):
        if not (index_a.is_unique and index_b.is_unique):
            raise ValueError("scores_a and scores_b cannot be aligned: an index repeats a label")
        in_b = index_b.get_indexer(index_a)
        common = in_b >= 0
        if not common.any():
            raise ValueError(
                f"scores_a and scores_b have no date in common; their labels are {index_a.dtype} "
                f"and {index_b.dtype}"
            )
        unmatched = len(a) + len(b) - 2 * int(common.sum())
        a, b, index_a = a[common], b[in_b[common]], index_a[common]
    if len(a) != len(b):
        raise ValueError(f"scores_a has {len(a)} scores but scores_b has {len(b)}")

    dates = _dates(index_b if index_a is None else index_a, len(a))
    differences = a - b
    if (dates[1:] < dates[:-1]).any() or (dates != dates).any():
        order = np.argsort(dates, kind="stable")
        dates, differences = dates[order], differences[order]
    if (missing := np.isnan(differences)).any():
        dates, differences = dates[~missing], differences[~missing]
    if len(dates) == 0:
        raise ValueError("scores_a and scores_b have no date in common on which both are known")
    return Pairs(dates, differences, len(a) - len(dates), unmatched)


def _as_series(scores: ArrayLike, name: str) -> Floats:
    values = as_real(scores, name).astype(float, copy=False)
    if values.ndim != 1:
        raise ValueError(
            f"{name} must hold one score for each date, but has shape {values.shape}: "
            "average over the other axes first"
        )
    if np.isinf(values).any():
        raise ValueError(f"{name} holds an infinite score, so its mean cannot be compared")
    return values


def _index(scores: Any, name: str) -> Any:
    """Return the pandas index of a pandas or xarray series, or None."""
    if not (is_xarray(scores) or is_pandas(scores)):
        return None
    index = scores.index if is_pandas(scores) else scores.indexes.get(scores.dims[0])
    if index is not None and index.nlevels > 1:
        raise ValueError(
            f"{name} has a MultiIndex, which leaves its order in time open: average over the "
            "levels that are not time, or give it one index of dates"
        )
    return index


def _dates(index: Any, n: int) -> Array:
    """Return labels that have an order in time, or else positions: text sorts out of order."""
    if index is None:
        return np.arange(n)
    if hasattr(index, "categories"):
        index = index.codes if index.ordered else index.astype(index.categories.dtype)
    if hasattr(index, "to_timestamp"):
        index = index.to_timestamp()
    if getattr(index, "tz", None) is not None:
        index = index.tz_convert(None)
    if index.dtype.kind in "iufmM" or index.inferred_type in ("date", "datetime"):
        return np.asarray(index)
    return np.arange(n)
