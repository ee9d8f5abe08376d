"""Sparse storage from SciPy and from coordinates. This is where storage is validated."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from finchlite.algebra.formats import Format, resolve
from finchlite.algebra.ftypes import element_type, number
from finchlite.errors import FormatError, UnsupportedError
from finchlite.tensors.buffer import as_numpy, integer
from finchlite.tensors.sparse import SparseFType, SparseTensor, fill_literal

#: Longer axes would leave no room for the arithmetic on their indices.
MAX_AXIS = 2**56


def is_scipy(value: object) -> bool:
    return is_scipy_class(type(value))


def is_scipy_class(kind: type) -> bool:
    return any(base.__name__ == "_spbase" for base in kind.__mro__)


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    shape = tuple(map(integer, shape))
    if min(shape, default=0) < 0:
        raise FormatError(f"no tensor has the shape {shape}")
    if max(shape, default=0) > MAX_AXIS:
        raise UnsupportedError(f"an axis has at most 2**56 indices, but the shape is {shape}")
    return shape


def coordinate_tensor(
    coords: Sequence[Any], values: Any, shape: Sequence[int], fill: Any, order: Sequence[int]
) -> SparseTensor:
    """A coo tensor with its axes in this order. Duplicates are summed."""
    shape, values = checked_shape(shape), _flat(values, "the values")
    if len(coords) != len(shape) or not shape:
        raise FormatError(f"there are {len(coords)} rows of coordinates for the shape {shape}")
    rows = [
        _indices(row, size, f"the coordinates on axis {axis}")
        for axis, (row, size) in enumerate(zip(coords, shape, strict=True))
    ]
    if any(len(row) != len(values) for row in rows):
        raise FormatError(
            f"there are {len(values)} values, but {[len(row) for row in rows]} coordinates"
        )
    rows = [rows[axis].astype(np.int64) for axis in order]
    permutation = _sorting(rows, [shape[axis] for axis in order])
    rows, values = [row[permutation] for row in rows], values[permutation]
    is_new = np.ones(len(values), bool)
    is_new[1:] = np.logical_or.reduce([row[1:] != row[:-1] for row in rows])
    if not is_new.all():
        wide = number(values.dtype).widened.dtype
        rows = [row[is_new] for row in rows]
        values = np.add.reduceat(
            values.astype(wide, copy=False), np.flatnonzero(is_new), dtype=wide
        ).astype(values.dtype, copy=False)
    format = Format(*["coo"] * len(shape), order=order)
    ftype = SparseFType(
        values.dtype, len(shape), levels=format, fill=fill_literal(fill, values.dtype)
    )
    return SparseTensor(ftype, shape, (np.array([0, len(values)]), *rows, values))


def _sorting(rows: list[np.ndarray], sizes: list[int]) -> np.ndarray:
    if np.prod(sizes, dtype=float) >= 2.0**62:
        return np.lexsort(rows[::-1])
    keys = rows[0]
    for row, size in zip(rows[1:], sizes[1:], strict=True):
        keys = keys * size + row
    return np.argsort(keys, kind="stable")


def from_scipy(matrix: Any) -> SparseTensor:
    """Canonical CSR and CSC keep their memory. Anything else gives coo, in the nearest order."""
    shape = checked_shape(matrix.shape)
    if matrix.format not in ("csr", "csc") or len(shape) != 2:
        if matrix.format == "bsr":
            _compressed(matrix, shape[0] // matrix.blocksize[0], shape[1] // matrix.blocksize[1])
        try:
            entries = matrix if matrix.format == "coo" else matrix.tocoo(copy=True)
        except (ValueError, IndexError) as error:
            raise FormatError(f"this {matrix.format} matrix is inconsistent: {error}") from None
        return coordinate_tensor(entries.coords, entries.data, shape, 0, range(len(shape)))
    format = resolve(matrix.format, 2)
    pointers, indices = _compressed(matrix, *(shape[axis] for axis in format.order))
    values = _flat(matrix.data, "the values")[: len(indices)]
    # SciPy's own flag for this may be stale.
    ascends = np.ones(len(indices) + 1, bool)
    ascends[1:-1] = indices[1:] > indices[:-1]
    ascends[pointers] = True
    if not ascends.all():
        coords = np.repeat(np.arange(len(pointers) - 1), np.diff(pointers)), indices
        return coordinate_tensor(
            [coords[axis] for axis in format.order], values, shape, 0, format.order
        )
    index_type = np.dtype(np.int32 if pointers.dtype == indices.dtype == np.int32 else np.int64)
    ftype = SparseFType(
        values.dtype, 2, levels=format, fill=fill_literal(0, values.dtype), index_type=index_type
    )
    buffers = *(np.require(x, index_type, ["C", "A"]) for x in (pointers, indices)), values
    return SparseTensor(ftype, shape, buffers, is_borrowed=True)


def _compressed(matrix: Any, fibers: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    pointers = _indices(matrix.indptr, 2**63, "the pointers")
    if not (np.ndim(matrix.indices) == 1 <= np.ndim(matrix.data)):
        raise FormatError("the indices and the values must be arrays, with an item for each entry")
    if len(pointers) != fibers + 1 or pointers[0] != 0 or (pointers[1:] < pointers[:-1]).any():
        raise FormatError(f"the pointers must be {fibers + 1} numbers that ascend from 0")
    if (count := pointers[-1]) > min(len(matrix.indices), len(matrix.data)):
        raise FormatError(
            f"the pointers promise {count} entries, but there are "
            f"{len(matrix.indices)} indices and {len(matrix.data)} values"
        )
    if len(matrix.indices) != len(matrix.data):
        raise FormatError(f"there are {len(matrix.indices)} indices for {len(matrix.data)} values")
    return pointers, _indices(matrix.indices[:count], size, "the indices")


def _flat(values: Any, what: str) -> np.ndarray:
    values = as_numpy(values)
    if values.ndim != 1:
        raise FormatError(f"{what} must be one-dimensional, but have the shape {values.shape}")
    return np.require(values, element_type(values.dtype), ["C", "A"])


def _indices(row: Any, size: int, what: str) -> np.ndarray:
    row = _flat(row, what)
    if len(row) and row.dtype.kind not in "iu":
        raise FormatError(f"{what} must be integers, not {row.dtype}")
    for index in (int(row.min()), int(row.max())) if len(row) else ():
        if not 0 <= index < size:
            raise FormatError(f"{index}, among {what}, is outside the range from 0 to {size}")
    return row
