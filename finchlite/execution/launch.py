"""One kernel of a plan, ready to be called again on values like those that it was planned for."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import is_scalar, scalar_ftype
from finchlite.driver import replay
from finchlite.driver.pipeline import built, sums_of
from finchlite.driver.program import Program
from finchlite.driver.reference import interpreted
from finchlite.logic.terms import Term
from finchlite.notation.messages import allocating
from finchlite.planning.emit import Emitted
from finchlite.tensors.dense import BufferizedNDArray
from finchlite.tensors.mapped import MappedTensor

_sums_of = lru_cache(maxsize=2048)(sums_of)


class Launch:
    """It takes the values of the emitted terms, and then the array to write to, if one is given."""

    def __init__(self, emitted: Emitted, term: Term, backend: Any) -> None:
        self.function, self.size_class, self.backend = emitted.function, emitted.size_class, backend
        self.rulers = emitted.rulers
        self.mappings = emitted.mappings
        self.count = len(emitted.terms)
        self.shape, self.dtype = term.shape, term.type.dtype
        self.stored_shape = tuple(term.shape[axis] for axis in emitted.order)
        is_natural = list(emitted.order) == sorted(emitted.order)
        self.axes = None if is_natural else tuple(map(emitted.order.index, range(term.ndim)))
        self.program: Program | None = None
        self.replay: replay.Replay | None = None

    def __call__(self, values: list[Any], threads: int) -> Any:
        if self.rulers:
            values[self.count : self.count] = self.rulers
        if len(values) < len(self.mappings):
            values.append(self.allocate())
        result = self.replay(values, values, threads) if self.replay else replay.DECLINED
        return self.first_call(values) if result is replay.DECLINED else result

    def allocate(self) -> np.ndarray:
        try:
            array = np.empty(self.stored_shape, self.dtype)
        except (MemoryError, ValueError):
            with allocating("the result", self.shape):
                raise
        return array if self.axes is None else array.transpose(self.axes)

    def first_call(self, values: Sequence[Any]) -> Any:
        if self.mappings and not values[-1].size:
            return values[-1]
        mappings = self.mappings or [None] * len(values)
        tensors = [_tensor(*pair) for pair in zip(values, mappings, strict=True)]
        ftypes = tuple(scalar_ftype(x) if is_scalar(x) else x.ftype for x in tensors)
        sums, in_blocks = _sums_of(self.function, ftypes), not self.size_class.is_plain
        size_class = replace(self.size_class, long_sums=sums.long(tensors, in_blocks=in_blocks))
        self.program = program = built(self.function, ftypes, self.backend, size_class)
        guard = sums.guard(tensors, in_blocks=in_blocks)
        if self.backend == "notation":
            results = interpreted(program, tensors)
            return values[-1] if self.mappings else _plain(results[0])
        tensors, returned = program.run(tensors)
        place = len(values) - 1 if self.mappings else program.lowered.results[0]
        finish = (
            itemgetter(place) if place < len(tensors) else lambda results: _plain(results[place])
        )
        self.replay = replay.record(program, values, tensors, (), finish, guard)
        return values[-1] if self.mappings else _plain([*tensors, *returned][place])


def _tensor(value: Any, mapping: Any) -> Any:
    if mapping:
        return MappedTensor(value, mapping)
    return BufferizedNDArray.from_numpy(value) if isinstance(value, np.ndarray) else value


def _plain(storage: Any) -> Any:
    return storage.to_numpy() if isinstance(storage, BufferizedNDArray) else storage
