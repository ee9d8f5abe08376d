"""From what users pass to what kernels take."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import FType, is_scalar, scalar_ftype
from finchlite.arrays.array import Array, held, holding
from finchlite.arrays.updates import assign
from finchlite.driver.borrowing import for_one_call
from finchlite.driver.conversion import as_storage, is_structured
from finchlite.errors import ArgumentError, FinchError, FormatError
from finchlite.notation.nodes import Function, Reset, Update
from finchlite.symbolic.statements import statements
from finchlite.tensors.buffer import NumpyBuffer, as_numpy
from finchlite.tensors.dense import BufferizedNDArray, is_addressable, require_output
from finchlite.tensors.interchange import is_scipy
from finchlite.tensors.sparse import SparseTensor

#: How hard NumPy may try to show that two outputs share no element.
_OVERLAP_WORK = 100_000


def call_signature(function: Function) -> Signature:
    positional = len(function.parameters) - function.keyword_only
    return Signature(
        [
            Parameter(
                p.name,
                Parameter.POSITIONAL_OR_KEYWORD if number < positional else Parameter.KEYWORD_ONLY,
                default=function.defaults.get(p.name, Parameter.empty),
            )
            for number, p in enumerate(function.parameters)
        ],
        __validate_parameters__=False,
    )


def bind(
    function: Function, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Any, ...]:
    """A value for each parameter."""
    closure = function.closure
    if closure and not keywords and len(arguments) + len(closure.names) == len(function.parameters):
        return arguments + closure.arguments()
    names = [parameter.name for parameter in function.parameters[len(arguments) :]]
    values = function.current_defaults | keywords
    if len(arguments) > len(function.parameters):
        problem = f"takes {len(function.parameters)} arguments, not {len(arguments)}"
    elif stray := [name for name in keywords if name not in names]:
        problem = f"got an unknown or repeated argument {stray[0]}"
    elif missing := [name for name in names if name not in values]:
        problem = f"needs a value for {', '.join(missing)}"
    else:
        return (*arguments, *(values[name] for name in names))
    raise ArgumentError(f"{function.name} {problem}", function.position)


def ftype(value: Any) -> FType:
    """The FType of a value: the properties that machine code is specialized on.

    For an array these are the dtype, the number of axes, and the layout or sparse format, but not
    the shape. The FType of a Python number is weak: it takes the type of the other operand.
    """
    if isinstance(value, FType):
        return value
    if is_scalar(value):
        return scalar_ftype(value)
    return value.ftype if isinstance(value, NumpyBuffer | Array) else as_storage(value).ftype


def signature(arguments: Sequence[Any]) -> tuple[tuple[Any, ...], list[Any]]:
    """All that a replay depends on but addresses and scalars, and what each `Array` holds."""
    key: list[Any] = []
    raw = []
    for x in arguments:
        if type(x) is not np.ndarray and isinstance(x, Array):
            key.append(Array)
            x = held(x)
        if (kind := type(x)) is np.ndarray:
            key.append((x.dtype, x.shape, x.strides, x.flags.num))
        else:
            key.append(x.signature if kind is SparseTensor else kind)
        raw.append(x)
    return tuple(key), raw


@dataclass
class Arguments:
    """The arguments of one call: scalars as they came, and tensors that are safe to run on."""

    #: The numbers of those that the kernel writes.
    written: Collection[int]
    values: list[Any] = field(default_factory=list)
    #: Each output that had to be copied, by number, with the array that the copy goes back to.
    borrowed: dict[int, np.ndarray] = field(default_factory=dict)
    #: Each sparse output, with the tensor that has a copy of its values for the kernel to update.
    sparse: list[tuple[Any, SparseTensor]] = field(default_factory=list)
    #: Whether any tensor is not the caller's own memory.
    copied: bool = False
    #: Whether the results are to be `Array`s.
    has_array: bool = False

    def write_back(self) -> None:
        for number, array in self.borrowed.items():
            array[...] = self.values[number].to_numpy()
        for given, tensor in self.sparse:
            if is_scipy(given):
                given.data[: len(tensor.buffers[-1])] = tensor.buffers[-1]
            else:
                assign(given, holding(tensor), keeps_format=True)

    def updatable(self, given: Any, tensor: SparseTensor) -> SparseTensor:
        """Other arrays may share a sparse tensor's buffers, so they are never written."""
        if not (isinstance(given, Array) or tensor.is_borrowed):
            raise FormatError(
                "it is updated in place, so it must be an fl.Array, or a CSR or CSC matrix on "
                "which sum_duplicates() has been called"
            )
        if any(_base(given) is _base(other) for other, _ in self.sparse):
            raise FormatError("it overlaps another argument, and both are written")
        if is_scipy(given):
            require_output(given.data, given.data)
        own = replace(tensor, buffers=(*tensor.buffers[:-1], tensor.buffers[-1].copy()))
        self.sparse.append((given, own))
        self.copied = True
        return own


def _base(array: Any) -> Any:
    return array._base if isinstance(array, Array) else array


def wrap(function: Function, given: Sequence[Any], written: Collection[int]) -> Arguments:
    arguments = Arguments(written)
    arrays: dict[int, np.ndarray] = {}
    for number, value in enumerate(given):
        try:
            if not is_scalar(value):
                arguments.has_array |= isinstance(value, Array) or is_scipy(value)
                value = value.storage if isinstance(value, Array) else value
            if is_structured(value):
                value = for_one_call(value)
                arguments.has_array = True
                if number in written and isinstance(value, SparseTensor):
                    value = arguments.updatable(given[number], value)
            elif not is_scalar(value):
                arrays[number] = array = as_numpy(value)
                if number in written:
                    require_output(value, array)
                if not isinstance(value, BufferizedNDArray):
                    value = BufferizedNDArray.from_numpy(array)
                if not is_addressable(array):
                    arguments.copied = True
                    arguments.borrowed |= {number: array} if number in written else {}
            ftype(value)
        except FinchError as error:
            raise blame(error, function, number) from None
        arguments.values.append(value)
    for output in sorted(arrays.keys() & set(written)):
        for number, array in arrays.items():
            if number == output or not np.may_share_memory(arrays[output], array):
                continue
            if number not in written:
                # As in NumPy, an input keeps its values while the output is written.
                arguments.values[number] = BufferizedNDArray.from_numpy(array.copy("K"))
                arguments.copied = True
            elif overlap(arrays[output], array):
                message = f"it overlaps {function.parameters[number].name}, and both are written"
                raise blame(FormatError(message), function, output)
    for number, value in enumerate(arguments.values):
        buffers = value.buffers if isinstance(value, SparseTensor) else ()
        if any(
            np.may_share_memory(arrays[output], b)
            for output in written
            if output in arrays
            for b in buffers
        ):
            arguments.values[number], arguments.copied = value.copy(), True
    return arguments


def blame(error: FinchError, function: Function, number: int) -> FinchError:
    """An error about an argument, at the line that first writes it, if any does."""
    name = function.parameters[number].name
    writes = (
        s
        for s in statements(function.body)
        if isinstance(s, Update | Reset)
        and name == (s.variable if isinstance(s, Update) else s.tensor).name
    )
    position = next((s.position for s in writes), function.position)
    return type(error)(f"argument {name} of {function.name}: {error.message}", position)


def overlap(a: np.ndarray, b: np.ndarray) -> bool:
    try:
        return bool(np.shares_memory(a, b, max_work=_OVERLAP_WORK))  # type: ignore[arg-type, unused-ignore]
    except np.exceptions.TooHardError:
        return True
