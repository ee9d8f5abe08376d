"""The short way through a call, for tensors of shapes, strides and formats that were seen before.

The first call checks and flattens its arguments, and works out the shapes of its outputs. All of
that is the same for the next, which only has to fill in new addresses and scalars.
"""

import struct
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from finchlite.algebra.ftypes import WEAK_UINT, NumberFType, is_scalar
from finchlite.codegen.frame import NativeExecutable, address_of, scalar_writer
from finchlite.errors import IndexOverflowError
from finchlite.lowering.protocol import StorageFType
from finchlite.runtime.program import Program
from finchlite.runtime.watch import note, watchers
from finchlite.tensors.sparse import SparseTensor

#: What a replay gives if it does not apply after all.
DECLINED: Any = object()
#: How many signatures a kernel remembers.
MAX_REPLAYS = 256

#: Takes the arguments, a list of their plain values to use up, and the number of threads.
Replay = Callable[[Sequence[Any], list[Any], int], Any]


def record(
    program: Program,
    plain: Sequence[Any],
    values: Sequence[Any],
    written: Collection[int],
    finish: Callable[[list[Any]], Any],
    guard: Callable[[Sequence[Any]], bool] | None,
) -> Replay | None:
    """A replay of a call that ran on the caller's own memory. `values` has the outputs too.

    `guard` tells whether the program suits other arguments of the same signature.
    """
    executable, lowered = program.executable, program.lowered
    ftypes = [*program.ftypes, *(output.ftype for output in lowered.outputs)]
    if not isinstance(executable, NativeExecutable) or not all(
        type(x) in (np.ndarray, SparseTensor) or is_scalar(x) for x in plain
    ):
        return None
    arrays = [*plain, *(value.to_numpy() for value in values[len(plain) :])]
    if not all(x.flags.c_contiguous for x in arrays[len(plain) :]):
        return None
    fields: list[Any] = []
    pointers, sparse, scalars, pinned = [], [], [], []
    for place, (ftype, value) in enumerate(zip(ftypes, values, strict=True)):
        slot = executable.slots[len(fields)]
        own = ftype.flatten(value) if isinstance(ftype, StorageFType) else (value,)
        if isinstance(value, SparseTensor):
            sparse.append((place, slice(slot, slot + len(value.buffers))))
        elif not isinstance(ftype, NumberFType):
            pointers.append((place, slot, address_of(own[0]) - address_of(arrays[place])))
        elif (
            lowered.function.parameters[len(fields)].name in lowered.size_names
            or ftype == WEAK_UINT
        ):
            pinned.append((place, value))
        else:
            scalars.append((place, scalar_writer(ftype, slot)))
        fields += own
    if sparse and len(executable.slots) > len(fields):
        return None  # the kernel takes the lengths of buffers, which the signature does not fix
    template = bytes(executable.frame(fields))
    outputs = [(array.shape, array.dtype) for array in arrays[len(plain) :]]
    spans = {
        place: [end - address_of(x) for end in byte_bounds(x)]
        for place, x in enumerate(plain)
        if type(x) is np.ndarray
    }
    targets = [place for place in spans if place in written]
    # Two arrays may overlap if the distance between them falls in this interval.
    clashes = [
        (a, b, spans[b][0] - spans[a][1], spans[b][1] - spans[a][0])
        for a in targets
        for b in spans
        if a != b
    ]
    count = len(plain)
    new_frame, run, empty = executable.frame_type.from_buffer_copy, executable.run, np.empty

    def replay(arguments: Sequence[Any], held: list[Any], threads: int) -> Any:
        if guard and not guard(held):
            return DECLINED
        for place, value in pinned:
            if held[place] != value:
                return DECLINED
        for a, b, low, high in clashes:
            if low < address_of(held[a]) - address_of(held[b]) < high:
                return DECLINED
        if watchers:
            note(program)
        frame = new_frame(template)
        for place, slots in sparse:
            frame[slots] = held[place].addresses
            for a in targets:
                if any(np.may_share_memory(held[a], buffer) for buffer in held[place].buffers):
                    return DECLINED
        try:
            for place, write in scalars:
                write(frame, held[place])
            for shape, dtype in outputs:
                held.append(empty(shape, dtype))
        except (struct.error, MemoryError):
            return DECLINED
        for place, slot, offset in pointers:
            frame[slot] = address_of(held[place]) + offset
        try:
            returned = run(frame, threads)
        except IndexOverflowError:
            return DECLINED
        held[:count] = arguments
        return finish(held + program.rebuild(returned) if returned else held)

    return replay
