"""`load`: a payload or a .pte as a function."""

import os
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from finchlite.errors import ArgumentError, DTypeError, FormatError, ShapeError, UnsupportedError
from finchlite.frontend.array import finished, holding, is_tracing, plain
from finchlite.io.values import naming, native, shown
from finchlite.io.xnnpack import pte
from finchlite.io.xnnpack.delegate import Delegate, Spec, checked_spec, reshaped
from finchlite.io.xnnpack.graph import XNNGraph
from finchlite.io.xnnpack.payload import as_bytes, named_bytes, read_payload
from finchlite.io.xnnpack.reading import part

T = TypeVar("T")


def load(path_or_bytes: Any, *, named_data: Mapping[str, Any] | None = None) -> "Model":
    """Read and check an XNNPACK payload, or a .pte that is fully delegated to XNNPACK.

    `named_data` has the bytes of the constants that are kept outside the file, by key. Kernels are
    compiled at the model's first call.
    """
    if not isinstance(named_data, Mapping | None):
        raise ArgumentError(f"named_data maps keys to bytes, and is not a {type(named_data)}")
    if isinstance(path_or_bytes, str | os.PathLike):
        name = os.fsdecode(path_or_bytes)
        data = memoryview(Path(name).read_bytes())
    else:
        name, data = "<bytes>", as_bytes(path_or_bytes, "a model that is not a path")
    with naming(name):
        if data[4:8] == pte.IDENTIFIER:
            return _ProgramReader(data, named_data or {}).model()
        delegate = Delegate(read_payload(data, named_data or {}))
    inputs, outputs = list(delegate.inputs.values()), list(delegate.outputs.values())
    return Model(delegate.specs, inputs, outputs, [(delegate, inputs, outputs)])


@dataclass(eq=False, repr=False)
class Model:
    """Call it with its inputs. Several outputs come as a tuple."""

    _specs: dict[int, Spec]
    _inputs: list[int]
    _outputs: list[int]
    #: Each payload, with the values that it takes and gives.
    _calls: list[tuple[Delegate, list[int], list[int]]]
    _constants: dict[int, np.ndarray] = field(default_factory=dict)

    @property
    def graphs(self) -> list[XNNGraph]:
        """A .pte may call several payloads in turn."""
        return [delegate.graph for delegate, _, _ in self._calls]

    @property
    def graph(self) -> XNNGraph:
        if len(self._calls) != 1:
            raise UnsupportedError(f"this model has {len(self._calls)} graphs; use .graphs")
        return self.graphs[0]

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(str(self._specs[id]) for id in ids) for ids in (self._inputs, self._outputs)
        )
        return f"<XNNPACK model ({inputs}) -> {outputs}>"

    def __call__(self, *inputs: Any) -> Any:
        if len(inputs) != len(self._inputs):
            raise ArgumentError(f"{self} takes {len(self._inputs)} inputs, not {len(inputs)}")
        values: dict[int, Any] = dict(self._constants)
        has_array = is_tracing.get()
        for place, (id, given) in enumerate(zip(self._inputs, inputs, strict=True)):
            values[id], is_array = _accepted(given, self._specs[id], place)
            has_array |= is_array
        taken = [x for x in values.values() if isinstance(x, np.ndarray)]
        for delegate, needs, gives in self._calls:
            values.update(zip(gives, delegate([values[id] for id in needs]), strict=True))
        results = []
        for id in self._outputs:
            value = plain(reshaped(values[id], self._specs[id]))[0]
            if isinstance(value, np.ndarray):
                # A node that only moves elements gives a view, but an output is the caller's own.
                if not value.flags.writeable or any(np.may_share_memory(value, x) for x in taken):
                    value = value.copy()
                taken.append(value)
            results.append(finished(value, has_array or not hasattr(value, "flags")))
        return results[0] if len(results) == 1 else tuple(results)


def _accepted(given: Any, spec: Spec, place: int) -> tuple[Any, bool]:
    value, is_array = plain(given)
    if type(given) in (int, float, list) and np.isrealobj(value):  # it has no dtype of its own
        value = np.asarray(value).astype(spec.dtype)
    x: Any = np.asarray(value) if isinstance(value, np.ndarray | np.generic) else holding(value)
    if native(x.dtype) != spec.dtype:
        raise DTypeError(f"input {place} of the model must be {spec.dtype}, not {x.dtype}")
    if not spec.takes(x.shape):
        raise ShapeError(f"input {place} of the model needs the shape {spec.shape}, not {x.shape}")
    return x, is_array


def _item(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise FormatError(f"it refers to {what} {index}, but has {len(items)}")
    return items[index]


class _ProgramReader:
    def __init__(self, data: memoryview, named: Mapping[str, Any]) -> None:
        self.program, self.segments = pte.read_program(data)
        own = {
            x.key: _item(self.segments, x.segment_index, "segment") for x in self.program.named_data
        }
        self.named = ChainMap[str, Any](own, named)  # type: ignore[arg-type]
        if not (plans := self.program.execution_plan):
            raise FormatError("the program has no method")
        if len(plans) > 1 and "forward" not in (names := [x.name for x in plans]):
            raise UnsupportedError(f"none of the methods {shown(names)} is `forward`")
        self.plan = next((x for x in plans if x.name == "forward"), plans[0])
        self.specs: dict[int, Spec] = {}
        self.constants: dict[int, np.ndarray] = {}
        self.delegates: dict[tuple[int, int], Delegate] = {}

    def model(self) -> Model:
        plan = self.plan
        if plan.operators:
            names = ", ".join(dict.fromkeys(x.name for x in plan.operators))
            raise UnsupportedError(f"the model is not fully delegated: it also calls {names}")
        calls = [self.call(x.call) for chain in plan.chains for x in chain.instructions]
        if len(set(plan.inputs)) < len(plan.inputs) or not plan.outputs:
            raise FormatError("the method repeats an input, or has no output")
        known = set(plan.inputs)
        for index in (*plan.inputs, *plan.outputs):
            self.spec(index)
        for needs, gives in [*(call[1:] for call in calls), (plan.outputs, [])]:
            for index in set(needs) - known:
                with naming(f"tensor {index}"):
                    self.constants[index] = self.constant(index)
            known.update(needs)
            if known & set(gives) or len(set(gives)) < len(gives):
                raise FormatError("a delegate writes to a tensor that is already set")
            known.update(gives)
        return Model(self.specs, plan.inputs, plan.outputs, calls, self.constants)

    def call(self, call: Any) -> tuple[Delegate, list[int], list[int]]:
        if not isinstance(call, pte.DelegateCall):
            raise UnsupportedError(f"the model is not fully delegated: it has a {shown(call)}")
        delegate = self.delegate(_item(self.plan.delegates, call.delegate_index, "delegate"))
        for external, id in (delegate.inputs | delegate.outputs).items():
            outer, inner = self.spec(_item(call.args, external, "argument")), delegate.specs[id]
            if outer.dtype != inner.dtype or not inner.takes(outer.shape):
                raise FormatError(f"argument {external} is {outer}, but the payload has {inner}")
        needs, gives = ([call.args[x] for x in ids] for ids in (delegate.inputs, delegate.outputs))
        return delegate, needs, gives

    def delegate(self, entry: pte.BackendDelegate) -> Delegate:
        if entry.id != pte.BACKEND:
            raise UnsupportedError(f"the backend {shown(entry.id)} is not {pte.BACKEND}")
        location, index = key = entry.processed.location, entry.processed.index
        if key not in self.delegates:
            if location not in (0, 1):
                raise FormatError(f"a payload has the unknown location {location}")
            data = (
                _item(self.segments, index, "segment")
                if location
                else memoryview(_item(self.program.backend_delegate_data, index, "payload").storage)
            )
            self.delegates[key] = Delegate(read_payload(data, self.named))
        return self.delegates[key]

    def spec(self, index: int) -> Spec:
        tensor = _item(self.plan.values, index, "value").value
        with naming(f"tensor {index}"):
            if not isinstance(tensor, pte.Tensor):
                raise UnsupportedError(f"an argument of type {type(tensor).__name__} is no tensor")
            if tensor.scalar_type not in pte.SCALAR_TYPES:
                raise UnsupportedError(f"the scalar type {tensor.scalar_type} is not fp32 or fp16")
            if tensor.dim_order != list(range(len(tensor.sizes))) or tensor.storage_offset:
                raise UnsupportedError(f"dim_order {shown(tensor.dim_order)} is not row-major")
            self.specs[index] = checked_spec(tensor.sizes, pte.SCALAR_TYPES[tensor.scalar_type])
        return self.specs[index]

    def constant(self, index: int) -> np.ndarray:
        tensor, spec = self.plan.values[index].value, self.specs[index]
        extra, place = tensor.extra_tensor_info, tensor.data_buffer_idx
        is_outside = extra is not None and extra.location == 1
        if not (place or is_outside):
            raise FormatError("it is read, but is not an input, a constant or a result")
        if tensor.allocation_info:
            raise UnsupportedError("a mutable buffer is not supported")
        if is_outside:
            return spec.array(named_bytes(self.named, extra.name))
        if (where := self.program.constant_segment) and where.offsets:
            data = _item(self.segments, where.segment_index, "segment")
            start = _item(where.offsets, place, "constant")
        else:
            data = memoryview(_item(self.program.constant_buffer, place, "constant").storage)
            start = 0
        return spec.array(part(data, start, spec.nbytes, "its data"))
