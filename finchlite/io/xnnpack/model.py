"""A loaded model: a function that calls its payloads in turn."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from finchlite.arrays.array import holding, unwrapped
from finchlite.arrays.operations import finished
from finchlite.arrays.tracer import tracer
from finchlite.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from finchlite.io.values import native
from finchlite.io.xnnpack.delegate import Delegate
from finchlite.io.xnnpack.graph import XNNGraph
from finchlite.io.xnnpack.spec import Spec, reshaped


class Call(NamedTuple):
    """A payload, with the values of the model that it takes and gives."""

    delegate: Delegate
    needs: list[int]
    gives: list[int]


@dataclass(eq=False, repr=False)
class Model:
    """Call it with its inputs. Several outputs come as a tuple."""

    _specs: dict[int, Spec]
    _inputs: list[int]
    _outputs: list[int]
    _calls: list[Call]
    _constants: dict[int, np.ndarray] = field(default_factory=dict)

    @property
    def graphs(self) -> list[XNNGraph]:
        """A .pte may call several payloads in turn."""
        return [call.delegate.graph for call in self._calls]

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
        has_array = tracer.get() is not None
        for place, (id, given) in enumerate(zip(self._inputs, inputs, strict=True)):
            values[id], is_array = _accepted(given, self._specs[id], place)
            has_array |= is_array
        taken = [x for x in values.values() if isinstance(x, np.ndarray)]
        for delegate, needs, gives in self._calls:
            values.update(zip(gives, delegate([values[id] for id in needs]), strict=True))
        results = []
        for id in self._outputs:
            value = unwrapped(reshaped(values[id], self._specs[id]))[0]
            if isinstance(value, np.ndarray):
                # A node that only moves elements gives a view, but an output is the caller's own.
                if not value.flags.writeable or any(np.may_share_memory(value, x) for x in taken):
                    value = value.copy()
                taken.append(value)
            results.append(finished(value, has_array or not hasattr(value, "flags")))
        return results[0] if len(results) == 1 else tuple(results)


def _accepted(given: Any, spec: Spec, place: int) -> tuple[Any, bool]:
    value, is_array = unwrapped(given)
    if type(given) in (int, float, list) and np.isrealobj(value):  # it has no dtype of its own
        value = np.asarray(value).astype(spec.dtype)
    x: Any = np.asarray(value) if isinstance(value, np.ndarray | np.generic) else holding(value)
    if native(x.dtype) != spec.dtype:
        raise DTypeError(f"input {place} of the model must be {spec.dtype}, not {x.dtype}")
    if not spec.takes(x.shape):
        raise ShapeError(f"input {place} of the model needs the shape {spec.shape}, not {x.shape}")
    return x, is_array
