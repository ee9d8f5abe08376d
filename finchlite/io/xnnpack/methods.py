"""From the instructions of a .pte to the steps of a model, each checked on blank operands."""

import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from finchlite.errors import FormatError, UnsupportedError
from finchlite.io.values import naming, shown
from finchlite.io.xnnpack import portable, pte
from finchlite.io.xnnpack.checking import blank, checking
from finchlite.io.xnnpack.delegate import Delegate
from finchlite.io.xnnpack.formulas import cast
from finchlite.io.xnnpack.graph import XNNGraph
from finchlite.io.xnnpack.model import Method, Model, Step, Values
from finchlite.io.xnnpack.payload import named_bytes, read_payload
from finchlite.io.xnnpack.reading import part
from finchlite.io.xnnpack.spec import Spec, checked_spec

T = TypeVar("T")
_MAX_RANK = 16
#: The order of a tensor's axes in memory, and its dtype.
_Layout = tuple[tuple[int, ...], np.dtype]


def _item(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise FormatError(f"it refers to {what} {index}, but has {len(items)}")
    return items[index]


class MethodReader:
    def __init__(self, data: memoryview, named: Mapping[str, Any]) -> None:
        self.program, self.segments = pte.read_program(data)
        own = {
            x.key: _item(self.segments, x.segment_index, "segment") for x in self.program.named_data
        }
        # Not merged, since the caller's mapping may read its values only on demand.
        self.named = ChainMap[str, Any](own, named)  # type: ignore[arg-type]
        if not (plans := self.program.execution_plan):
            raise FormatError("the program has no method")
        if len(plans) > 1 and "forward" not in (names := [x.name for x in plans]):
            raise UnsupportedError(f"none of the methods {shown(names)} is `forward`")
        self.plan = next((x for x in plans if x.name == "forward"), plans[0])
        self.operators = [f"{x.name}.{x.overload}" for x in self.plan.operators]
        self.method = Method(self.plan.inputs, self.plan.outputs)
        self.graphs: list[XNNGraph] = []
        self.delegates: dict[tuple[int, int], Delegate] = {}
        #: Of the values that are set so far: a spec, or the number at the largest inputs.
        self.known: dict[int, Any] = {}
        #: By its place in the runtime's memory, the tensor that was last written there.
        self.occupants: dict[tuple[int, ...], int] = {}

    def model(self) -> Model:
        plan = self.plan
        if missing := [x for x in dict.fromkeys(self.operators) if x not in portable.OPERATORS]:
            names = ", ".join(x.removesuffix(".") for x in missing)
            raise UnsupportedError(f"it calls operators that are not supported: {names}")
        if len(set(plan.inputs)) < len(plan.inputs) or not plan.outputs:
            raise FormatError("the method repeats an input, or has no output")
        for index in plan.inputs:
            self.write(index, self.spec(index))
        for place, x in enumerate(x for chain in plan.chains for x in chain.instructions):
            if isinstance(x.call, pte.KernelCall):
                name = _item(self.operators, x.call.op_index, "operator")
                with naming(subject := f"instruction {place}, {name.removesuffix('.')}"):
                    self.call_operator(subject, name, x.call.args)
            elif isinstance(x.call, pte.DelegateCall):
                with naming(subject := f"instruction {place}"):
                    self.call_delegate(subject, x.call)
            else:
                raise UnsupportedError(f"control flow is not supported: it has a {shown(x.call)}")
        for index in plan.outputs:
            self.spec(index)
            self.read(index)
        return Model(self.method, self.graphs)

    def call_operator(self, subject: str, name: str, args: list[int]) -> None:
        arguments = [self.argument(index) for index in args]
        gives = _flat(_item(arguments, len(args) - 1, "argument"))
        while arguments and (last := _flat(arguments[-1])) and set(last) <= set(gives):
            arguments.pop()  # the `out` arguments, and the result that repeats them
        needs = {index for x in arguments for index in _flat(x)}
        for index in sorted(needs):
            self.read(index)
        specs = [self.spec(x) if isinstance(self.value(x), pte.Tensor) else None for x in gives]
        step = Step(subject, partial(portable.call, name, specs), arguments, gives)
        with checking():
            values = {x: blank(y) if type(y := self.known[x]) is Spec else y for x in needs}
            self.method.take(step, values)
            for index, spec in zip(gives, specs, strict=True):
                x = values[index]
                if not (spec or (type(x) in (bool, int, float) and abs(x) < 2**63)):
                    raise FormatError(
                        f"its result, value {index}, is neither a tensor nor a number"
                    )
                self.write(index, Spec(x.shape, x.dtype) if spec else x)
        self.method.steps.append(step)

    def call_delegate(self, subject: str, call: pte.DelegateCall) -> None:
        delegate = self.delegate(_item(self.plan.delegates, call.delegate_index, "delegate"))
        layouts: list[_Layout] = []
        for external, id in (delegate.inputs | delegate.outputs).items():
            outer = self.spec(index := _item(call.args, external, "argument"))
            inner, order = delegate.declared[id].spec, tuple(self.value(index).dim_order)
            is_index = outer.dtype == np.int64 and external in delegate.outputs  # as of a maximum
            fits = inner.takes([outer.shape[axis] for axis in order])
            if not (fits and (outer.dtype == inner.dtype or is_index)):
                raise FormatError(f"argument {external} is {outer}, but the payload has {inner}")
            layouts.append((order, outer.dtype))
        needs, gives = ([call.args[x] for x in ids] for ids in (delegate.inputs, delegate.outputs))
        for index in needs:
            self.read(index)
        for index in gives:
            self.write(index, self.spec(index))
        function = partial(_call_delegate, delegate, layouts)
        self.method.steps.append(Step(subject, function, [*needs], gives))
        self.graphs.append(delegate.graph)

    def delegate(self, entry: pte.BackendDelegate) -> Delegate:
        if entry.id != pte.BACKEND:
            raise UnsupportedError(f"the backend {shown(entry.id)} is not {pte.BACKEND}")
        location, index = key = entry.processed.location, entry.processed.index
        if key not in self.delegates:
            if location == pte.INLINE:
                buffer = _item(self.program.backend_delegate_data, index, "payload")
                data = memoryview(buffer.storage)
            elif location == pte.IN_SEGMENT:
                data = _item(self.segments, index, "segment")
            else:
                raise FormatError(f"a payload has the unknown location {location}")
            self.delegates[key] = Delegate(read_payload(data, self.named))
        return self.delegates[key]

    def value(self, index: int) -> Any:
        return _item(self.plan.values, index, "value").value

    def argument(self, index: int) -> int | Values:
        if not isinstance(value := self.value(index), pte.IntList | pte.TensorList):
            return index
        is_optional = isinstance(value, pte.OptionalTensorList)
        return Values(None if is_optional and x == -1 else x for x in value.items)

    def spec(self, index: int) -> Spec:
        tensor = self.value(index)
        with naming(f"tensor {index}"):
            if not isinstance(tensor, pte.Tensor):
                raise UnsupportedError(f"an argument of type {type(tensor).__name__} is no tensor")
            if (dtype := pte.SCALAR_TYPES.get(tensor.scalar_type)) is None:
                raise UnsupportedError(f"the scalar type {tensor.scalar_type} is not supported")
            if sorted(tensor.dim_order) != list(range(len(tensor.sizes))) or tensor.storage_offset:
                raise FormatError(
                    f"its dim_order, {shown(tensor.dim_order)}, or its offset is wrong"
                )
            is_dynamic = bool(tensor.shape_dynamism)
            spec = checked_spec(tensor.sizes, dtype, is_dynamic=is_dynamic, max_rank=_MAX_RANK)
        return self.method.specs.setdefault(index, spec)

    def write(self, index: int, known: Any) -> None:
        if index in self.known:
            raise FormatError(f"it writes to the value {index}, which is already set")
        self.known[index] = known
        if type(known) is Spec and known.nbytes and (place := _place(self.value(index))):
            self.occupants[place] = index

    def read(self, index: int) -> None:
        """Find what sets a value that is neither an input nor a result."""
        if index in self.known:
            return
        value, constants = self.value(index), self.method.constants
        if isinstance(value, pte.IntList | pte.TensorList):
            raise FormatError(f"the list {index} is an item of a list")
        if not isinstance(value, pte.Tensor):
            x = getattr(value, "value", None)
            self.known[index] = constants[index] = x if type(value) is not pte.Bool else bool(x)
            return
        self.known[index] = spec = self.spec(index)
        base = self.occupants.get(_place(value))
        with naming(f"tensor {index}"):
            if base is None or value.data_buffer_idx or not spec.nbytes:
                constants[index] = self.constant(value, spec)
                return
            # The exporter leaves a reshape out, and gives its result the memory of its operand.
            old = self.method.specs[base]
            if (old.dtype, old.nbytes) != (spec.dtype, spec.nbytes):
                raise FormatError(f"it is {spec}, but has the memory of {old}")
            orders = (tuple(self.value(x).dim_order) for x in (base, index))
            function = partial(_view, spec.shape, *orders)
            self.method.steps.append(Step(f"tensor {index}", function, [base], [index]))

    def constant(self, tensor: pte.Tensor, spec: Spec) -> np.ndarray:
        extra, place = tensor.extra_tensor_info, tensor.data_buffer_idx
        is_outside = extra is not None and extra.location == 1
        if not math.prod(spec.shape):
            return spec.array(memoryview(b""))
        if not (place or is_outside):
            raise FormatError("it is read, but is not an input, a constant or a result")
        if tensor.allocation_info:
            raise UnsupportedError("a mutable buffer is not supported")
        if extra and is_outside:
            data = named_bytes(self.named, extra.name)
        elif (where := self.program.constant_segment) and where.offsets:
            data = _item(self.segments, where.segment_index, "segment")
            data = part(data, _item(where.offsets, place, "constant"), spec.nbytes, "its data")
        else:
            data = memoryview(_item(self.program.constant_buffer, place, "constant").storage)
            data = part(data, 0, spec.nbytes, "its data")
        return _in_order(spec.array(data), spec.shape, tuple(tensor.dim_order))


def _flat(argument: int | Values) -> list[int]:
    return [x for x in argument if x is not None] if isinstance(argument, Values) else [argument]


def _place(tensor: pte.Tensor) -> tuple[int, ...]:
    return tuple(vars(tensor.allocation_info).values()) if tensor.allocation_info else ()


def _inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(order.index, range(len(order))))


def _in_order(elements: Any, shape: tuple[int, ...], order: tuple[int, ...]) -> Any:
    """The tensor whose elements lie like this in memory."""
    return elements.reshape(tuple(shape[axis] for axis in order)).transpose(_inverse(order))


def _view(shape: tuple[int, ...], old: tuple[int, ...], new: tuple[int, ...], x: Any) -> list[Any]:
    return [_in_order(x.transpose(old), shape, new)]


def _call_delegate(delegate: Delegate, layouts: list[_Layout], *inputs: Any) -> list[Any]:
    """A payload sees each tensor with its axes in their order in memory."""
    results = delegate(
        *(x.transpose(order) for x, (order, _) in zip(inputs, layouts, strict=False))
    )
    return [
        cast(x.transpose(_inverse(order)) if len(order) > 1 else x, dtype)
        for x, (order, dtype) in zip(results, layouts[len(inputs) :], strict=True)
    ]
