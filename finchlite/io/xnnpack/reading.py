"""Flatbuffers to dataclasses. The `flatbuffers` package checks no bounds, so this does."""

import struct
from typing import Any, TypeVar

from finchlite.errors import FormatError, UnsupportedError
from finchlite.io.xnnpack.layout import ENUM, OFFSET, TAG, OneOf, Scalar, Vector, is_enum, layout

T = TypeVar("T")


def part(data: memoryview, start: int, size: int, what: str) -> memoryview:
    if start < 0 or start + size > len(data):
        raise FormatError(
            f"it is cut short or corrupt: {what} needs {size} bytes at offset {start}, but there "
            f"are {len(data)} in all"
        )
    return data[start : start + size]


def read(data: memoryview, root: type[T]) -> T:
    return _Reader(data).value(0, root, root.__name__)


class _Reader:
    def __init__(self, data: memoryview) -> None:
        self.data = data
        #: Offsets may share a target, so a small file could otherwise unfold into a huge graph.
        self.budget = 4 * len(data) + 4096

    def number(self, code: str, at: int, path: str) -> Any:
        return struct.unpack("<" + code, part(self.data, at, struct.calcsize(code), path))[0]

    def spend(self, size: int, path: str) -> None:
        self.budget -= size
        if self.budget < 0:
            raise FormatError(f"its tables overlap: by {path} they hold far more than its bytes")

    def value(self, at: int, kind: Any, path: str) -> Any:
        if isinstance(kind, Scalar):
            return self.number(kind.code, at, path)
        if is_enum(kind):
            if (number := self.number(ENUM.code, at, path)) not in list(kind):
                raise UnsupportedError(f"{path} is {number}, which is no known {kind.__name__}")
            return kind(number)
        if not (offset := self.number(OFFSET.code, at, path)):
            raise FormatError(f"{path} points to itself")
        is_vector = kind in (str, bytes) or isinstance(kind, Vector)
        return (self.vector if is_vector else self.table)(at + offset, kind, path)

    def vector(self, at: int, kind: Any, path: str) -> Any:
        item = kind.item if isinstance(kind, Vector) else TAG
        count = self.number(OFFSET.code, at, path)
        width = struct.calcsize((item if isinstance(item, Scalar) else OFFSET).code)
        content = part(self.data, at + 4, count * width, path)
        self.spend(len(content), path)
        if kind is bytes:
            return bytes(content)
        if kind is str:
            try:
                return str(content, "utf-8")
            except UnicodeDecodeError:
                raise FormatError(f"{path} is not UTF-8") from None
        if isinstance(item, Scalar):
            return list(struct.unpack(f"<{count}{item.code}", content))
        return [self.value(at + 4 + 4 * n, item, f"{path}[{n}]") for n in range(count)]

    def table(self, at: int, kind: Any, path: str) -> Any:
        self.spend(4, path)
        start, what = at - self.number("i", at, path), f"the vtable of {path}"
        vtable = part(self.data, start, self.number("H", start, what), what)
        if len(vtable) < 4 or len(vtable) % 2:
            raise FormatError(f"{what} has the impossible size {len(vtable)}")

        def offset(id: int) -> int:
            return int.from_bytes(vtable[4 + 2 * id : 6 + 2 * id], "little")

        values = {}
        for name, id, own, is_optional in layout(kind):
            where = f"{path}.{name}"
            if isinstance(own, OneOf):
                tag = self.number(TAG.code, at + offset(id), where) if offset(id) else 0
                if tag > len(own.members):
                    raise UnsupportedError(f"{where} has the unknown tag {tag}")
                if not tag:
                    raise FormatError(f"{where} is missing")
                own, id = own.members[tag - 1], id + 1
            if offset(id):
                values[name] = self.value(at + offset(id), own, where)
            else:
                values[name] = None if is_optional else _absent(own, where)
        return kind(**values)


def _absent(kind: Any, path: str) -> Any:
    if isinstance(kind, Scalar):
        return 0.0 if kind.code in "fd" else 0
    if isinstance(kind, Vector):
        return []
    if is_enum(kind):
        return kind(0)
    if kind in (str, bytes):
        return kind()
    raise FormatError(f"{path} is missing")
