"""How a dataclass describes a flatbuffer table, and the check that an instance fits it.

A field is a scalar below, an enum, `str`, `bytes`, a list, a dataclass or a union. Field ids count
up in order, unless `At` gives one.
"""

import struct
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cache
from numbers import Integral, Real
from types import NoneType
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np

from finchlite.errors import FormatError
from finchlite.io.values import shown


@dataclass(frozen=True)
class Scalar:
    #: Its letter in `struct`, and its name in `flatbuffers`.
    code: str
    name: str


@dataclass(frozen=True)
class Vector:
    item: Any


@dataclass(frozen=True)
class OneOf:
    """A union. Its members have the tags 1, 2, ..."""

    members: tuple[type, ...]


@dataclass(frozen=True)
class At:
    id: int


class Field(NamedTuple):
    name: str
    id: int
    kind: Any
    is_optional: bool


TAG, ENUM, OFFSET = Scalar("B", "Uint8"), Scalar("h", "Int16"), Scalar("I", "Uint32")
I8 = Annotated[int, Scalar("b", "Int8")]
U8 = Annotated[int, TAG]
U16 = Annotated[int, Scalar("H", "Uint16")]
I32 = Annotated[int, Scalar("i", "Int32")]
U32 = Annotated[int, OFFSET]
I64 = Annotated[int, Scalar("q", "Int64")]
U64 = Annotated[int, Scalar("Q", "Uint64")]
F32 = Annotated[float, Scalar("f", "Float32")]
F64 = Annotated[float, Scalar("d", "Float64")]


@cache
def layout(table: type) -> tuple[Field, ...]:
    hints, result, place = get_type_hints(table, include_extras=True), [], 0
    for field in fields(table):
        hint = hints[field.name]
        if is_optional := NoneType in get_args(hint):
            hint = get_args(hint)[0]
        place = next((x.id for x in get_args(hint) if isinstance(x, At)), place)
        result.append(Field(field.name, place, kind := _kind(hint), is_optional))
        place += 2 if isinstance(kind, OneOf) else 1
    return tuple(result)


def _kind(hint: Any) -> Any:
    if get_origin(hint) is Annotated:
        base, *marks = get_args(hint)
        return next((x for x in marks if not isinstance(x, At)), None) or _kind(base)
    return Vector(_kind(get_args(hint)[0])) if get_origin(hint) is list else hint


def is_enum(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, IntEnum)


def require_fit(value: Any, kind: Any, path: str) -> None:
    """Raise a `FormatError` with the path of the first field that cannot be written."""

    def require(condition: bool, wanted: str) -> None:
        if not condition:
            raise FormatError(f"{path} cannot be serialized: {shown(value)} is not {wanted}")

    if isinstance(kind, Scalar):
        require(_fits(value, kind), f"a number that fits {kind.name.lower()}")
    elif is_enum(kind):
        require(isinstance(value, Integral) and value in list(kind), f"an {kind.__name__}")
    elif kind is str:
        is_text = isinstance(value, str) and value.encode(errors="replace").decode() == value
        require(is_text, "a string that UTF-8 can hold")
    elif kind is bytes:
        require(isinstance(value, bytes | bytearray), "bytes")
    elif isinstance(kind, Vector):
        is_array = isinstance(value, np.ndarray) and value.ndim == 1
        require(is_array or isinstance(value, list | tuple), "a list")
        for place, item in enumerate(value):
            require_fit(item, kind.item, f"{path}[{place}]")
    elif isinstance(kind, OneOf):
        require(type(value) in kind.members, f"a table such as {kind.members[0].__name__}")
        require_fit(value, type(value), path)
    else:
        require(isinstance(value, kind), f"an instance of {kind.__name__}")
        for field in layout(kind):
            if (item := getattr(value, field.name)) is not None or not field.is_optional:
                require_fit(item, field.kind, f"{path}.{field.name}")


def _fits(value: Any, kind: Scalar) -> bool:
    if kind.code == "f" and isinstance(value, str):
        return value in ("inf", "+inf", "-inf")  # as ExecuTorch's own code spells them
    if not isinstance(value, Real if kind.code == "f" else Integral):
        return False
    try:
        struct.pack("<" + kind.code, value)
    except (struct.error, OverflowError):
        return False
    return True
