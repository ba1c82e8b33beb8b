"""Matching the DataArrays of one call by label. Nothing is dropped, filled or guessed."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from .calls import Axis, Slot

Dims: TypeAlias = Mapping[Axis, Hashable]


def align_by_label(
    slots: Sequence[Slot], values: Sequence[Any], dims: Dims
) -> tuple[list[xr.DataArray], list[list[Hashable]]]:
    """Return the values as DataArrays with their labels in one order, and their core dimensions."""
    if len(set(dims.values())) < len(dims):
        raise ValueError(f"the dimension names must differ, got {list(dims.values())}")
    arrays = {
        slot: _labelled_array(slot, value, dims) for slot, value in zip(slots, values, strict=True)
    }
    sizes = {dim: size for array in arrays.values() for dim, size in array.sizes.items()}
    for dim in sizes:
        _put_in_one_order(arrays, dim, dims)

    core_dims = [_core_dims(slot, dims) for slot in slots]
    whole = []
    for array, core in zip(arrays.values(), core_dims, strict=True):
        absent = {dim: sizes[dim] for dim in core if dim not in array.dims}
        whole.append(array.expand_dims(absent) if absent else array)
    return whole, core_dims


def _is_square(slot: Slot) -> bool:
    return "column" in slot.axes and slot.field != "factor"


def _core_dims(slot: Slot, dims: Dims) -> list[Hashable]:
    core = [dims[axis] for axis in slot.axes]
    if slot.field == "factor":  # two factors need not have the same rank
        core[-1] = f"rank of {slot.name}"
    return core


def _labelled_array(slot: Slot, value: Any, dims: Dims) -> xr.DataArray:
    if isinstance(value, xr.DataArray):
        array = value
    elif np.isscalar(value):
        array = xr.DataArray(value)
    else:
        raise TypeError(f"{slot.name} must be a DataArray, got {type(value).__name__}")

    for axis in slot.axes:
        if dims[axis] not in array.dims and axis not in slot.optional_axes:
            raise ValueError(f"{slot.name} has no dimension {dims[axis]!r}, only {array.dims}")

    if "column" not in slot.axes:
        return array
    if _is_square(slot):
        array = _with_columns_in_row_order(slot, array, dims["variable"], dims["column"])
    array = array.drop_vars([key for key in array.coords if dims["column"] in array[key].dims])
    return array.rename({dims["column"]: _core_dims(slot, dims)[-1]})


def _with_columns_in_row_order(
    slot: Slot, matrix: xr.DataArray, row: Hashable, column: Hashable
) -> xr.DataArray:
    if column not in matrix.indexes:
        return matrix
    if row not in matrix.indexes:
        raise ValueError(f"{slot.name} has labels along {column!r} but none along {row!r}")
    rows, columns = matrix.indexes[row], matrix.indexes[column]
    if columns.equals(rows):
        return matrix
    return matrix.isel({column: _order(columns, rows, f"the rows and columns of {slot.name}")})


def _put_in_one_order(arrays: dict[Slot, xr.DataArray], dim: Hashable, dims: Dims) -> None:
    """Reorder `arrays` along `dim` to follow the first that has labels there."""
    indexes = {slot: a.get_index(dim) for slot, a in arrays.items() if dim in a.xindexes}
    if not indexes:
        return
    first, wanted = next(iter(indexes.items()))
    unlabelled = [slot for slot, a in arrays.items() if dim in a.dims and slot not in indexes]
    for slot, labels in indexes.items():
        if labels.equals(wanted):
            continue
        pair = f"{first.name} and {slot.name} along {dim!r}"
        order = _order(labels, wanted, pair)
        if unlabelled:
            raise ValueError(
                f"the labels of {pair} are in different orders, "
                f"and {unlabelled[0].name} has none to say which it follows"
            )
        indexers = {dim: order}
        if _is_square(slot) and dim == dims["variable"]:
            indexers[dims["column"]] = order
        arrays[slot] = arrays[slot].isel(indexers)


def _order(labels: Any, wanted: Any, owners: str) -> Any:
    """The permutation that turns the pandas index `labels` into `wanted`."""
    if not (labels.is_unique and wanted.is_unique):
        raise ValueError(f"the labels of {owners} differ and hold duplicates")
    order = labels.get_indexer(wanted)
    if len(labels) != len(wanted) or (order < 0).any():
        unmatched = list(labels.symmetric_difference(wanted, sort=False)[:3])
        raise ValueError(
            f"the labels of {owners} differ, for example {unmatched}; "
            "select the common ones first, as xarray.align does"
        )
    return order
