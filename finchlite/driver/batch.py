"""Run kernels in one native call, and again on arguments of the same shapes, strides and formats.

A batch works out the frames of its kernels once. Its *replay* is straight-line Python, which only
allocates the results and fills in new addresses and scalars. That is most of a small call.
"""

import math
import struct
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.lib.array_utils import byte_bounds

from finchlite.algebra.ftypes import WEAK_UINT, NumberFType, is_scalar
from finchlite.codegen.frame import (
    DATA_POINTERS,
    Chain,
    NativeExecutable,
    address_of,
    scalar_writer,
)
from finchlite.codegen.shortcut import Shortcut, shortcut
from finchlite.driver.call import Allocation, Call, flattened
from finchlite.driver.watch import is_watched, watchers
from finchlite.errors import IndexOverflowError
from finchlite.tensors.sparse import SparseTensor

#: What a replay gives if it does not apply after all.
DECLINED: Any = object()
#: Takes values like those that the batch was given, the threads, and any arguments for `finish`.
Replay = Callable[..., Any]


class Operand(NamedTuple):
    value: Any
    #: The replay's variable for it, or for the memory that it lies in. A constant has none.
    owner: str | None
    #: How the replay makes it.
    text: str


class _Kernel(NamedTuple):
    call: Call
    frame: Any
    #: For each of the program's arguments: its operand, its first field, and that field's number.
    arguments: list[tuple[Operand, Any, int]]


def can_replay(call: Call, arguments: Sequence[Any]) -> bool:
    executable, kinds = call.program.executable, {type(x) for x in arguments if not is_scalar(x)}
    # A signature does not fix the lengths of a sparse tensor's buffers.
    return isinstance(executable, NativeExecutable) and (
        kinds <= ({np.ndarray} if executable.takes_lengths else {np.ndarray, SparseTensor})
    )


class Batch:
    def __init__(self) -> None:
        self._scope: dict[str, Any] = {"DECLINED": DECLINED, "POINTERS": DATA_POINTERS}
        self._given: dict[str, Any] = {}
        self._buffers: dict[str, np.ndarray] = {}
        #: The buffers of temporaries that no later kernel reads.
        self._idle: list[str] = []
        self._kernels: list[_Kernel] = []

    def __len__(self) -> int:
        return len(self._kernels)

    def _constant(self, value: Any) -> str:
        self._scope[name := f"c{len(self._scope)}"] = value
        return name

    def given(self, value: Any) -> Operand:
        """An argument of the replay."""
        self._given[name := f"a{len(self._given)}"] = value
        return Operand(value, name, name)

    def viewed(self, operand: Operand, view: Callable[[Any], Any]) -> Operand:
        text = f"{self._constant(view)}({operand.text})"
        return Operand(view(operand.value), operand.owner, text)

    def allocate(self, output: Allocation, *, is_temporary: bool) -> Operand:
        """A temporary may take the memory of one that was released."""
        shape, dtype = output.stored_shape, output.dtype
        size = math.prod(shape) * dtype.itemsize
        fitting = [x for x in self._idle if is_temporary and self._buffers[x].nbytes >= size]
        if fitting:
            self._idle.remove(name := min(fitting, key=lambda x: self._buffers[x].nbytes))
            buffer = Operand(self._buffers[name], name, name)
            operand = self.viewed(
                buffer, lambda x: np.ndarray(shape, dtype, x.reshape(-1).view("u1"))
            )
        else:
            name = f"b{len(self._buffers)}"
            self._buffers[name] = output.stored()
            operand = Operand(self._buffers[name], name, name)
        axes = output.axes
        return operand if axes is None else self.viewed(operand, lambda x: x.transpose(axes))

    def release(self, owner: str | None) -> None:
        if owner in self._buffers:
            self._idle.append(owner)

    @property
    def idle_bytes(self) -> int:
        return sum(self._buffers[name].nbytes for name in self._idle)

    def add(self, call: Call, operands: Sequence[Operand]) -> None:
        """The operands are its arguments and outputs. Only the last call may return values."""
        executable: Any = call.program.executable
        operands = list(operands)
        for number, (pad, extents) in call.paddings.items():
            copy = self.allocate(pad.outputs[0], is_temporary=False)
            self.add(pad, [operands[number], *(Operand(x, None, "") for x in extents), copy])
            operands[number] = copy
        sources = [operands[number] for number, _ in call.sources]
        sources += [Operand(x, None, "") for x in call.extents]
        fields: list[Any] = []
        arguments = []
        for ftype, tensor, operand in zip(
            call.ftypes, call.tensors([x.value for x in operands]), sources, strict=True
        ):
            own = flattened([ftype], [tensor])
            arguments.append((operand, own[0], len(fields)))
            fields += own
        self._kernels.append(_Kernel(call, executable.frame(fields), arguments))

    def _linked(self) -> tuple[Any, Any, Sequence[int]]:
        """What runs all the kernels, its frame, and the slot at which each kernel's own starts."""
        executables: list[Any] = [x.call.program.executable for x in self._kernels]
        if len(executables) == 1:
            return executables[0], self._kernels[0].frame, [0]
        chain = Chain(executables)
        return chain, chain.frame([x.frame for x in self._kernels]), chain.starts

    def run(self, threads: int) -> None:
        runner, frame, _ = self._linked()
        runner.run(type(frame).from_buffer_copy(frame), threads)

    def replay(
        self,
        results: Sequence[Operand],
        written: Collection[Operand] = (),
        finish: Callable[[list[Any]], Any] | None = None,
    ) -> Replay:
        """It gives the results and what is returned, or `finish` of its arguments and those."""
        if not self._kernels:
            return self._compiled([f"return [{', '.join(x.text for x in results)}]"])
        constant, (runner, frame, starts) = self._constant, self._linked()
        memory = self._given | self._buffers
        conflicts, fallible, pointers = self._overlaps(written), [], []
        for (call, _, arguments), start in zip(self._kernels, starts, strict=True):
            lowered, slots = call.program.lowered, call.program.executable.slots  # type: ignore[attr-defined]
            guarded = []
            for ftype, (operand, field, number) in zip(call.ftypes, arguments, strict=True):
                value, name, slot = operand.value, operand.owner, start + slots[number]
                is_dense = isinstance(value, np.ndarray)
                guarded.append("None" if is_dense else name or constant(value))
                if name is None:
                    continue
                if is_dense:
                    offset = address_of(field) - address_of(memory[name])
                    pointers.append(f"frame[{slot}] = {_address(name)} + {offset}")
                elif not isinstance(ftype, NumberFType):
                    pointers.append(f"frame[{slot}:{slot + len(value.buffers)}] = {name}.addresses")
                elif (
                    lowered.function.parameters[number].name in lowered.size_names
                    or ftype == WEAK_UINT
                ):
                    conflicts.append(f"{name} != {constant(value)}")
                else:
                    fallible.append(f"{constant(scalar_writer(ftype, slot))}(frame, {name})")
            if call.guard:
                conflicts.append(f"not {constant(call.guard)}([{', '.join(guarded)}])")
        for name, buffer in self._buffers.items():
            fallible.append(
                f"{name} = {constant(np.empty)}({buffer.shape}, {constant(buffer.dtype)})"
            )
        constant(calls := [x.call for x in self._kernels])  # it keeps code and offsets alive
        values = [x.text for x in results]
        if calls[-1].program.lowered.returned:
            values.append(f"*{constant(calls[-1].program.rebuild)}(returned)")
        result = f"[{', '.join(values)}]"
        if finish:
            result = (
                f"{constant(finish)}({f'[*arguments, {result[1:]}' if values else 'arguments'})"
            )
        conflicts.append(f"{constant(watchers)} and {constant(is_watched)}()")
        lines = [
            *(f"if {conflict}: return DECLINED" for conflict in conflicts),
            f"frame = {constant(type(frame).from_buffer_copy)}({constant(bytes(frame))})",
            f"try: {'; '.join(fallible) or 'pass'}",
            f"except {constant((struct.error, MemoryError))}: return DECLINED",
            *pointers,
            f"try: returned = {constant(runner.run)}(frame, threads)",
            f"except {constant(IndexOverflowError)}: return DECLINED",
            f"return {result}",
        ]
        return self._compiled(lines)

    def shortcut(self) -> Shortcut | None:
        """For one kernel that only reads dense arrays, and gives one new array."""
        if len(self._kernels) > 1:
            return None
        ((call, frame, arguments),), given = self._kernels, list(self._given.values())
        is_plain = given and all(type(x) is np.ndarray and x.flags.aligned for x in given)
        if not is_plain or call.guard or call.program.lowered.returned or len(call.outputs) != 1:
            return None
        if call.outputs[0].axes or not call.outputs[0].shape:
            return None
        memory, executable = self._buffers | self._given, cast(Any, call.program.executable)
        patches = [
            (
                [*memory].index(x.owner),
                executable.slots[n],
                address_of(field) - address_of(memory[x.owner]),
            )
            for x, field, n in arguments
            if x.owner
        ]
        return shortcut(executable, frame, given, self._buffers["b0"], patches)

    def _compiled(self, body: list[str]) -> Replay:
        head = "def replay(given, threads, arguments=None):", f"[{', '.join(self._given)}] = given"
        exec(compile("\n    ".join([*head, *body]), "<finchlite call>", "exec"), self._scope)
        return self._scope.pop("replay")

    def _overlaps(self, written: Collection[Operand]) -> list[str]:
        """Tests of whether an argument that is written shares memory with another."""
        tests = []
        for target, name, _ in written:
            for other, value in self._given.items():
                if type(value) is SparseTensor:
                    tests.append(f"{self._constant(_holds_part_of)}({other}, {name})")
                elif type(value) is np.ndarray and other != name:
                    (first, last), (low, high) = _span(target), _span(value)
                    distance = f"{_address(str(name))} - {_address(other)}"
                    tests.append(f"{low - last} < {distance} < {high - first}")
        return tests


def replay_of(
    call: Call, arguments: Sequence[Any], written: Collection[int] = (), **options: Any
) -> Replay:
    """The replay of one call. It gives the outputs and what is returned."""
    batch, given, outputs = _alone(call, arguments)
    return batch.replay(
        outputs, [given[n] for n in written if type(arguments[n]) is np.ndarray], **options
    )


def shortcut_of(call: Call, arguments: Sequence[Any]) -> Shortcut | None:
    return _alone(call, arguments)[0].shortcut()


def _alone(call: Call, arguments: Sequence[Any]) -> tuple[Batch, list[Operand], list[Operand]]:
    batch = Batch()
    given = list(map(batch.given, arguments))
    outputs = [batch.allocate(x, is_temporary=False) for x in call.outputs]
    batch.add(call, given + outputs)
    return batch, given, outputs


def _address(name: str) -> str:
    return f"POINTERS[id({name}) >> 3]"


def _span(array: np.ndarray) -> list[int]:
    return [end - address_of(array) for end in byte_bounds(array)]


def _holds_part_of(tensor: SparseTensor, array: np.ndarray) -> bool:
    return any(np.may_share_memory(array, buffer) for buffer in tensor.buffers)
