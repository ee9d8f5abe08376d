"""How native kernels are called. A kernel takes one pointer, to a frame of 8-byte slots:

    status, threads, Python's exception, values for a message, the callback, arguments, results

A complex128 takes two slots. The status is 0, the number of the statement that failed, or -1 if a
signal handler raised. A callback sets the status to its number, and puts its fields in the slots
of the results. Python clears the status once it has done the work.
"""

import ctypes
import struct
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, Protocol

import numpy as np

from finchlite import config
from finchlite.algebra.ftypes import INT64, BufferFType, FType, NumberFType, convert
from finchlite.assembly.nodes import (
    MAX_DETAILS,
    Allocate,
    Callback,
    Check,
    Function,
    Resize,
    Return,
)
from finchlite.codegen.locations import Listing
from finchlite.codegen.outline import Outlined
from finchlite.codegen.support import adopt, support
from finchlite.errors import RUNTIME_ERRORS, AllocationError, filled, too_large
from finchlite.symbolic.callbacks import call_back, operands_of
from finchlite.symbolic.expressions import Expression

ENTRY = "finchlite_entry"
STATUS, THREADS, RAISED, DETAILS = 0, 1, 2, 3
CALLBACK = DETAILS + MAX_DETAILS
ARGUMENTS = CALLBACK + 1

Frame = Any  # a ctypes array of int64
Failure = Check | Allocate | Resize | Callback
_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
#: A callback sees a buffer as the start of an array of this type.
_UNBOUNDED = ctypes.c_char * 2**46

# NumPy's C interface fixes an array's data pointer just after the object's header. Reading it there
# is several times faster than `array.ctypes.data`.
DATA_POINTERS = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_int64))


def address_of(array: np.ndarray) -> int:
    return DATA_POINTERS[id(array) >> 3]


def slots(ftypes: Sequence[FType], first: int) -> list[int]:
    """The slot of each value, and then the next free one."""
    sizes = (2 if isinstance(t, NumberFType) and t.dtype.itemsize > 8 else 1 for t in ftypes)
    return list(accumulate(sizes, initial=first))


def result_slots(function: Function, values: Sequence[Expression]) -> list[int]:
    first = slots([p.type for p in function.parameters], ARGUMENTS)[-1]
    return slots([value.type for value in values], first)


def details(failure: Failure) -> tuple[Any, ...]:
    """The expressions whose values a failed statement reports."""
    return failure.values if isinstance(failure, Check) else failure.children[1:][:MAX_DETAILS]


def scalar_writer(ftype: NumberFType, slot: int) -> Callable[[Frame, Any], None]:
    """A function that puts a scalar of this type into a frame."""
    if ftype.is_narrow:
        # `struct` knows only float16, and would not keep the bits of its NaNs.
        put = struct.Struct(f"{ftype.dtype.itemsize}s").pack_into
        return lambda frame, value: put(frame, 8 * slot, np.asarray(value, ftype.dtype).tobytes())
    code = {"F": "ff", "D": "dd"}.get(ftype.dtype.char, ftype.dtype.char)
    pack, offset = struct.Struct(code).pack_into, 8 * slot
    if ftype.kind == "c":
        return lambda frame, value: pack(frame, offset, value.real, value.imag)
    return lambda frame, value: pack(frame, offset, value)


class Library(Protocol):
    """Loaded machine code. It is unloaded when this object goes."""

    def listing(self, name: str) -> Listing:
        """The lines of "llvm" or of "machine_code". There are none if it has no such code."""

    def address(self, name: str) -> int: ...


class NativeExecutable:
    """`load` gives the machine code of a source. A pickle holds only source and layout."""

    def __init__(
        self,
        outlined: Outlined,
        failures: Sequence[Failure],
        source: str,
        load: Callable[[str], Library],
    ) -> None:
        header = outlined.entry.replace(body=(Return(outlined.entry.results),))
        self._outlined = Outlined(header, (), outlined.measured)
        self.source, self._failures, self._load = source, failures, load
        self._library = load(source)
        self.address = self._library.address(ENTRY)
        self._entry = _FUNCTION(self.address)
        *self.slots, _ = slots([p.type for p in header.parameters], ARGUMENTS)
        *firsts, end = result_slots(header, header.results)
        layouts = {
            status: (x, result_slots(header, x.fields))
            for status, x in enumerate(failures, 1)
            if isinstance(x, Callback)
        }
        end = max([end, *(own[-1] for _, own in layouts.values())])
        self._results = [
            (value.type, 8 * slot)
            for value, slot in zip(outlined.entry.results, firsts, strict=True)
        ]
        self.frame_type = ctypes.c_int64 * end
        self._callback = _FUNCTION(partial(_call_back, self.frame_type, layouts)) if layouts else 0

    def __reduce__(self) -> Any:
        return NativeExecutable, (self._outlined, self._failures, self.source, self._load)

    @property
    def takes_lengths(self) -> bool:
        return bool(self._outlined.measured)

    def listing(self, name: str) -> Listing:
        return self._library.listing(name)

    @property
    def llvm(self) -> str:
        return "\n".join(line for line, _ in self.listing("llvm"))

    @property
    def machine_code(self) -> str:
        return "\n".join(line for line, _ in self.listing("machine_code"))

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        return self.run(self.frame(arguments), config.current().threads)

    def frame(self, arguments: Sequence[Any]) -> Frame:
        """A frame with the arguments in it. The caller keeps their arrays alive."""
        frame = self.frame_type()
        frame[CALLBACK] = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        values: list[Any] = [
            *arguments,
            *(len(arguments[number]) for number in self._outlined.measured),
        ]
        for parameter, slot, value in zip(
            self._outlined.entry.parameters, self.slots, values, strict=True
        ):
            if isinstance(ftype := parameter.type, BufferFType):
                frame[slot] = address_of(value)
            elif ftype.dtype == np.int64 and -(2**63) <= value < 2**63:
                frame[slot] = value
            else:
                scalar_writer(ftype, slot)(frame, convert(value, ftype.dtype))
        return frame

    def run(self, frame: Frame, threads: int) -> tuple[Any, ...]:
        frame[THREADS] = threads
        self._entry(frame)
        if frame[STATUS]:
            raise self.error(frame)
        if not self._results:
            return ()
        results: list[Any] = []
        fields = iter(self._results)
        for ftype, offset in fields:
            if isinstance(ftype, BufferFType):
                length = frame[next(fields)[1] // 8]
                results.append(adopt(frame[offset // 8], length, ftype.element_type))
            elif ftype is INT64:
                results.append(np.int64(frame[offset // 8]))
            else:
                results.append(np.frombuffer(frame, ftype.dtype, 1, offset)[0])
        return tuple(results)

    def error(self, frame: Frame) -> BaseException:
        if frame[RAISED]:
            raised: Any = ctypes.py_object.from_buffer(frame, 8 * RAISED).value
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(raised))  # the frame's own reference
            return raised
        failure = self._failures[frame[STATUS] - 1]
        if isinstance(failure, Callback):  # it was interrupted before it could handle anything
            return KeyboardInterrupt()
        reported = zip(details(failure), frame[DETAILS:CALLBACK], strict=False)
        values = [convert(np.int64(value), detail.type.dtype) for detail, value in reported]
        if isinstance(failure, Check):
            return RUNTIME_ERRORS[failure.error](filled(failure.message, values), failure.position)
        return AllocationError(
            filled(too_large(failure.buffer.name, len(values)), values), failure.position
        )


def _call_back(frame_type: Any, layouts: dict[int, tuple[Callback, list[int]]], at: int) -> None:
    frame = frame_type.from_address(at)
    try:
        node, own = layouts[frame[STATUS]]
        fields = [
            np.frombuffer(memoryview(_UNBOUNDED.from_address(frame[slot])), x.type.element_type)
            if isinstance(x.type, BufferFType)
            else frame[slot]
            if x.type is INT64
            else np.frombuffer(frame, x.type.dtype, 1, 8 * slot)[0]
            for x, slot in zip(node.fields, own, strict=False)
        ]
        call_back(node.number, operands_of(node.ranks, fields))
        frame[STATUS] = 0
    except BaseException as error:
        fields = []  # no traceback may keep arrays over memory that is about to be freed
        traceback.clear_frames(error.__traceback__)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(error))
        frame[RAISED] = id(error)


class Chain:
    """Kernels that one native call runs in order. They return nothing.

    Its frame has their number, the address and the first slot of each, and then their frames.
    """

    def __init__(self, executables: Sequence[NativeExecutable]) -> None:
        self._executables, self._run = executables, support().run_chain
        lengths = (ctypes.sizeof(x.frame_type) // 8 for x in executables)
        *self.starts, end = accumulate(lengths, initial=1 + 2 * len(executables))
        self.frame_type = ctypes.c_int64 * end

    def frame(self, frames: Sequence[Frame]) -> Frame:
        pairs = zip((x.address for x in self._executables), self.starts, strict=True)
        header = np.array([len(frames), *(x for pair in pairs for x in pair)], np.int64)
        return self.frame_type.from_buffer_copy(b"".join(map(bytes, (header, *frames))))

    def run(self, frame: Frame, threads: int) -> tuple[Any, ...]:
        if (done := self._run(frame, threads)) < len(self.starts):
            failed = self._executables[done]
            raise failed.error(failed.frame_type.from_buffer(frame, 8 * self.starts[done]))
        return ()
