"""The short way through a call, for NumPy arrays of shapes and strides that were seen before.

The first call checks and flattens its arguments, and works out the shapes of its outputs. All of
that is the same for the next, which only has to fill in new addresses and scalars.
"""

import struct
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from finchlite.algebra.ftypes import NumberFType, is_scalar
from finchlite.codegen.frame import NativeExecutable, address_of, scalar_writer
from finchlite.lowering.protocol import StorageFType
from finchlite.runtime.program import Program
from finchlite.tensors.dense import BufferizedNDArrayFType

#: What a replay gives if it does not apply after all.
DECLINED: Any = object()
#: How many signatures a kernel remembers.
MAX_REPLAYS = 256

Replay = Callable[[Sequence[Any], int], Any]


def signature(arguments: Sequence[Any]) -> tuple[Any, ...]:
    """All that `record` depends on, apart from addresses and the values of scalars."""
    return tuple(
        [
            (x.dtype, x.shape, x.strides, x.flags.num) if type(x) is np.ndarray else type(x)
            for x in arguments
        ]
    )


def record(
    program: Program,
    given: Sequence[Any],
    values: Sequence[Any],
    written: Collection[int],
    finish: Callable[[list[Any]], Any],
) -> Replay | None:
    """A replay of a call that ran on the caller's own memory. `values` has the outputs too."""
    executable, lowered = program.executable, program.lowered
    ftypes = [*program.ftypes, *(output.ftype for output in lowered.outputs)]
    if not isinstance(executable, NativeExecutable) or not all(
        type(x) is np.ndarray or is_scalar(x) for x in given
    ):
        return None
    if not all(isinstance(t, NumberFType) for t in lowered.returned) or not all(
        isinstance(t, NumberFType | BufferizedNDArrayFType) for t in ftypes
    ):
        return None
    arrays = [*given, *(value.to_numpy() for value in values[len(given) :])]
    fields: list[Any] = []
    pointers, scalars, pinned = [], [], []
    for place, (ftype, value) in enumerate(zip(ftypes, values, strict=True)):
        slot = executable.slots[len(fields)]
        if isinstance(ftype, StorageFType):
            own = ftype.flatten(value)
            pointers.append((place, slot, address_of(own[0]) - address_of(arrays[place])))
        else:
            own = (value,)
            if lowered.function.parameters[len(fields)].name in lowered.size_names or (
                value.__class__ is int and value >= 2**63
            ):
                pinned.append((place, value))
            elif isinstance(ftype, NumberFType):
                scalars.append((place, scalar_writer(ftype, slot)))
        fields += own
    template = bytes(executable.frame(fields))
    outputs = [(array.shape, array.dtype) for array in arrays[len(given) :]]
    spans = {
        place: [end - address_of(x) for end in byte_bounds(x)]
        for place, x in enumerate(given)
        if type(x) is np.ndarray
    }
    # Two arrays may overlap if the distance between them falls in this interval.
    clashes = [
        (a, b, spans[b][0] - spans[a][1], spans[b][1] - spans[a][0])
        for a in spans
        for b in spans
        if a != b and a in written
    ]
    new_frame, run, empty = executable.frame_type.from_buffer_copy, executable.run, np.empty

    def replay(arguments: Sequence[Any], threads: int) -> Any:
        for place, value in pinned:
            if arguments[place] != value:
                return DECLINED
        for a, b, low, high in clashes:
            if low < address_of(arguments[a]) - address_of(arguments[b]) < high:
                return DECLINED
        frame, results = new_frame(template), [*arguments]
        try:
            for place, write in scalars:
                write(frame, arguments[place])
            for shape, dtype in outputs:
                results.append(empty(shape, dtype))
        except (struct.error, MemoryError):
            return DECLINED
        for place, slot, offset in pointers:
            frame[slot] = address_of(results[place]) + offset
        results += run(frame, threads)
        return finish(results)

    return replay
