"""Dense memory as a regrouped kernel sees it: with an axis for each loop that moves through it.

An axis may stand for several of the array's own. If no one stride steps through them, it has a
table of offsets, so that a contraction of any rank is one of matrices.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from finchlite.algebra.ftypes import INT64, BufferFType, element_type
from finchlite.assembly.nodes import Load
from finchlite.lowering.builder import Builder
from finchlite.lowering.protocol import StorageFType, View
from finchlite.symbolic.expressions import Expression, Variable, constant
from finchlite.tensors.dense import BufferizedNDArray
from finchlite.tensors.dense_view import DenseView


class Axis(NamedTuple):
    """The sizes and strides, in elements, that it stands for, outermost first."""

    parts: tuple[tuple[int, int], ...]
    #: Whether the code may depend on its size.
    is_fixed: bool = False
    #: Whether it has a table even if one stride would do.
    needs_table: bool = False

    @property
    def size(self) -> int:
        return reduce(lambda size, part: size * part[0], self.parts, 1)

    @property
    def stride(self) -> int | None:
        inner = self.parts[1:]
        is_even = all(a[1] == b[0] * b[1] for a, b in zip(self.parts, inner, strict=False))
        return self.parts[-1][1] if is_even and not self.needs_table else None

    def offsets(self) -> np.ndarray:
        return reduce(
            np.add.outer, (np.arange(size) * stride for size, stride in self.parts)
        ).ravel()


@dataclass(frozen=True, repr=False)
class MappedFType(StorageFType):
    is_random_write = True

    _: KW_ONLY
    #: None where it is known only at run time.
    sizes: tuple[int | None, ...]
    strides: tuple[int | None, ...]
    tabled: frozenset[int]

    def __repr__(self) -> str:
        axes = [
            "table" if a in self.tabled else str(size or ":") for a, size in enumerate(self.sizes)
        ]
        is_strided = self.ndim and self.unit_axis is None
        return f"{self.element_type}[{', '.join(axes) or '()'}]{' strided' * bool(is_strided)}"

    @property
    def unit_axis(self) -> int | None:
        return self.ndim - 1 if self.strides[-1:] == (1,) else None

    def parameter(self, code: Builder, name: str, writable: bool) -> View:
        fields = [
            buffer := Variable(name, BufferFType(self.element_type, writable)),
            offset := code.scalar(f"{name}_offset"),
        ]

        def known(value: int | None, hint: str) -> Expression:
            if value is not None:
                return constant(value)
            fields.append(code.scalar(f"{name}_{hint}"))
            return fields[-1]

        shape = tuple(known(size, f"size{a}") for a, size in enumerate(self.sizes))
        strides = tuple(
            known(0 if a in self.tabled else x, f"stride{a}") for a, x in enumerate(self.strides)
        )
        tables = {
            a: code.names.variable(f"{name}_offsets{a}", BufferFType(INT64.dtype, False))
            for a in sorted(self.tabled)
        }
        return _MappedView(
            buffer,
            shape,
            tuple(range(self.ndim)),
            offset,
            strides,
            False,
            (*fields, *tables.values()),
            tables,
        )

    def flatten(self, tensor: "MappedTensor") -> tuple[Any, ...]:
        return tensor.memory.buffer.array, tensor.offset, *tensor.mapping.fields


@dataclass(eq=False)
class _MappedView(DenseView):
    tables: dict[int, Variable]

    def distance(self, axis: int, index: Expression) -> Expression:
        return (
            Load(self.tables[axis], index) if axis in self.tables else super().distance(axis, index)
        )


class Mapping:
    """The axes of a mapped tensor, which serve for any array of the same strides."""

    def __init__(self, dtype: np.dtype, axes: Sequence[Axis], offset: int) -> None:
        #: The offset is from the array's first element.
        self.axes, self.offset = tuple(axes), offset
        # A stride is fixed if it steps over nothing but fixed axes.
        strides: list[int | None] = []
        step: int | None = 1
        for axis in reversed(axes):
            strides.insert(0, step if axis.stride == step else None)
            step = step * axis.size if step and axis.is_fixed and strides[0] else None
        sizes = tuple(axis.size if axis.is_fixed else None for axis in axes)
        tabled = frozenset(a for a, axis in enumerate(axes) if axis.stride is None)
        self.ftype = MappedFType(
            element_type(dtype), len(axes), sizes=sizes, strides=tuple(strides), tabled=tabled
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @cached_property
    def fields(self) -> tuple[Any, ...]:
        return (
            *(axis.size for axis in self.axes if not axis.is_fixed),
            *(
                axis.stride
                for axis, fixed in zip(self.axes, self.ftype.strides, strict=True)
                if fixed is None and axis.stride is not None
            ),
            *(axis.offsets() for axis in self.axes if axis.stride is None),
        )


@dataclass(frozen=True, eq=False)
class MappedTensor:
    #: Its bytes are read as they lie, whatever its byte order.
    array: np.ndarray
    mapping: Mapping

    @property
    def ftype(self) -> MappedFType:
        return self.mapping.ftype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mapping.shape

    @cached_property
    def memory(self) -> BufferizedNDArray:
        return BufferizedNDArray.from_numpy(self.array.view(self.ftype.element_type))

    @property
    def offset(self) -> int:
        return self.memory.offset + self.mapping.offset

    def to_numpy(self) -> np.ndarray:
        """A view of the same memory, if no axis has a table."""
        strides = [axis.parts[-1][1] for axis in self.mapping.axes]
        return BufferizedNDArray(
            self.memory.buffer, self.shape, strides=strides, offset=self.offset
        ).to_numpy()
