"""Sparse tensors as lists of entries, for operations that only move entries or choose among them.

Time and memory go by the entries of the operands and of the result, never by a shape.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import convert, same_value
from finchlite.driver.conversion import converted, entries
from finchlite.errors import UnsupportedError
from finchlite.notation.messages import allocating
from finchlite.tensors.interchange import checked_shape, coordinate_tensor
from finchlite.tensors.sparse import SparseTensor


def differs(values: np.ndarray, fill: Any) -> np.ndarray:
    """Which of these values are not the fill."""
    return values == values if np.isnan(fill) else values != fill


def raveled(coords: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """The positions in row-major order, as Python's integers if int64 is too short for them."""
    positions = np.zeros(len(coords[0]), np.int64 if math.prod(shape) < 2**63 else object)
    for row, size in zip(coords, shape, strict=True):
        positions = positions * size + row.astype(positions.dtype)
    return positions


def unraveled(positions: np.ndarray, shape: Sequence[int]) -> list[np.ndarray]:
    coords: list[np.ndarray] = []
    for size in reversed(shape):
        coords.insert(0, (positions % max(size, 1)).astype(np.int64))
        positions = positions // max(size, 1)
    return coords


def positions_in(indices: range, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where in a range each coordinate lies, and whether it does."""
    at, rest = np.divmod(row - indices.start, indices.step)
    return at, (rest == 0) & (at >= 0) & (at < len(indices))


@dataclass(frozen=True)
class Entries:
    """Unsorted entries, without duplicates."""

    coords: Sequence[np.ndarray]
    values: np.ndarray
    shape: tuple[int, ...]
    fill: Any

    @classmethod
    def of(cls, tensor: Any) -> Self:
        return cls(*entries(tensor), tuple(tensor.shape), tensor.ftype.fill_value)

    @classmethod
    def beside(cls, x: Any, fill: Any, dtype: np.dtype) -> Self:
        """Those of a dense or sparse operand that is to join a tensor of this fill and dtype."""
        if isinstance(x, np.ndarray):
            coords = np.nonzero(differs(values := convert(x, dtype), fill))
            return cls(coords, values[coords], x.shape, fill)
        own = cls.of(x)
        if math.prod(own.shape) and not same_value(convert(own.fill, dtype), fill):
            raise UnsupportedError(
                f"sparse arrays with the fills {fill} and {own.fill} would give a dense result; "
                "call to_numpy() on one of them"
            )
        return cls(own.coords, convert(own.values, dtype), own.shape, fill)

    @classmethod
    def joined(cls, parts: Sequence["Entries"], shape: tuple[int, ...]) -> Self:
        coords = [np.concatenate(rows) for rows in zip(*(x.coords for x in parts), strict=True)]
        return cls(coords, np.concatenate([x.values for x in parts]), shape, parts[0].fill)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        return replace(self, coords=[x[chosen] for x in self.coords], values=self.values[chosen])

    def moved(self, axis: int, row: np.ndarray, size: int) -> Self:
        """With other coordinates on one axis."""
        return self.spliced(slice(axis, axis + 1), [row], (size,))

    def spliced(self, axes: slice, rows: Sequence[np.ndarray], sizes: Sequence[int]) -> Self:
        coords, shape = list(self.coords), list(self.shape)
        coords[axes], shape[axes] = rows, sizes
        return replace(self, coords=coords, shape=checked_shape(shape))

    def repeated(self, counts: Any) -> tuple[Self, np.ndarray]:
        """Each entry so many times, and the number of each copy."""
        counts = np.broadcast_to(counts, len(self.values))
        with allocating("the entries of the result", [int(counts.sum(dtype=float))]):
            sources = np.repeat(np.arange(len(counts)), counts)
        return self[sources], np.arange(len(sources)) - (np.cumsum(counts) - counts)[sources]

    def tiled(self, repetitions: Sequence[int]) -> Self:
        result = self
        for axis, count in enumerate(repetitions):
            if count != 1:
                (result, copy), size = result.repeated(count), result.shape[axis]
                result = result.moved(axis, result.coords[axis] + copy * size, count * size)
        return result

    def reshaped(self, shape: tuple[int, ...]) -> Self:
        coords = unraveled(raveled(self.coords, self.shape), checked_shape(shape))
        return replace(self, coords=coords, shape=shape)

    def stored_like(self, tensor: Any) -> SparseTensor:
        """In the format of another tensor, if it has the same rank."""
        format = tensor.ftype.format
        if len(format.levels) != len(self.shape):
            return self.stored_near(tensor)
        if format.pattern and (self.fill or self.values.dtype != bool):
            format = Format(*format.levels, order=format.order)
        return self.stored(format)

    def stored_near(self, tensor: Any) -> SparseTensor:
        """In a CSR-like or COO format whose memory is of the order of another tensor's."""
        source = tensor.ftype.format
        levels = ["coo" if set(source.levels) == {"coo"} else "list"] * len(self.shape)
        most = 4 * max(*tensor.shape, len(self.values))
        if len(levels) == 2 and source.has_dense_level and self.shape[0] <= most:
            levels[0] = "dense"
        return self.stored(Format(*levels))

    def stored(self, format: Format) -> SparseTensor:
        tensor = coordinate_tensor(self.coords, self.values, self.shape, self.fill, format.order)
        if tensor.ftype.format == format:
            return tensor
        return converted(tensor, format, self.values.dtype, self.fill)
