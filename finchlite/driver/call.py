"""How a program is called on arguments of given shapes and strides. It holds none of their data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from finchlite.algebra.ftypes import FType, convert
from finchlite.assembly.interpreter import evaluate
from finchlite.driver.program import Program
from finchlite.driver.watch import timed
from finchlite.errors import IndexOverflowError, Position, located
from finchlite.lowering.protocol import StorageFType
from finchlite.notation.messages import allocating
from finchlite.schedule.variants import Guard
from finchlite.tensors.dense import BufferizedNDArray
from finchlite.tensors.mapped import MappedTensor, Mapping


class Allocation(NamedTuple):
    """A dense result, which the caller makes."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    #: Its axes, from the outermost in memory.
    order: tuple[int, ...]
    position: Position | None

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.order)

    @property
    def axes(self) -> tuple[int, ...] | None:
        """What transposes an array of the stored shape into the result, if anything has to."""
        axes = tuple(map(self.order.index, range(len(self.order))))
        return None if axes == tuple(sorted(axes)) else axes

    def stored(self) -> np.ndarray:
        with located(self.position), allocating(self.name, self.shape):
            return np.empty(self.stored_shape, self.dtype)

    def empty(self) -> np.ndarray:
        return self.stored() if self.axes is None else self.stored().transpose(self.axes)


@dataclass(frozen=True)
class Call:
    """Its *values* are the arguments, then the outputs, then what the program returns."""

    program: Program
    outputs: list[Allocation]
    #: For each tensor and scalar that the program takes: the number of a value, and how it is seen.
    sources: list[tuple[int, Mapping | None]]
    #: The scalars that it takes after those.
    extents: list[int]
    argument_count: int
    #: Takes the program's own arguments.
    guard: Guard | None = None
    #: Makes the same program with int64 indices, for results that outgrow int32.
    wider: Callable[[], Program] | None = None
    #: By number, the arguments that it takes a padded copy of: the call for that, and its extents.
    paddings: dict[int, tuple["Call", tuple[int, ...]]] = field(default_factory=dict)

    @classmethod
    def of(cls, program: Program, tensors: Sequence[Any], **options: Any) -> "Call":
        """The call of a program that takes its arguments as they are."""
        lowered, sizes = program.lowered, {}
        if lowered.outputs:
            fields = zip(
                lowered.function.parameters, flattened(program.ftypes, tensors), strict=False
            )
            sizes = {
                p.name: convert(x, p.type.dtype) for p, x in fields if p.name in lowered.size_names
            }
        outputs = []
        for x in lowered.outputs:
            with located(x.position):
                shape = tuple(int(evaluate(size, sizes)) for size in x.shape)
            outputs.append(
                Allocation(x.name, shape, x.ftype.element_type, x.ftype.axes, x.position)
            )
        sources: Any = [(number, None) for number in range(len(tensors) + len(outputs))]
        return cls(program, outputs, sources, [], len(tensors), **options)

    @cached_property
    def ftypes(self) -> list[FType]:
        return [*self.program.ftypes, *(x.ftype for x in self.program.lowered.outputs)]

    @cached_property
    def results(self) -> list[int]:
        """The numbers of the values that the function gives."""
        shift = self.argument_count + len(self.outputs) - len(self.ftypes)
        return [
            self.sources[x][0] if x < len(self.sources) else x + shift
            for x in self.program.lowered.results
        ]

    def tensors(self, values: Sequence[Any]) -> list[Any]:
        """What the program takes, from the arguments and the outputs."""
        return [*(as_tensor(values[n], mapping) for n, mapping in self.sources), *self.extents]

    def padded(self, values: Sequence[Any]) -> list[Any]:
        copies = {n: pad.run([values[n], *own])[-1] for n, (pad, own) in self.paddings.items()}
        return [copies.get(n, x) for n, x in enumerate(values)]

    def suits(self, arguments: Sequence[Any]) -> bool:
        """Whether its variant is right for other arguments of the same shapes."""
        own = (
            None if mapping or n >= len(arguments) else arguments[n] for n, mapping in self.sources
        )
        return not self.guard or self.guard([*own, *self.extents])

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        """All its values. Dense ones that are new are NumPy arrays."""
        program = self.program
        values = [*arguments, *(x.empty() for x in self.outputs)]
        try:
            fields = flattened(self.ftypes, self.tensors(self.padded(values)))
            with timed(program, fields):
                returned = program.executable(*fields)
        except IndexOverflowError:
            if self.wider is None:
                raise
            return replace(self, program=self.wider(), wider=None).run(arguments)
        return [*values, *map(as_raw, program.rebuild(returned))]


def flattened(ftypes: Sequence[FType], tensors: Sequence[Any]) -> list[Any]:
    pairs = zip(ftypes, tensors, strict=True)
    return [
        x
        for t, value in pairs
        for x in (t.flatten(value) if isinstance(t, StorageFType) else [value])
    ]


def as_tensor(value: Any, mapping: Mapping | None = None) -> Any:
    if mapping:
        return MappedTensor(as_raw(value), mapping)
    return BufferizedNDArray.from_numpy(value) if isinstance(value, np.ndarray) else value


def as_raw(value: Any) -> Any:
    return value.to_numpy() if isinstance(value, BufferizedNDArray) else value
