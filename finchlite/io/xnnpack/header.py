"""The 30 bytes that start a payload."""

import struct
from dataclasses import astuple, dataclass
from numbers import Integral
from typing import ClassVar, Self

from finchlite.errors import FormatError
from finchlite.io.source import truncated

_LAYOUT = struct.Struct("<4x4sHIIIQ")


@dataclass
class XNNHeader:
    """Where the graph and its constants lie, in bytes from the start of the payload."""

    EXPECTED_MAGIC: ClassVar[bytes] = b"XH00"
    EXPECTED_LENGTH: ClassVar[int] = _LAYOUT.size

    flatbuffer_offset: int
    flatbuffer_size: int
    constant_data_offset: int
    constant_data_size: int

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> Self:
        """The header at the start of `data`. Its offsets are left for `is_valid` to judge."""
        if len(data) < _LAYOUT.size:
            raise truncated("the header", _LAYOUT.size, len(data))
        magic, length, *numbers = _LAYOUT.unpack_from(data)
        if magic != cls.EXPECTED_MAGIC:
            raise FormatError(f"the header's magic is {magic!r}, not {cls.EXPECTED_MAGIC!r}")
        if length != _LAYOUT.size:
            raise FormatError(f"the header gives its length as {length}, not {_LAYOUT.size}")
        return cls(*numbers)

    def is_valid(self) -> bool:
        """Whether each number fits, and the header, a graph and the constants follow in order."""
        return (
            all(isinstance(number, Integral) for number in astuple(self))
            and self.flatbuffer_offset >= _LAYOUT.size
            and self.flatbuffer_size > 0
            and self.flatbuffer_offset + self.flatbuffer_size <= self.constant_data_offset < 2**32
            and 0 <= self.constant_data_size < 2**64
        )

    def to_bytes(self) -> bytes:
        if not self.is_valid():
            raise FormatError(f"{self} is not valid")
        return _LAYOUT.pack(self.EXPECTED_MAGIC, _LAYOUT.size, *astuple(self))
