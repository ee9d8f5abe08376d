"""Binsparse over HDF5. Its dense and sparse levels have the buffers of finchlite's own."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import element_type
from finchlite.arrays.array import Array
from finchlite.driver.conversion import converted
from finchlite.errors import DTypeError, FormatError, UnsupportedError
from finchlite.io import hdf5
from finchlite.io.binsparse_descriptor import Descriptor, Level, parse, text_of
from finchlite.io.casts import cast
from finchlite.io.convert import stored_entries
from finchlite.io.source import Source
from finchlite.io.values import declared_shape, naming, shown, tensor
from finchlite.tensors.interchange import (
    checked_indices,
    checked_pointers,
    coordinate_tensor,
    is_sorted,
    parents_of,
)
from finchlite.tensors.sparse import SparseFType, SparseTensor, fill_literal
from finchlite.tensors.sparse_view import level_groups

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPES = {name: name for name in (*_INTEGERS, "float32", "float64")} | {
    "bint8": "bool",
    "complex[float32]": "complex64",
    "complex[float64]": "complex128",
}
_TYPE_NAMES = {dtype: name for name, dtype in _TYPES.items()}


def read(source: Source, dtype: np.dtype | None, mmap: bool) -> np.ndarray | Array:
    if mmap:
        raise UnsupportedError("mmap=True is for npy and safetensors, not binsparse")
    with hdf5.reading(source) as file:
        descriptor = parse(file.text("binsparse"))
        shape, order = descriptor.shape, descriptor.order
        if is_dense := not any(level.is_sparse for level in descriptor.levels):
            declared_shape(shape)
        buffers = _read_levels(file, descriptor)
        values = _read_array(file, descriptor, "values", descriptor.count)
        if is_dense:
            stored = cast(values, dtype).reshape([shape[axis] for axis in order])
            return stored.transpose(np.argsort(order))
        fill = np.zeros(1, values.dtype)
        if descriptor.has_fill:
            fill = _read_array(file, descriptor, "fill_value", 1)
    return Array(_assembled(descriptor, buffers, values, fill, dtype))


def _read_array(
    file: hdf5.Reader, descriptor: Descriptor, name: str, length: int | None
) -> np.ndarray:
    with naming(name):
        if (declared := descriptor.types.get(name)) is None:
            raise FormatError("the descriptor's data_types lacks it")
        own = str(declared)
        if is_iso := length is not None and own.startswith("iso[") and own.endswith("]"):
            own = own[4:-1]
        if own not in _TYPES:
            raise FormatError(f"it cannot have the type {shown(declared)}")
        dtype = np.dtype(_TYPES[own])
        parts = 2 if dtype.kind == "c" else 1
        try:
            data = file.vector(name, parts if is_iso else length and length * parts)
            allowed = ("uint8", "int8", "bool") if own == "bint8" else (dtype.type().real.dtype,)
            if data.dtype not in allowed or len(data) % parts:
                raise FormatError(f"the descriptor says {declared}, but it holds {data.dtype}")
            data = data.view(np.uint8) != 0 if own == "bint8" else data.view(dtype)
            return data.repeat(*declared_shape([length])) if is_iso else data
        except MemoryError:
            raise FormatError("it declares more elements than memory can hold") from None


def _read_levels(file: hdf5.Reader, descriptor: Descriptor) -> list[list[np.ndarray]]:
    """The pointers and the indices of each level, checked. A dense level has none."""
    sizes = [descriptor.shape[axis] for axis in descriptor.order]
    levels: list[list[np.ndarray]] = []
    positions, depth = 1, 0
    for is_sparse, rank in descriptor.levels:
        axes, depth = range(depth, depth + rank), depth + rank
        if not is_sparse:
            positions *= math.prod(sizes[axis] for axis in axes)
            levels.append([])
            continue
        rows: list[np.ndarray] = []
        for axis in axes:
            row = _read_array(file, descriptor, f"indices_{axis}", len(rows[0]) if rows else None)
            rows.append(checked_indices(row, sizes[axis], f"the elements of indices_{axis}"))
        pointers = np.array([0, len(rows[0])])
        if axes[0]:
            pointers = _read_array(file, descriptor, name := f"pointers_to_{axes[0]}", None)
            with naming(name):
                checked_pointers(pointers, positions, len(rows[0]))
        if not is_sorted(pointers, rows):
            names = ", ".join(f"indices_{axis}" for axis in axes)
            raise FormatError(f"{names}: the indices must be sorted, with no duplicates")
        levels.append([x.astype(np.int64, copy=False) for x in (pointers, *rows)])
        positions = len(rows[0])
    if positions != descriptor.count:
        raise FormatError(
            f"number_of_stored_values is {descriptor.count}, but the format stores {positions}"
        )
    return levels


def _assembled(
    descriptor: Descriptor,
    buffers: list[list[np.ndarray]],
    values: np.ndarray,
    fill: np.ndarray,
    dtype: np.dtype | None,
) -> SparseTensor:
    names = [
        ["dense" if not is_sparse else "coo" if rank > 1 else "list"] * rank
        for is_sparse, rank in descriptor.levels
    ]
    shape, order = descriptor.shape, descriptor.order
    format = Format(*(name for level in names for name in level), order=order)
    # In finchlite, neighbouring coo axes are one level.
    needs_merging = any(a[0] == b[0] == "coo" for a, b in pairwise(names))
    coords = _coordinates(descriptor, buffers) if descriptor.structure or needs_merging else []
    if descriptor.structure:
        coords, values = _mirrored(descriptor.structure, coords, values)
    values = cast(values, dtype)
    dtype = element_type(values.dtype)
    with naming("fill_value"):
        fill_value = cast(fill if fill.imag.any() else fill.real, dtype)[0]
    if coords:
        entries = coordinate_tensor(coords, values, shape, fill_value, order)
        if entries.ftype.format == format:
            return entries
        return converted(entries, format, dtype, fill_value, prunes=False)
    ftype = SparseFType(dtype, len(shape), levels=format, fill=fill_literal(fill_value, dtype))
    return SparseTensor(ftype, shape, (*(x for level in buffers for x in level), values))


def _coordinates(descriptor: Descriptor, buffers: list[list[np.ndarray]]) -> list[np.ndarray]:
    """Those of each stored value, found by walking from the values up to the root."""
    positions, axes, coords = np.arange(descriptor.count), list(descriptor.order), {}
    for level, own in zip(reversed(descriptor.levels), reversed(buffers), strict=True):
        for nth in range(level.rank, 0, -1):
            axis = axes.pop()
            if level.is_sparse:
                coords[axis] = own[nth][positions]
            else:
                positions, coords[axis] = np.divmod(positions, max(descriptor.shape[axis], 1))
        if level.is_sparse:
            positions = parents_of(own[0])[positions]
    return [coords[axis] for axis in sorted(coords)]


def _mirrored(
    structure: str, coords: list[np.ndarray], values: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """The entries of both triangles."""
    rows, columns = coords
    if (wrong := rows < columns if structure.endswith("lower") else rows > columns).any():
        entry = int(rows[wrong][0]), int(columns[wrong][0])
        raise FormatError(f"it is {structure}, but stores {entry}, in the other triangle")
    others = values[is_off := rows != columns]
    if structure.startswith("hermitian"):
        if values.dtype.kind != "c":
            raise FormatError(f"a {structure} matrix must be complex, not {values.dtype}")
        others = others.conj()
    elif structure.startswith("skew"):
        kind = values.dtype.kind
        if (others == np.iinfo(values.dtype).min if kind == "i" else others * (kind in "bu")).any():
            raise FormatError(f"it is {structure}, but {values.dtype} cannot hold a negated value")
        others = others if kind == "b" else -others
    both = [np.append(rows, columns[is_off]), np.append(columns, rows[is_off])]
    return both, np.append(values, others)


def write(stream: Any, x: Any) -> None:
    x = tensor(x)
    if x.dtype.name not in _TYPE_NAMES:
        raise DTypeError(
            f"Binsparse cannot hold {x.dtype}; it has bool, integers of 8 to 64 bits, float32, "
            "float64, complex64 and complex128"
        )
    if isinstance(x, Array):
        levels, order, count, arrays = _sparse_arrays(x)
    else:
        is_by_columns = x.ndim == 2 and np.isfortran(x)
        order = (1, 0) if is_by_columns else tuple(range(x.ndim))
        levels = [Level(False, x.ndim)] if x.ndim > 2 else [Level(False, 1)] * x.ndim
        count, arrays = x.size, {"values": cast(x.transpose(order), None).reshape(-1)}
    types = {name: _TYPE_NAMES[array.dtype.name] for name, array in arrays.items()}
    if len(arrays["values"]) != count:
        types["values"] = f"iso[{types['values']}]"
    descriptor = Descriptor(x.shape, tuple(levels), order, count, types, "fill_value" in arrays)
    vectors = {
        name: array.view(np.uint8 if array.dtype == bool else array.real.dtype)
        for name, array in arrays.items()
    }
    hdf5.write(stream, {"binsparse": text_of(descriptor)}, vectors)


def _sparse_arrays(x: Array) -> tuple[list[Level], tuple[int, ...], int, dict[str, np.ndarray]]:
    """The levels, their order, the number of stored values, and the arrays by name."""
    storage = x.storage
    if not isinstance(storage, SparseTensor) or not {*x.format.levels} <= {"dense", "list", "coo"}:
        coords, values = stored_entries(x)
        storage = coordinate_tensor(list(coords), values, x.shape, x.fill_value, x.format.order)
    format, buffers = storage.ftype.format, iter(storage.buffers)
    arrays: dict[str, np.ndarray] = {}
    levels, depth, count = [], 0, 1
    for _, axes in level_groups(format):
        levels.append(level := Level(format.levels[depth] != "dense", len(axes)))
        if level.is_sparse:
            pointers = next(buffers)[: count + 1]
            count = int(pointers[-1])
            arrays |= {f"pointers_to_{depth}": pointers} if depth else {}
            arrays |= {f"indices_{depth + n}": next(buffers)[:count] for n in range(level.rank)}
        else:
            count *= x.shape[axes[0]]
        depth += level.rank
    arrays["values"] = np.ones(1, x.dtype) if format.pattern else next(buffers)[:count]
    if x.fill_value != 0:
        arrays["fill_value"] = np.full(1, x.fill_value, x.dtype)
    return levels, format.order, count, arrays
