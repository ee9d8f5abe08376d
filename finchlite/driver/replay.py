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
from finchlite.codegen.frame import DATA_POINTERS, NativeExecutable, address_of, scalar_writer
from finchlite.driver.program import Program
from finchlite.driver.watch import note, watchers
from finchlite.errors import IndexOverflowError
from finchlite.lowering.protocol import StorageFType
from finchlite.tensors.sparse import SparseTensor

#: What a replay gives if it does not apply after all.
DECLINED: Any = object()
#: How many signatures a kernel remembers.
MAX_REPLAYS = 256

#: Takes the arguments, their plain values, and the number of threads.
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
    # This is most of a small call, so it is written out as straight-line code.
    scope: dict[str, Any] = {
        "DECLINED": DECLINED,
        "DATA_POINTERS": DATA_POINTERS,
        "watchers": watchers,
    }

    def constant(value: Any) -> str:
        scope[name := f"c{len(scope)}"] = value
        return name

    def address(place: int) -> str:
        return f"DATA_POINTERS[id(v{place}) >> 3]"

    given = ", ".join(f"v{place}" for place in range(len(plain)))
    conflicts = [f"not {constant(guard)}(held)"] if guard else []
    conflicts += [f"v{place} != {constant(value)}" for place, value in pinned]
    conflicts += [f"{low} < {address(a)} - {address(b)} < {high}" for a, b, low, high in clashes]
    conflicts += [f"{constant(_overlaps)}(v{a}, v{b})" for a in targets for b, _ in sparse]
    lines = [f"[{given}] = held", *(f"if {conflict}: return DECLINED" for conflict in conflicts)]
    lines += [
        f"if watchers: {constant(note)}({constant(program)})",
        f"frame = {constant(executable.frame_type.from_buffer_copy)}({constant(template)})",
        *(f"frame[{constant(slots)}] = v{place}.addresses" for place, slots in sparse),
    ]
    risky = [f"{constant(write)}(frame, v{place})" for place, write in scalars]
    risky += [
        f"v{place} = {constant(np.empty)}({constant(shape)}, {constant(dtype)})"
        for place, (shape, dtype) in enumerate(outputs, len(plain))
    ]
    if risky:
        errors = constant((struct.error, MemoryError))
        lines += [f"try: {'; '.join(risky)}", f"except {errors}: return DECLINED"]
    results = "".join(f", v{place}" for place in range(len(plain), len(arrays)))
    results += f", *{constant(program.rebuild)}(returned)" if lowered.returned else ""
    lines += [
        *(f"frame[{slot}] = {address(place)} + {offset}" for place, slot, offset in pointers),
        f"try: returned = {constant(executable.run)}(frame, threads)",
        f"except {constant(IndexOverflowError)}: return DECLINED",
        f"return {constant(finish)}({f'[*arguments{results}]' if results else 'arguments'})",
    ]
    source = "\n    ".join(["def replay(arguments, held, threads):", *lines])
    exec(compile(source, "<finchlite call>", "exec"), scope)
    return scope.pop("replay")


def _overlaps(array: np.ndarray, tensor: SparseTensor) -> bool:
    return any(np.may_share_memory(array, buffer) for buffer in tensor.buffers)
