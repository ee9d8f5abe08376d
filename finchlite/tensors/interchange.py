"""Sparse storage from SciPy and from coordinates. This is where storage is validated."""

from collections.abc import Sequence
from functools import lru_cache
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
        raise FormatError(f"the shape {shape} has a negative size")
    if max(shape, default=0) > MAX_AXIS:
        raise UnsupportedError(f"an axis can have at most 2**56 indices, but the shape is {shape}")
    return shape


def coordinate_tensor(
    coords: Sequence[Any],
    values: Any,
    shape: Sequence[int],
    fill: Any,
    order: Sequence[int],
    dense_rank: int = 0,
) -> SparseTensor:
    """A coo tensor with its axes in this order. Duplicates are summed.

    The last `dense_rank` axes have no coordinates: each value is a dense array over them.
    """
    shape = checked_shape(shape)
    rank = len(shape) - dense_rank
    if not dense_rank:
        values = _flat(values, "the values")
    elif values.shape[1:] != shape[rank:]:
        raise FormatError(f"each value must have the shape {shape[rank:]}, not {values.shape[1:]}")
    if len(coords) != rank or not rank:
        raise FormatError(f"there are {len(coords)} rows of coordinates for the shape {shape}")
    rows = [
        checked_indices(row, size, f"the coordinates on axis {axis}")
        for axis, (row, size) in enumerate(zip(coords, shape[:rank], strict=True))
    ]
    if any(len(row) != len(values) for row in rows):
        raise FormatError(
            f"there are {len(values)} values, but {[len(row) for row in rows]} coordinates"
        )
    rows = [rows[axis].astype(np.int64) for axis in order[:rank]]
    permutation = _sorting(rows, [shape[axis] for axis in order[:rank]])
    rows, values = [row[permutation] for row in rows], values[permutation]
    is_new = np.ones(len(values), bool)
    is_new[1:] = np.logical_or.reduce([row[1:] != row[:-1] for row in rows])
    if not is_new.all():
        wide = number(values.dtype).widened.dtype
        rows = [row[is_new] for row in rows]
        values = np.add.reduceat(
            values.astype(wide, copy=False), np.flatnonzero(is_new), dtype=wide
        ).astype(values.dtype, copy=False)
    format = Format(*["coo"] * rank, *["dense"] * dense_rank, order=order)
    ftype = SparseFType(
        values.dtype, len(shape), levels=format, fill=fill_literal(fill, values.dtype)
    )
    return SparseTensor(ftype, shape, (np.array([0, len(values)]), *rows, values.reshape(-1)))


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
    return compressed_tensor(format, shape, pointers, indices, matrix.data[: len(indices)], 0)


def compressed_tensor(
    format: Format,
    shape: tuple[int, ...],
    pointers: np.ndarray,
    indices: np.ndarray,
    values: Any,
    fill: Any,
) -> SparseTensor:
    """CSR or CSC that borrows checked pointers and indices, or coo if those are not sorted."""
    if len(values := _flat(values, "the values")) != len(indices):
        raise FormatError(f"there are {len(indices)} indices for {len(values)} values")
    if not is_sorted(pointers, [indices]):  # SciPy's own flag for this may be stale
        coords = parents_of(pointers), indices
        return coordinate_tensor(
            [coords[axis] for axis in format.order], values, shape, fill, format.order
        )
    index_type = np.dtype(np.int32 if pointers.dtype == indices.dtype == np.int32 else np.int64)
    buffers = *(np.ascontiguousarray(x, index_type) for x in (pointers, indices)), values
    ftype = matrix_ftype(format, values.dtype, fill, index_type)
    return SparseTensor(ftype, shape, buffers, is_borrowed=True)


@lru_cache(maxsize=256, typed=True)
def matrix_ftype(format: Format, dtype: np.dtype, fill: Any, index_type: np.dtype) -> SparseFType:
    return SparseFType(
        dtype, 2, levels=format, fill=fill_literal(fill, dtype), index_type=index_type
    )


def is_sorted(pointers: np.ndarray, rows: Sequence[np.ndarray]) -> bool:
    """Whether the coordinates ascend within each fiber, with no duplicates."""
    ascends = np.ones(len(rows[-1]) + 1, bool)
    np.greater(rows[-1][1:], rows[-1][:-1], out=ascends[1:-1])
    for row in reversed(rows[:-1]):
        ascends[1:-1] = (row[1:] > row[:-1]) | ((row[1:] == row[:-1]) & ascends[1:-1])
    ascends[pointers.astype(np.intp, copy=False)] = True
    return bool(ascends.all())


def parents_of(pointers: np.ndarray) -> np.ndarray:
    """The fiber that each entry is in."""
    return np.repeat(np.arange(len(pointers) - 1), np.diff(pointers).astype(np.int64, copy=False))


def checked_pointers(pointers: Any, fibers: int, count: int | None = None) -> np.ndarray:
    """With a `count` of entries, they must end there."""
    pointers = checked_indices(pointers, 2**63, "the pointers")
    if len(pointers) != fibers + 1 or pointers[0] != 0 or (pointers[1:] < pointers[:-1]).any():
        raise FormatError(
            f"the row or column pointers must be {fibers + 1} numbers that ascend from 0"
        )
    if count not in (None, pointers[-1]):
        raise FormatError(f"the pointers describe {pointers[-1]} entries, but there are {count}")
    return pointers


def _compressed(matrix: Any, fibers: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    pointers = checked_pointers(matrix.indptr, fibers)
    if not (np.ndim(matrix.indices) == 1 <= np.ndim(matrix.data)):
        raise FormatError("the indices and the values must be arrays, with an item for each entry")
    if (count := pointers[-1]) > min(len(matrix.indices), len(matrix.data)):
        raise FormatError(
            f"the pointers describe {count} entries, but there are "
            f"{len(matrix.indices)} indices and {len(matrix.data)} values"
        )
    if len(matrix.indices) != len(matrix.data):
        raise FormatError(f"there are {len(matrix.indices)} indices for {len(matrix.data)} values")
    return pointers, checked_indices(matrix.indices[:count], size, "the indices")


def _flat(values: Any, what: str) -> np.ndarray:
    values = as_numpy(values)
    if values.ndim != 1:
        raise FormatError(f"{what} must be one-dimensional, but have the shape {values.shape}")
    return np.ascontiguousarray(values, element_type(values.dtype))


def checked_indices(row: Any, size: int, what: str) -> np.ndarray:
    row = _flat(row, what)
    if len(row) and row.dtype.kind not in "iu":
        raise FormatError(f"{what} must be integers, not {row.dtype}")
    if not len(row) or row.view(f"u{row.itemsize}").max() < min(size, 1 << 8 * row.itemsize - 1):
        return row  # as an unsigned number, a negative one is too large
    for index in (int(row.min()), int(row.max())):
        if not 0 <= index < size:
            raise FormatError(f"{what} must be at least 0 and less than {size}, but one is {index}")
    return row
