"""The .pte file around payloads: as much of its schema as running a method needs."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field, make_dataclass
from typing import Annotated, Any

import ml_dtypes
import numpy as np

from finchlite.errors import FormatError
from finchlite.io.xnnpack.graph import Buffer
from finchlite.io.xnnpack.layout import F64, I8, I32, I64, U8, U32, U64, At, OneOf
from finchlite.io.xnnpack.reading import part, read
from finchlite.io.xnnpack.writing import aligned, write

IDENTIFIER, BACKEND = b"ET12", "XnnpackBackend"
SCALAR_TYPES: dict[int, np.dtype] = {
    **dict(enumerate(map(np.dtype, ["u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]))),
    11: np.dtype(bool),
    15: np.dtype(ml_dtypes.bfloat16),
}
#: The locations of a payload: in `backend_delegate_data`, or in `segments`.
INLINE, IN_SEGMENT = 0, 1
#: XNNPACK may read this far past the end of a tensor.
_SPARE_BYTES = 128


def _unread(names: str) -> tuple[type, ...]:
    """Members of a union that are only ever refused, by name."""
    return tuple(make_dataclass(name, []) for name in names.split())


@dataclass
class Allocation:
    memory_id: U32
    offset_low: U32
    offset_high: U32


@dataclass
class ExtraTensorInfo:
    name: Annotated[str, At(1)]
    #: 1 if the data is kept outside the file, under the name.
    location: I8


@dataclass
class Tensor:
    scalar_type: I8
    storage_offset: I32
    sizes: list[I32]
    dim_order: list[U8]
    data_buffer_idx: Annotated[U32, At(5)]
    allocation_info: Allocation | None
    #: Unless this is 0, the sizes are upper bounds.
    shape_dynamism: Annotated[I8, At(8)] = 0
    extra_tensor_info: ExtraTensorInfo | None = None


@dataclass
class Null: ...


@dataclass
class Int:
    value: I64


@dataclass
class Bool:
    value: U8


@dataclass
class Double:
    value: F64


@dataclass
class String:
    value: str


@dataclass
class DoubleList:
    value: list[F64]


@dataclass
class BoolList:
    value: list[U8]


@dataclass
class IntList:
    #: Indices of values, as in the lists of tensors.
    items: list[I64]


@dataclass
class TensorList:
    items: list[I32]


class OptionalTensorList(TensorList):
    """An index of -1 is None."""


@dataclass
class KernelCall:
    op_index: I32
    #: The operator's arguments, then its `out` arguments, then its result.
    args: list[I32]


@dataclass
class DelegateCall:
    delegate_index: I32
    args: list[I32]


_VALUES = (
    *(Null, Int, Bool, Double, Tensor, String),
    *(IntList, DoubleList, BoolList, TensorList, OptionalTensorList),
)
_INSTRUCTIONS = (KernelCall, DelegateCall, *_unread("MoveCall JumpFalseCall FreeCall"))


@dataclass
class EValue:
    value: Annotated[Any, OneOf(_VALUES)]


@dataclass
class Instruction:
    call: Annotated[Any, OneOf(_INSTRUCTIONS)]


@dataclass
class Chain:
    inputs: list[I32]
    outputs: list[I32]
    instructions: list[Instruction]


@dataclass
class Operator:
    name: str
    overload: str


@dataclass
class DataReference:
    location: I8
    index: U32


@dataclass
class CompileSpec:
    key: str


@dataclass
class BackendDelegate:
    id: str
    processed: DataReference
    compile_specs: list[CompileSpec]


@dataclass
class ExecutionPlan:
    name: str
    values: Annotated[list[EValue], At(2)]
    inputs: list[I32]
    outputs: list[I32]
    chains: list[Chain]
    operators: list[Operator]
    delegates: list[BackendDelegate]
    non_const_buffer_sizes: list[I64]


@dataclass
class DataSegment:
    offset: U64
    size: U64


@dataclass
class SubsegmentOffsets:
    segment_index: U32
    offsets: list[U64]


@dataclass
class NamedData:
    key: str
    segment_index: U32


@dataclass
class Program:
    version: U32
    execution_plan: list[ExecutionPlan]
    constant_buffer: list[Buffer]
    backend_delegate_data: list[Buffer]
    segments: list[DataSegment]
    constant_segment: SubsegmentOffsets | None
    named_data: Annotated[list[NamedData], At(7)] = field(default_factory=list)


def read_program(data: memoryview) -> tuple[Program, list[memoryview]]:
    """The program, and the bytes of each of its segments."""
    rest = data[:0]
    if data[8:12] == b"eh00":
        size, base = struct.unpack("<QQ", part(data, 16, 16, "the extended header"))
        if 0 < base < size:
            raise FormatError(f"its segments start at {base}, inside a program of {size} bytes")
        if base:
            rest = data[base:]
        data = part(data, 0, size, "the program")
    program = read(data, Program)
    return program, [
        part(rest, x.offset, x.size, f"segment {place}") if x.size else rest[:0]
        for place, x in enumerate(program.segments)
    ]


def wrap(payload: bytes, externals: Sequence[tuple[Sequence[int], np.dtype]], inputs: int) -> bytes:
    """A program whose `forward` calls a payload. The first externals are its inputs."""
    codes = {dtype: code for code, dtype in SCALAR_TYPES.items()}
    values, arena = [], 0
    for shape, dtype in externals:
        place = Allocation(1, arena % 2**32, arena >> 32)
        values.append(EValue(Tensor(codes[dtype], 0, [*shape], [*range(len(shape))], 0, place)))
        arena += aligned(math.prod(shape) * dtype.itemsize)
    every = list(range(len(values)))
    ends = every[:inputs], every[inputs:]
    chain = Chain(*ends, [Instruction(DelegateCall(0, every))])
    delegate = BackendDelegate(BACKEND, DataReference(INLINE, 0), [])
    sizes = [0, arena + _SPARE_BYTES]
    plan = ExecutionPlan("forward", values, *ends, [chain], [], [delegate], sizes)
    no_constants = [DataSegment(0, 0)], SubsegmentOffsets(0, [0])
    return write(Program(0, [plan], [], [Buffer(payload)], *no_constants), IDENTIFIER)
