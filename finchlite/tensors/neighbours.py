"""Sparse storage from pydata's `sparse` and from PyTorch. Neither package is imported."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from finchlite.algebra.formats import resolve
from finchlite.errors import FormatError
from finchlite.tensors.buffer import as_numpy
from finchlite.tensors.dense import BufferizedNDArray
from finchlite.tensors.dlpack import untracked
from finchlite.tensors.interchange import (
    checked_indices,
    checked_pointers,
    checked_shape,
    compressed_tensor,
    coordinate_tensor,
    parents_of,
)
from finchlite.tensors.sparse import SparseTensor

_BASES = {("sparse", "SparseArray"), ("torch", "Tensor")}


@lru_cache(maxsize=256)
def _package(kind: type) -> str | None:
    names = ((str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__)
    return next((name[0] for name in names if name in _BASES), None)


def is_neighbour(value: Any) -> bool:
    """Whether a value is a sparse array of pydata's `sparse` or of PyTorch."""
    package = _package(type(value))  # type: ignore[arg-type]
    return package == "sparse" or (package == "torch" and "sparse" in str(value.layout))


def from_neighbour(array: Any) -> SparseTensor | BufferizedNDArray:
    """A validated copy. It is dense only if the array has no sparse axis."""
    read = _from_pydata if _package(array.__class__) == "sparse" else _from_torch
    return read(array, checked_shape(array.shape))


def _from_pydata(array: Any, shape: tuple[int, ...]) -> SparseTensor | BufferizedNDArray:
    fill = array.fill_value
    if isinstance(array.data, dict):  # DOK
        if any(not isinstance(key, tuple) or len(key) != len(shape) for key in array.data):
            raise FormatError(f"each key of this DOK must be a tuple of {len(shape)} indices")
        rows = [[key[axis] for key in array.data] for axis in range(len(shape))]
        return _from_entries(rows, np.array([*array.data.values()], array.dtype), shape, fill)
    if not hasattr(array, "indptr"):  # COO
        return _from_entries(array.coords, array.data, shape, fill)
    if len(shape) < 2:  # a GCXS of this rank has no pointers
        return _from_entries([array.indices] * len(shape), array.data, shape, fill)
    outer = list(array.compressed_axes or ())
    inner = [axis for axis in range(len(shape)) if axis not in outer]
    if not outer or not inner or len(outer) + len(inner) != len(shape):
        raise FormatError(f"the shape {shape} cannot have the compressed axes {tuple(outer)}")
    sizes = [[shape[axis] for axis in axes] for axes in (outer, inner)]
    indices = checked_indices(array.indices, min(math.prod(sizes[1]), 2**63), "the indices")
    pointers = checked_pointers(array.indptr, math.prod(sizes[0]), len(indices))
    if len(shape) == 2:
        format = resolve("csc" if outer[0] else "csr", 2)
        return compressed_tensor(format, shape, pointers, indices, array.data, fill).owned()
    coords = [*_unravel(parents_of(pointers), sizes[0]), *_unravel(indices, sizes[1])]
    return _from_entries([coords[n] for n in np.argsort(outer + inner)], array.data, shape, fill)


def _from_torch(tensor: Any, shape: tuple[int, ...]) -> SparseTensor | BufferizedNDArray:
    tensor = untracked(tensor)
    layout = str(tensor.layout).removeprefix("torch.sparse_")
    if layout == "coo":
        # The public methods refuse a tensor that is not coalesced.
        coords, values = as_numpy(tensor._indices()), as_numpy(tensor._values())
        return _from_entries(coords, values, shape, 0, tensor.dense_dim())
    by_rows, has_blocks = layout.endswith("r"), layout.startswith("b")
    pointers = as_numpy(tensor.crow_indices() if by_rows else tensor.ccol_indices())
    indices = as_numpy(tensor.col_indices() if by_rows else tensor.row_indices())
    values, rank = as_numpy(tensor.values()), max(pointers.ndim - 1, 0)
    batch, matrix, trailing = shape[:rank], shape[rank : rank + 2], shape[rank + 2 :]
    block = values.shape[rank + 1 : rank + 3] if has_blocks else (1, 1)
    if not (
        len(matrix) == len(block) == 2
        and pointers.ndim == indices.ndim > 0
        and pointers.shape[:-1] == indices.shape[:-1] == batch
        and values.shape == indices.shape + block * has_blocks + trailing
    ):
        raise FormatError(
            f"pointers of shape {pointers.shape}, indices of shape {indices.shape} and values of "
            f"shape {values.shape} do not make a {layout} tensor of shape {shape}"
        )
    if 0 in block or np.remainder(matrix, block).any():
        raise FormatError(f"blocks of {block} do not tile the shape {matrix}")
    fibers, size = np.floor_divide(matrix, block).tolist()[:: 1 if by_rows else -1]
    count, indices = indices.shape[-1], checked_indices(indices.ravel(), size, "the indices")
    pointers = pointers.reshape(math.prod(batch), pointers.shape[-1])
    checked = [checked_pointers(own, fibers, count) for own in pointers]
    if len(shape) == 2 and not has_blocks:
        return compressed_tensor(resolve(layout, 2), shape, pointers[0], indices, values, 0).owned()
    outer = np.concatenate([np.empty(0, np.int64), *map(parents_of, checked)])
    matrices = np.arange(len(checked)).repeat(count)
    rows = [*_unravel(matrices, batch), *((outer, indices) if by_rows else (indices, outer))]
    if has_blocks and len(indices):
        rows = [row.astype(np.int64).repeat(math.prod(block)) for row in rows]
        for axis, offsets in enumerate(np.indices(block).reshape(2, -1)):
            rows[rank + axis] = rows[rank + axis] * block[axis] + np.tile(offsets, len(indices))
    return _from_entries(rows, values.reshape(len(rows[0]), *trailing), shape, 0, len(trailing))


def _from_entries(
    coords: Any, values: Any, shape: tuple[int, ...], fill: Any, dense_rank: int = 0
) -> SparseTensor | BufferizedNDArray:
    """Each value is an array over the last `dense_rank` axes."""
    if len(shape) > dense_rank:
        return coordinate_tensor(coords, values, shape, fill, range(len(shape)), dense_rank)
    if not len(values := np.atleast_1d(values)) and shape:
        return coordinate_tensor([[]] * len(shape), values.ravel(), shape, fill, range(len(shape)))
    if values.shape[1:] != shape:
        raise FormatError(f"values of shape {values.shape} do not make a tensor of shape {shape}")
    # With no sparse axis, each value is the whole array.
    total = values.sum(0, values.dtype) if len(values) else fill
    return BufferizedNDArray.from_numpy(np.array(total, values.dtype))


def _unravel(positions: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    """NumPy's `unravel_index` refuses no axes, and sizes with a huge product."""
    rows: list[np.ndarray] = []
    for size in reversed(sizes):
        positions, row = np.divmod(positions.astype(np.int64, copy=False), max(size, 1))
        rows.insert(0, row)
    return rows
