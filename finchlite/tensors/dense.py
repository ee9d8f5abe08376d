"""Dense storage: one flat buffer, an offset, a shape and strides."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import INT64, BufferFType, element_type
from finchlite.algebra.operator import Operator
from finchlite.algebra.spellings import find_operator
from finchlite.assembly.nodes import Allocate
from finchlite.errors import BoundsError, DTypeError, FormatError, NotationError, ShapeError
from finchlite.lowering.builder import Builder
from finchlite.lowering.protocol import StorageFType, View
from finchlite.notation.messages import allocating
from finchlite.symbolic.expressions import Expression, Variable, constant
from finchlite.tensors import strides as geometry
from finchlite.tensors.buffer import NumpyBuffer, as_numpy, as_strided, integer, integers, stored_as
from finchlite.tensors.dense_view import DenseView


@dataclass(frozen=True, repr=False)
class BufferizedNDArrayFType(StorageFType):
    """The FType of dense storage: element type, rank, index type and layout.

    `order` lists the axes from the outermost in memory to the innermost. `layout` is "contiguous",
    "rows" (the innermost stride is 1) or "strided" (any strides). Calling the FType converts a
    tensor to it.
    """

    is_preallocated = is_random_write = True

    _: KW_ONLY
    layout: str = "contiguous"
    order: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        natural = tuple(range(integer(self.ndim)))
        object.__setattr__(self, "element_type", element_type(self.element_type))
        object.__setattr__(self, "order", integers(self.order) or natural)
        if self.ndim < 0 or tuple(sorted(self.order)) != natural:
            raise ShapeError(f"order must be a permutation of {self.ndim} axes, not {self.order}")
        if self.layout not in geometry.LAYOUTS:
            raise FormatError(
                f"layout must be one of {', '.join(geometry.LAYOUTS)}, not {self.layout!r}"
            )

    def __repr__(self) -> str:
        details = [self.layout] * (self.layout != "contiguous") + [f"order {self.order}"] * (
            list(self.order) != sorted(self.order)
        )
        return " ".join([f"{self.element_type}[{', '.join(':' * self.ndim) or '()'}]", *details])

    @property
    def index_type(self) -> np.dtype:
        return INT64.dtype

    @property
    def shape_type(self) -> tuple[np.dtype, ...]:
        return (self.index_type,) * self.ndim

    def construct(self, shape: Sequence[int]) -> "BufferizedNDArray":
        """A new tensor of zeros."""
        return self.empty(shape).declare(0, None)

    def from_numpy(self, array: Any) -> "BufferizedNDArray":
        """A tensor of this FType. It shares the array's memory if the dtype and layout fit."""
        source = BufferizedNDArray.from_numpy(array)
        if self.holds(source):
            return source if source.ftype == self else source._as(self)
        result = self.empty(source.shape)
        np.copyto(result.to_numpy(), source.to_numpy(), casting="unsafe")
        return result

    def __call__(self, tensor: Any) -> "BufferizedNDArray":
        return self.from_numpy(tensor)

    def holds(self, tensor: "BufferizedNDArray") -> bool:
        """Whether code for this FType can run on the tensor as it is."""
        same = (tensor.element_type, tensor.ndim) == (self.element_type, self.ndim)
        return same and geometry.has_layout(tensor.shape, tensor.strides, self.order, self.layout)

    @cached_property
    def format(self) -> Format:
        return Format(*["dense"] * self.ndim, order=self.order)

    @property
    def unit_axis(self) -> int | None:
        return self.order[-1] if self.ndim and self.layout != "strided" else None

    @property
    def _free_axes(self) -> list[int]:
        """The axes whose strides are known only at run time."""
        return [a for a in range(self.ndim) if self.layout != "contiguous" and a != self.unit_axis]

    def parameter(self, code: Builder, name: str, writable: bool) -> View:
        buffer = Variable(name, BufferFType(self.element_type, writable))
        shape = tuple(code.names.variable(f"{name}_size{a}", INT64) for a in range(self.ndim))
        if self.layout == "contiguous":
            return self._packed_view(buffer, shape)
        offset = code.names.variable(f"{name}_offset", INT64)
        free = {a: code.names.variable(f"{name}_stride{a}", INT64) for a in self._free_axes}
        strides = tuple(free.get(a, constant(1)) for a in range(self.ndim))
        return DenseView(
            buffer,
            shape,
            self.order,
            offset,
            strides,
            False,
            (buffer, *shape, offset, *free.values()),
        )

    def allocate(self, code: Builder, tensor: Variable, shape: Sequence[Expression]) -> View:
        buffer = Variable(tensor.name, BufferFType(self.element_type))
        code.emit(Allocate(buffer, tuple(shape)))
        return self._packed_view(buffer, tuple(shape))

    def _packed_view(self, buffer: Variable, shape: tuple[Expression, ...]) -> View:
        strides: dict[int, Expression] = {}
        step: Expression = constant(1)
        for axis in reversed(self.order):
            strides[axis], step = step, shape[axis] * step
        ordered = tuple(strides[axis] for axis in range(self.ndim))
        return DenseView(buffer, shape, self.order, constant(0), ordered, True, (buffer, *shape))

    def empty(self, shape: Sequence[int]) -> "BufferizedNDArray":
        shape = integers(shape)
        if len(shape) != self.ndim:
            raise ShapeError(f"the shape {shape} does not have rank {self.ndim}")
        with allocating("a tensor", shape):
            flat = np.empty(shape, self.element_type).reshape(-1)
        return BufferizedNDArray(
            NumpyBuffer(flat), shape, strides=geometry.packed(shape, self.order)
        )._as(self)

    def flatten(self, tensor: "BufferizedNDArray") -> tuple[Any, ...]:
        flat = tensor.buffer.array
        if self.layout == "contiguous":
            return flat[tensor.offset : tensor.offset + math.prod(tensor.shape)], *tensor.shape
        return flat, *tensor.shape, tensor.offset, *(tensor.strides[a] for a in self._free_axes)

    def rebuild(self, fields: Iterator[Any]) -> "BufferizedNDArray":
        buffer = NumpyBuffer(next(fields))
        shape = [int(next(fields)) for _ in range(self.ndim)]
        return BufferizedNDArray(buffer, shape, strides=geometry.packed(shape, self.order))


class BufferizedNDArray:
    """A dense tensor. An element is at `offset + dot(indices, strides)` in `buffer`."""

    def __init__(
        self,
        buffer: NumpyBuffer,
        shape: Sequence[int],
        *,
        strides: Sequence[int] | None = None,
        offset: int = 0,
    ) -> None:
        self._buffer = buffer if isinstance(buffer, NumpyBuffer) else NumpyBuffer(buffer)
        self._shape = integers(shape)
        self._strides = (
            geometry.packed(self._shape, range(len(self._shape)))
            if strides is None
            else integers(strides)
        )
        self._offset = integer(offset)
        if len(self._strides) != len(self._shape) or min(self._shape, default=0) < 0:
            raise ShapeError(
                f"invalid shape {self._shape} with strides {self._strides}: each axis needs one "
                "non-negative size and one stride"
            )
        low, high = geometry.reach(self._shape, self._strides)
        if self._offset + low < 0 or self._offset + high > len(self._buffer):
            raise FormatError(
                f"shape {self._shape}, strides {self._strides} and offset {self._offset} "
                f"reach outside a buffer of length {len(self._buffer)}"
            )

    buffer = property(lambda self: self._buffer)
    shape = property(lambda self: self._shape)
    strides = property(lambda self: self._strides)
    offset = property(lambda self: self._offset)

    @classmethod
    def from_numpy(cls, array: Any) -> Self:
        """A tensor that shares the array's memory, whatever its strides.

        The array is copied only if it is byte-swapped, or has a stride that is not a multiple of
        the element size.
        """
        array = as_numpy(array)
        dtype = element_type(array.dtype)
        if not is_addressable(array):
            array = array.astype(dtype)
        strides = [
            stride // dtype.itemsize if size > 1 else 0
            for size, stride in zip(array.shape, array.strides, strict=True)
        ]
        if array.flags.c_contiguous:
            return cls(NumpyBuffer(array.reshape(-1)), array.shape)
        low, high = geometry.reach(array.shape, strides)
        lowest = array[tuple(slice(-1, None) if stride < 0 else slice(1) for stride in strides)]
        flat = as_strided(lowest, (high - low,), (dtype.itemsize,), writeable=array.flags.writeable)
        return cls(NumpyBuffer(flat), array.shape, strides=strides, offset=-low)

    def to_numpy(self) -> np.ndarray:
        """A NumPy view of the same memory."""
        flat, size = self.buffer.array, self.element_type.itemsize
        return np.ndarray(
            self.shape, flat.dtype, flat, self.offset * size, [s * size for s in self.strides]
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.to_numpy(), dtype, copy=copy)

    @cached_property
    def ftype(self) -> BufferizedNDArrayFType:
        order, layout = geometry.classify(self.shape, self.strides)
        return BufferizedNDArrayFType(self.element_type, self.ndim, layout=layout, order=order)

    def _as(self, ftype: BufferizedNDArrayFType) -> Self:
        self.__dict__["ftype"] = ftype
        return self

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def element_type(self) -> np.dtype:
        return self.buffer.element_type

    @property
    def fill_value(self) -> Any:
        return self.ftype.fill_value

    @property
    def shape_type(self) -> tuple[np.dtype, ...]:
        return self.ftype.shape_type

    def declare(self, init: Any, op: Any = None, shape: Sequence[int] | None = None) -> Self:
        """Set every element to `init`, ready for updates by `op`. The shape cannot change."""
        if shape is not None and integers(shape) != self.shape:
            raise ShapeError(f"cannot declare a tensor of shape {self.shape} with shape {shape}")
        self.thaw(op).to_numpy()[...] = stored_as(init, self.element_type)
        return self

    def freeze(self, op: Any = None) -> Self:
        """End the updates by `op`. Dense storage is readable throughout."""
        return self

    def thaw(self, op: Any = None) -> Self:
        """Begin more updates by `op`."""
        _operator(op)
        self.buffer.require_writable()
        return self

    def access(self, indices: Sequence[int], op: Any = None) -> "DenseAccessor":
        """Fix the leading indices. `op` is the operator that `increment` applies."""
        return DenseAccessor(self, 0, self.offset, None).access(indices, op)

    def __getitem__(self, indices: Any) -> Any:
        return self.access(indices).unwrap()

    def __setitem__(self, indices: Any, value: Any) -> None:
        self.access(indices, ops.overwrite).increment(value)

    def __repr__(self) -> str:
        values = np.array2string(self.to_numpy(), separator=", ", prefix="BufferizedNDArray(")
        return f"BufferizedNDArray({values}, dtype={self.element_type})"


@dataclass(frozen=True)
class DenseAccessor:
    """A dense tensor with its leading indices fixed."""

    tensor: BufferizedNDArray
    axis: int
    position: int
    op: Operator | None

    def access(self, indices: Sequence[int], op: Any = None) -> "DenseAccessor":
        """Fix more indices. A negative one counts from the end of its axis."""
        tensor, position, indices = self.tensor, self.position, integers(indices)
        if (end := self.axis + len(indices)) > tensor.ndim:
            raise ShapeError(f"{end} indices are too many for rank {tensor.ndim}")
        for axis, index in enumerate(indices, self.axis):
            if not -(size := tensor.shape[axis]) <= index < size:
                raise BoundsError(f"index {index} is out of range for axis {axis}, of size {size}")
            position += index % size * tensor.strides[axis]
        return DenseAccessor(tensor, end, position, _operator(op) or self.op)

    def unwrap(self) -> Any:
        """The element, once every index is fixed."""
        if self.axis < self.tensor.ndim:
            raise ShapeError(f"{self.axis} indices are too few for rank {self.tensor.ndim}")
        return self.tensor.buffer.load(self.position)

    def increment(self, value: Any) -> Self:
        """Replace the element with `op(element, value)`."""
        if self.op is None:
            raise NotationError("this access has no update operator, so it can only be read")
        self.tensor.buffer.store(self.position, self.op(self.unwrap(), value))
        return self


def is_addressable(array: np.ndarray) -> bool:
    """Whether a kernel can work on an array's own memory. Its address need not be aligned."""
    steps = (stride for size, stride in zip(array.shape, array.strides, strict=True) if size > 1)
    return array.dtype.isnative and not any(s % array.itemsize for s in steps)


def require_output(value: Any, array: np.ndarray) -> None:
    """Raise unless writing to `array`, which is `value` as NumPy sees it, changes `value`."""
    if not (
        hasattr(value, "__dlpack__")
        or isinstance(value, BufferizedNDArray | NumpyBuffer)
        or np.may_share_memory(array, as_numpy(value))
    ):
        raise DTypeError(
            f"it is updated in place, so it must be an array, not a {type(value).__name__}"
        )
    strides = [s // array.itemsize if is_addressable(array) else s for s in array.strides]
    if geometry.may_overlap_itself(array.shape, strides):
        raise FormatError(
            "it cannot be written to, because its elements share memory, as in a broadcast array"
        )
    if not array.flags.writeable:
        raise FormatError("it cannot be written to, because it is read-only")


def _operator(op: Any) -> Operator | None:
    if op is None or ((found := find_operator(op)) is None and callable(op)):
        return op
    if found is None or found.arity != 2:
        raise DTypeError(f"{op!r} is not a binary operator")
    return found
