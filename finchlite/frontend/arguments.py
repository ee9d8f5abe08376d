"""From what users pass to what kernels take."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import FType, is_scalar, scalar_ftype
from finchlite.errors import DTypeError, FinchError, FormatError
from finchlite.frontend.array import Array, as_storage, is_structured
from finchlite.notation.nodes import Function, Reset, Update
from finchlite.notation.queries import statements
from finchlite.tensors.buffer import NumpyBuffer, as_numpy
from finchlite.tensors.dense import BufferizedNDArray, is_addressable
from finchlite.tensors.interchange import is_scipy
from finchlite.tensors.sparse import SparseTensor
from finchlite.tensors.strides import may_overlap_itself

#: How hard NumPy may try to show that two outputs share no element.
_OVERLAP_WORK = 100_000


def ftype(value: Any) -> FType:
    """The FType of a value: all that generated code depends on. A Python number's is weak."""
    if isinstance(value, FType):
        return value
    if is_scalar(value):
        return scalar_ftype(value)
    return value.ftype if isinstance(value, NumpyBuffer) else as_storage(value).ftype


@dataclass
class Arguments:
    """The arguments of one call: scalars as they came, and tensors that are safe to run on."""

    values: list[Any] = field(default_factory=list)
    #: Each output that had to be copied, by place, with the array that the copy goes back to.
    borrowed: dict[int, np.ndarray] = field(default_factory=dict)
    #: Whether any tensor is not the caller's own memory.
    copied: bool = False
    #: Whether the results are to be `Array`s.
    has_array: bool = False

    @property
    def ftypes(self) -> tuple[FType, ...]:
        return tuple(map(ftype, self.values))

    def write_back(self) -> None:
        for place, array in self.borrowed.items():
            array[...] = self.values[place].to_numpy()


def wrap(function: Function, given: Sequence[Any], written: Collection[int]) -> Arguments:
    arguments = Arguments()
    arrays: dict[int, np.ndarray] = {}
    for place, value in enumerate(given):
        try:
            if not is_scalar(value):
                arguments.has_array |= isinstance(value, Array) or is_scipy(value)
                value = value.storage if isinstance(value, Array) else value
            if is_structured(value):
                value = as_storage(value)
                arguments.has_array = True
            elif not is_scalar(value):
                arrays[place] = array = as_numpy(value)
                if place in written:
                    _require_output(value, array)
                if not isinstance(value, BufferizedNDArray):
                    value = BufferizedNDArray.from_numpy(array)
                if not is_addressable(array):
                    arguments.copied = True
                    arguments.borrowed |= {place: array} if place in written else {}
            ftype(value)
        except FinchError as error:
            raise blame(error, function, place) from None
        arguments.values.append(value)
    for output in sorted(arrays.keys() & set(written)):
        for place, array in arrays.items():
            if place == output or not np.may_share_memory(arrays[output], array):
                continue
            if place not in written:
                # As in NumPy, an input keeps its values while the output is written.
                arguments.values[place] = BufferizedNDArray.from_numpy(array.copy("K"))
                arguments.copied = True
            elif _overlap(arrays[output], array):
                message = f"it overlaps {function.parameters[place].name}, and both are written"
                raise blame(FormatError(message), function, output)
    for place, value in enumerate(arguments.values):
        buffers = value.buffers if isinstance(value, SparseTensor) else ()
        if any(
            np.may_share_memory(arrays[output], b)
            for output in written
            if output in arrays
            for b in buffers
        ):
            arguments.values[place], arguments.copied = value.copy(), True
    return arguments


def blame(error: FinchError, function: Function, place: int) -> FinchError:
    """An error about an argument, at the line that first writes it, if any does."""
    name = function.parameters[place].name
    writes = (
        s
        for s in statements(function.body)
        if isinstance(s, Update | Reset)
        and name == (s.variable if isinstance(s, Update) else s.tensor).name
    )
    position = next((s.position for s in writes), function.position)
    return type(error)(f"argument {name} of {function.name}: {error.message}", position)


def _require_output(value: Any, array: np.ndarray) -> None:
    if not (
        hasattr(value, "__dlpack__")
        or isinstance(value, BufferizedNDArray | NumpyBuffer)
        or np.may_share_memory(array, as_numpy(value))
    ):
        raise DTypeError(
            f"it is updated in place, so it must be an array, not a {type(value).__name__}"
        )
    if may_overlap_itself(
        array.shape, [s // array.itemsize if is_addressable(array) else s for s in array.strides]
    ):
        raise FormatError("it is written, but its elements share memory, as in a broadcast array")
    if not array.flags.writeable:
        raise FormatError("it is written, but the array is read-only")


def _overlap(a: np.ndarray, b: np.ndarray) -> bool:
    try:
        return bool(np.shares_memory(a, b, max_work=_OVERLAP_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
