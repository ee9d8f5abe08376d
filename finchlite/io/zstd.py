"""Frames of zstd, whose declared sizes are not trusted."""

import threading
from collections.abc import Callable
from typing import Any

from finchlite.errors import FormatError
from finchlite.io.extras import require
from finchlite.notation.messages import allocating

#: A block takes at least 4 bytes, and gives at most 128 KiB.
_MAX_RATIO = 2**15


def _library() -> Any:
    return require("zstandard", "alphagenome")


def compressor() -> Callable[[memoryview], bytes]:
    """A function from bytes to a frame, which several threads may call."""
    zstandard, local = _library(), threading.local()

    def compress(data: memoryview) -> bytes:
        # A compressor is costly to make, and cannot be shared between threads.
        if not hasattr(local, "compressor"):
            local.compressor = zstandard.ZstdCompressor(level=3)
        return local.compressor.compress(data)

    return compress


def content_size(frame: bytes) -> int | None:
    """The size that a frame declares, if any."""
    zstandard = _library()
    try:
        size = zstandard.get_frame_parameters(frame).content_size
    except zstandard.ZstdError as error:
        raise FormatError(f"the data is not a zstd frame: {error}") from None
    if size == zstandard.CONTENTSIZE_UNKNOWN:
        return None
    if size > _MAX_RATIO * len(frame) or not frame.startswith(zstandard.FRAME_HEADER):
        raise FormatError(f"these {len(frame)} bytes of zstd cannot hold the {size} they declare")
    return size


def decompressed(frame: bytes, limit: int) -> bytes:
    """`limit` bounds a frame that declares no size."""
    zstandard, limit = _library(), min(limit, _MAX_RATIO * len(frame))
    try:
        with allocating("a chunk", (limit,)):
            return zstandard.ZstdDecompressor().decompress(
                frame, max_output_size=max(limit, 1), allow_extra_data=False
            )
    except zstandard.ZstdError as error:
        raise FormatError(f"the zstd frame is damaged or too long: {error}") from None
