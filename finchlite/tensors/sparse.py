"""Sparse and structured storage: the buffers of each level, and the values."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from finchlite.algebra.formats import LEVELS, Format
from finchlite.algebra.ftypes import INT64, convert, kind_of
from finchlite.codegen.frame import address_of
from finchlite.errors import FormatError, UnsupportedError
from finchlite.lowering.builder import Builder
from finchlite.lowering.protocol import StorageFType, View
from finchlite.pickling import aligned
from finchlite.symbolic.expressions import Expression, Literal, Variable
from finchlite.symbolic.limits import SPARSE_RANK
from finchlite.tensors.sparse_view import SparseView, level_groups


def fill_literal(value: Any, dtype: np.dtype) -> Literal:
    """Fill values compare by value, so each has one form: there is one NaN, and no -0.0."""
    value = convert(value, dtype)
    if kind_of(dtype) in "fc":
        parts = [
            np.nan if np.isnan(part) else float(part) + 0.0 for part in (value.real, value.imag)
        ]
        value = convert(complex(*parts) if dtype.kind == "c" else parts[0], dtype)
    return Literal(value)


@dataclass(frozen=True, repr=False)
class SparseFType(StorageFType):
    _: KW_ONLY
    levels: Format
    #: Inside a kernel it may be a scalar. The tensor that is returned then has that one's value.
    fill: Literal | Variable
    index_type: np.dtype = INT64.dtype

    def __post_init__(self) -> None:
        SPARSE_RANK.require(self.ndim)
        if self.levels.pattern and self.fill_value != 0:
            raise FormatError(f"the fill value of a pattern must be 0, not {self.fill}")

    def __repr__(self) -> str:
        fill = self.fill if self.fill_value is None else self.fill_value
        return f"{self.format} of {self.element_type} (fill {fill}, {self.index_type} indices)"

    @property
    def format(self) -> Format:
        return self.levels

    @property
    def is_row_parallel(self) -> bool:
        return self.levels.levels == ("dense", "list") and not self.levels.pattern

    @property
    def fill_value(self) -> Any:
        return self.fill.value if isinstance(self.fill, Literal) else None

    @property
    def unit_axis(self) -> int | None:
        return self.levels.order[-1] if LEVELS[self.levels.levels[-1]].is_contiguous else None

    def parameter(self, code: Builder, name: str, writable: bool) -> View:
        if writable and (self.levels.pattern or self.levels.has_runs):
            raise UnsupportedError(
                f"{name} is {self.format}, which does not store a value for each element, so it "
                "cannot be updated in place; convert it to csr or coo"
            )
        shape = [code.names.variable(f"{name}_size{a}", INT64) for a in range(self.ndim)]
        return SparseView(
            code, name, self.format, self.fill, shape, self.index_type, writable, False
        )

    def allocate(self, code: Builder, tensor: Variable, shape: Sequence[Expression]) -> View:
        view = SparseView(
            code, tensor.name, self.format, self.fill, shape, self.index_type, True, True
        )
        view.allocate(code)
        return view

    def flatten(self, tensor: "SparseTensor") -> tuple[Any, ...]:
        return *tensor.buffers, *tensor.shape

    @cached_property
    def _buffer_count(self) -> int:
        count = sum(len(kind.buffer_names(len(axes))) for kind, axes in level_groups(self.format))
        return count + (not self.format.pattern)

    @cached_property
    def key(self) -> str:
        return f"{self!r} {self.ndim} {self.fill}"

    def rebuild(self, fields: Iterator[Any]) -> "SparseTensor":
        buffers = tuple(islice(fields, self._buffer_count))
        shape, ftype = tuple(int(next(fields)) for _ in range(self.ndim)), self
        if isinstance(self.fill, Variable):
            ftype = replace(self, fill=fill_literal(next(fields), self.element_type))
        return SparseTensor(ftype, shape, buffers)


@dataclass(frozen=True, eq=False)
class SparseTensor:
    """Its buffers are trusted: whoever makes one has validated them, or is a kernel."""

    ftype: SparseFType
    shape: tuple[int, ...]
    #: Those of each level, outermost first, and then the values, unless it is a pattern.
    buffers: tuple[np.ndarray, ...]
    #: Whether they are a SciPy matrix's, and so can be trusted only until the present call returns.
    is_borrowed: bool = False

    def __reduce__(self) -> Any:
        return _unpickled, (self.ftype, self.shape, self.buffers)

    @cached_property
    def signature(self) -> tuple[Any, ...]:
        """The FType and the shape, in a form that is quick to hash."""
        return self.ftype.key, self.shape

    @cached_property
    def addresses(self) -> tuple[int, ...]:
        return tuple(map(address_of, self.buffers))

    def widened(self) -> "SparseTensor":
        """With int64 indices."""
        count = len(self.buffers) - (not self.ftype.format.pattern)
        indices = (x.astype(np.int64) if x.dtype == np.int32 else x for x in self.buffers[:count])
        return SparseTensor(
            replace(self.ftype, index_type=INT64.dtype),
            self.shape,
            (*indices, *self.buffers[count:]),
        )

    def owned(self) -> "SparseTensor":
        """With buffers that are safe to keep."""
        return self.copy() if self.is_borrowed else self

    def copy(self) -> "SparseTensor":
        return SparseTensor(self.ftype, self.shape, tuple(buffer.copy() for buffer in self.buffers))

    def longest_fiber(self, axis: int) -> int:
        """A bound on how many entries have the same index on an axis."""
        if axis not in self._longest:
            self._longest[axis] = self.stored
            if self.ftype.format.levels == ("dense", "list"):
                pointers, indices = self.buffers[:2]
                if axis == self.ftype.axes[0]:
                    self._longest[axis] = int(np.diff(pointers).max(initial=0))
                elif self.shape[axis] <= 4 * len(indices):
                    self._longest[axis] = int(np.bincount(indices).max(initial=0))
        return self._longest[axis]

    @cached_property
    def largest_fiber(self) -> int:
        """The most entries under one outermost index, or 1 if that is not quick to say."""
        match self.ftype.format.levels:
            case "dense", "list", *_:
                bounds = self.buffers[0]
            case "list", "list", *_:
                bounds = self.buffers[2]
            case "coo", "coo", *_:
                bounds = np.flatnonzero(np.diff(self.buffers[1], prepend=-1, append=-1))
            case _:
                return 1
        return int(np.diff(bounds).max(initial=1))

    @cached_property
    def _longest(self) -> dict[int, int]:
        return {}

    @cached_property
    def stored(self) -> int:
        """How many entries have a place in storage. A run counts as one."""
        count, rest = 1, list(self.buffers)
        for kind, axes in level_groups(self.ftype.format):
            own = {name: rest.pop(0) for name in kind.buffer_names(len(axes))}
            is_last = axes[-1] == self.ftype.format.order[-1]
            count = kind.stored(own, count, self.shape[axes[0]], is_last)
        return count


def _unpickled(ftype: SparseFType, shape: tuple[int, ...], buffers: Any) -> SparseTensor:
    return SparseTensor(ftype, shape, tuple(map(aligned, buffers)))
