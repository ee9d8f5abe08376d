"""A loaded model: one jit function that takes its steps in turn."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from finchlite.arrays.array import holding, unwrapped
from finchlite.arrays.lazy import lazy
from finchlite.capture.jit import jit
from finchlite.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from finchlite.io.values import naming, native
from finchlite.io.xnnpack.checking import require
from finchlite.io.xnnpack.graph import XNNGraph
from finchlite.io.xnnpack.spec import Spec, with_rank_of


class Values(tuple[int | None, ...]):
    """An argument that is a list of values of the model."""

    __slots__ = ()


class Step(NamedTuple):
    """A payload or an operator, with the values of the model that it takes and gives."""

    name: str
    function: Callable[..., list[Any]]
    needs: list[int | Values]
    gives: list[int]


@dataclass(eq=False)
class Method:
    inputs: list[int]
    outputs: list[int]
    #: Of the values that are tensors.
    specs: dict[int, Spec] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    constants: dict[int, Any] = field(default_factory=dict)

    def run(self, *inputs: Any) -> Any:
        values = {id: lazy(x) if id in self.specs else x for id, x in self.constants.items()}
        for id, x in zip(self.inputs, inputs, strict=True):
            spec = self.specs[id]
            # With fixed sizes, nothing has to be computed from them at each call.
            values[id] = with_rank_of(x, spec) if spec.is_dynamic else x.reshape(spec.shape)
        for step in self.steps:
            with naming(step.name), np.errstate(all="ignore"):  # scales may overflow
                self.take(step, values)
        # A step that only moves elements gives a view, but an output is the caller's own.
        results = tuple(values[id].copy() for id in self.outputs)
        return results[0] if len(results) == 1 else results

    def take(self, step: Step, values: dict[int, Any]) -> None:
        arguments = (
            values[x] if isinstance(x, int) else [None if id is None else values[id] for id in x]
            for x in step.needs
        )
        for id, x in zip(step.gives, step.function(*arguments), strict=True):
            if spec := self.specs.get(id):
                require(
                    spec.takes(x.shape), f"it gives the shape {x.shape}, but its result is {spec}"
                )
            values[id] = with_rank_of(x, spec) if spec else x


class Model:
    """Call it with its inputs. Several outputs come as a tuple."""

    def __init__(self, method: Method, graphs: list[XNNGraph]) -> None:
        #: A .pte may call several payloads in turn.
        self.graphs = graphs
        self._method, self._compiled = method, jit(method.run)
        self._input_specs = [method.specs[id] for id in method.inputs]

    @property
    def graph(self) -> XNNGraph:
        if len(self.graphs) != 1:
            raise UnsupportedError(f"this model has {len(self.graphs)} graphs; use .graphs")
        return self.graphs[0]

    def __repr__(self) -> str:
        inputs = ", ".join(map(str, self._input_specs))
        outputs = ", ".join(str(self._method.specs[id]) for id in self._method.outputs)
        return f"<XNNPACK model ({inputs}) -> {outputs}>"

    def __call__(self, *inputs: Any) -> Any:
        if len(inputs) != len(specs := self._input_specs):
            raise ArgumentError(f"{self} takes {len(specs)} inputs, not {len(inputs)}")
        return self._compiled(*map(_accepted, inputs, specs, range(len(specs))))


def _accepted(given: Any, spec: Spec, place: int) -> Any:
    if type(given) is np.ndarray and given.dtype is spec.dtype and given.shape == spec.shape:
        return given
    value, is_array = unwrapped(given)
    if type(given) in (bool, int, float, list):  # it has no dtype of its own
        value = _converted(np.asarray(value), spec.dtype)
    is_numpy = isinstance(value, np.ndarray | np.generic) and not is_array
    x: Any = np.asarray(value) if is_numpy else holding(value)
    if native(x.dtype) != spec.dtype:
        raise DTypeError(f"input {place} of the model must be {spec.dtype}, not {x.dtype}")
    if not spec.takes(x.shape):
        wanted = f"{'a shape of at most' if spec.is_dynamic else 'the shape'} {spec.shape}"
        raise ShapeError(f"input {place} of the model needs {wanted}, not {x.shape}")
    return x


def _converted(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Floats may be rounded, but integers must keep their values."""
    with np.errstate(all="ignore"):
        y = x.astype(dtype) if x.dtype.kind in "biuf" else x
    return y if dtype.kind not in "biu" or np.array_equal(x, y) else x
