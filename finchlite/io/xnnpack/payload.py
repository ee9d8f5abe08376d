"""A payload: the header, the graph's flatbuffer and the constant data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from finchlite.errors import ArgumentError, FormatError
from finchlite.io.values import shown
from finchlite.io.xnnpack.graph import XNNGraph
from finchlite.io.xnnpack.header import XNNHeader
from finchlite.io.xnnpack.layout import require_fit
from finchlite.io.xnnpack.reading import part, read
from finchlite.io.xnnpack.writing import aligned, write

IDENTIFIERS = (b"XN00", b"XN01")


def check(graph: XNNGraph) -> None:
    """Raise a `FormatError` with the path of the first field that cannot be serialized."""
    require_fit(graph, XNNGraph, "XNNGraph")


def serialize(graph: XNNGraph, constant_data: Any = b"") -> bytes:
    """The payload of a graph and the bytes of its constants. Each part is aligned to 16 bytes."""
    check(graph)
    constants, flatbuffer = as_bytes(constant_data, "constant_data"), write(graph, IDENTIFIERS[1])
    start, size = aligned(XNNHeader.EXPECTED_LENGTH), len(flatbuffer)
    header = XNNHeader(start, size, start + aligned(size), len(constants)).to_bytes()
    return b"".join([header.ljust(start, b"\0"), flatbuffer.ljust(aligned(size), b"\0"), constants])


def as_bytes(data: Any, what: str) -> memoryview:
    """Bytes that the caller cannot change afterwards."""
    try:
        view = memoryview(data)
    except (TypeError, ValueError):
        raise ArgumentError(f"{what} must be bytes, not a {type(data).__name__}") from None
    is_frozen = isinstance(view.obj, bytes) and view.format == "B" and view.strides == (1,)
    return view if is_frozen else memoryview(view.tobytes())


@dataclass
class Payload:
    graph: XNNGraph
    #: None without a header, when the constants are inside the graph.
    inline: memoryview | None
    named: Mapping[str, Any]

    def constant(self, index: int) -> memoryview:
        if self.inline is None:
            return memoryview(_listed(self.graph.constant_buffer or [], index).storage)
        entry = _listed(self.graph.constant_data, index)
        if not entry.named_key:
            return part(self.inline, entry.offset, entry.size, f"constant {index}")
        if len(data := named_bytes(self.named, entry.named_key)) != entry.size:
            raise FormatError(f"{shown(entry.named_key)} has {len(data)} bytes, not {entry.size}")
        return data


def _listed(entries: list[Any], index: int) -> Any:
    if index >= len(entries):
        raise FormatError(f"it is constant {index}, but {len(entries)} are listed")
    return entries[index]


def named_bytes(named: Mapping[str, Any], key: str) -> memoryview:
    if key not in named:
        raise FormatError(
            f"the constant {shown(key)} is kept outside this file; give its bytes in named_data="
        )
    return as_bytes(named[key], f"named_data[{key!r}]")


def read_payload(data: memoryview, named: Mapping[str, Any]) -> Payload:
    inline = None
    if data[4:8] == XNNHeader.EXPECTED_MAGIC:
        if not (header := XNNHeader.from_bytes(data)).is_valid():
            raise FormatError(f"its parts overlap or are empty: {header}")
        inline = part(
            data, header.constant_data_offset, header.constant_data_size, "the constant data"
        )
        data = part(data, header.flatbuffer_offset, header.flatbuffer_size, "the graph")
    if (found := bytes(part(data, 4, 4, "the identifier"))) not in IDENTIFIERS:
        raise FormatError(f"it is not an XNNPACK payload or a .pte: its identifier is {found!r}")
    return Payload(read(data, XNNGraph), inline, named)
