"""Labelled inputs are refused where their labels disagree, so nothing is paired by position."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

# A letter for a core axis; a batch axis counts from the last, as it broadcasts.
Role: TypeAlias = str | int
# A name, a value, and its core axes or the roles of all its axes.
Labelled: TypeAlias = tuple[str, object, str | Sequence[Role]]

_UNLABELLED = frozenset({np.ndarray, np.float64, float, int, type(None)})


def is_plain(*values: object) -> bool:
    return _UNLABELLED.issuperset(map(type, values))


def is_pandas(value: object) -> bool:
    return hasattr(type(value), "iloc")


def is_xarray(value: object) -> bool:
    return hasattr(type(value), "indexes")


def trailing(value: object, core: str) -> list[Role]:
    """The roles of the axes of an input whose core axes come last."""
    ndim = getattr(value, "ndim", 0)
    return [*range(len(core) - ndim, 0), *core][-ndim:]


def _axes(value: Any) -> list[tuple[Any, Any]]:
    """The dimension's name and index of each axis, either of which may be None."""
    if is_pandas(value):
        return [(None, index) for index in value.axes]
    if is_xarray(value):
        indexes = value.indexes
        return [(dim, indexes.get(dim)) for dim in value.dims]
    return []


def _with_items(inputs: Iterable[Labelled]) -> Iterator[Labelled]:
    """A list of labelled arrays has their labels."""
    for name, value, layout in inputs:
        if type(value) in _UNLABELLED:
            continue
        if not isinstance(value, list | tuple):
            yield name, value, layout
        elif not is_plain(*value):
            inner = layout if isinstance(layout, str) else layout[1:]
            yield from _with_items((name, item, inner) for item in value)


def _mismatch(name: str, index: Any, other: str, labels: Any) -> ValueError:
    pairs = enumerate(zip(index, labels, strict=False))
    start = next((i for i, (own, theirs) in pairs if own != theirs), min(len(index), len(labels)))
    remedy = "align them first, for example with reindex"
    if index.nlevels != labels.nlevels:
        remedy = "for stacked matrices, pass .to_numpy().reshape(-1, d, d)"
    return ValueError(
        f"the labels of {name} {index[start : start + 3].tolist()} differ from those of {other} "
        f"{labels[start : start + 3].tolist()} from position {start}; {remedy}"
    )


def check_labels(inputs: Iterable[Labelled]) -> dict[Role, tuple[str, Any]]:
    """Return the index of each labelled axis, with the name of an input that has it."""
    indexes: dict[Role, tuple[str, Any]] = {}
    dim_roles: dict[Any, tuple[str, Role]] = {}
    batch_dims: dict[Role, Any] = {}
    for name, value, layout in _with_items(inputs):
        roles = trailing(value, layout) if isinstance(layout, str) else layout
        for role, (dim, index) in zip(roles, _axes(value), strict=False):
            if dim is not None:
                other, known = dim_roles.setdefault(dim, (name, role))
                if known != role or (
                    isinstance(role, int) and batch_dims.setdefault(role, dim) != dim
                ):
                    raise ValueError(
                        f"the dimension {dim!r} of {name} does not line up with those of the "
                        "other inputs; transpose them, or use energyscore.xarray"
                    )
            if index is not None:
                other, labels = indexes.setdefault(role, (name, index))
                if index is not labels and not index.equals(labels):
                    raise _mismatch(name, index, other, labels)
    return indexes
