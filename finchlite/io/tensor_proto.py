"""AlphaGenome's tensors: a `Tensor` message that holds its bytes, or is followed by chunks."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from finchlite.errors import ArgumentError, DomainError, DTypeError, FormatError, ShapeError
from finchlite.io import threads, zstd
from finchlite.io.convert import contiguous
from finchlite.io.elements import as_bytes, settle_bools
from finchlite.io.extras import require
from finchlite.io.tensor_messages import COMPRESSIONS, DATA_TYPES, message_class
from finchlite.io.values import declared_shape, dense, naming, number_type
from finchlite.notation.messages import allocating
from finchlite.tensors.buffer import integer

_ZSTD = COMPRESSIONS.index("zstd")
#: A message must be under 2 GiB, and this leaves room for its other fields.
_MAX_DATA = 2**31 - 1024


class _Piece(NamedTuple):
    subject: str
    data: bytes
    is_compressed: bool
    start: int
    stop: int


def pack_tensor(
    x: Any, *, bytes_per_chunk: int = 0, compression_type: str | int = "none"
) -> tuple[Any, list[Any]]:
    """A `Tensor` message, and the `TensorChunk` messages that follow it.

    A positive `bytes_per_chunk` is rounded down to whole elements. Otherwise the tensor holds all
    the data, and there are no chunks. `compression_type` is "none", "zstd" or the enum's value.
    """
    array, compression = dense(x), _compression(compression_type)
    if array.dtype.name not in DATA_TYPES:
        names = ", ".join(sorted(DATA_TYPES[1:]))
        raise DTypeError(f"a Tensor cannot hold {array.dtype}; its types are {names}")
    if max(array.shape, default=0) >= 2**31:
        raise ShapeError(f"the sizes of a Tensor are int32, so it cannot have {array.shape}")
    if 0 < (limit := integer(bytes_per_chunk)) < array.itemsize:
        raise DomainError(f"bytes_per_chunk={limit} is less than one element of {array.dtype}")
    step = limit - limit % array.itemsize if limit > 0 else max(array.nbytes, 1)
    if compression != _ZSTD:
        _check_size(min(step, array.nbytes))  # before anything is copied
    new_tensor, new_chunk = message_class("Tensor"), message_class("TensorChunk")
    compress = zstd.compressor() if compression == _ZSTD else bytes
    data = as_bytes(contiguous(array))

    def encoded(start: int) -> bytes:
        content = compress(data[start : start + step].data)
        _check_size(len(content))
        return content

    tensor = new_tensor(shape=array.shape, data_type=DATA_TYPES.index(array.dtype.name))
    if limit <= 0:
        tensor.array.data, tensor.array.compression_type = encoded(0), compression
        return tensor, []
    chunks = threads.each(
        lambda start: new_chunk(data=encoded(start), compression_type=compression),
        range(0, max(len(data), 1), step),
        len(data),
    )
    tensor.chunk_count = len(chunks)
    return tensor, chunks


def _compression(given: Any) -> int:
    if isinstance(given, str) and given in COMPRESSIONS:
        return COMPRESSIONS.index(given)
    if isinstance(given, Integral) and 0 <= int(given) < len(COMPRESSIONS):
        return int(given)
    raise DomainError(f"compression_type is 'none' (0) or 'zstd' (1), not {given!r}")


def _check_size(size: int) -> None:
    if size > _MAX_DATA:
        raise FormatError(f"a message cannot hold {size} bytes; set bytes_per_chunk below 2 GiB")


def unpack_proto(tensor: Any, chunks: Iterable[Any] = ()) -> np.ndarray:
    """The array of a `Tensor` and its chunks, which may come from any iterator.

    Each is a message from `pack_tensor`, one of AlphaGenome's own, or the serialized bytes.
    """
    with naming("Tensor"):
        tensor = _message(tensor, "Tensor")
        if not isinstance(chunks, Iterable):
            raise ArgumentError(
                f"the chunks come in a list or iterator, not a {type(chunks).__name__}"
            )
        if not 0 < tensor.data_type < len(DATA_TYPES):
            raise FormatError(f"{tensor.data_type} is not the number of a data type")
        dtype, shape = number_type(DATA_TYPES[tensor.data_type]), declared_shape(list(tensor.shape))
        pieces = _pieces(tensor, chunks, math.prod(shape) * dtype.itemsize)
        with allocating("the array", shape):
            result = np.empty(shape, dtype)
        memory = as_bytes(result)

        def place(piece: _Piece) -> None:
            size = piece.stop - piece.start
            with naming(piece.subject):
                data = zstd.decompressed(piece.data, size) if piece.is_compressed else piece.data
            memory[piece.start : piece.stop] = np.frombuffer(data, np.uint8)

        threads.each(place, pieces, result.nbytes)
    settle_bools(result)
    return result


def _message(given: Any, name: str) -> Any:
    if isinstance(given, bytes | bytearray | memoryview):
        decode_error = require("google.protobuf.message", "alphagenome").DecodeError
        try:
            return message_class(name).FromString(bytes(given))
        except decode_error:
            raise FormatError(f"the bytes are not a whole {name} message") from None
    if getattr(getattr(given, "DESCRIPTOR", None), "name", None) != name:
        raise ArgumentError(f"expected a {name} message or its bytes, not {type(given).__name__}")
    return given


def _pieces(tensor: Any, chunks: Iterable[Any], nbytes: int) -> list[_Piece]:
    """Where each chunk belongs. Their sizes are checked before the result is allocated."""
    if (payload := tensor.WhichOneof("payload")) is None:
        raise FormatError("it has neither an array nor a chunk_count")
    pieces = [_piece("array", tensor.array, 0, nbytes)] if payload == "array" else []
    count = 0
    for count, chunk in enumerate(chunks, 1):
        if count > tensor.chunk_count:
            raise FormatError(f"it declares {tensor.chunk_count} chunks, but more were given")
        pieces.append(_piece(f"chunk {count - 1}", chunk, pieces[-1].stop if pieces else 0, nbytes))
    if count != tensor.chunk_count:
        raise FormatError(f"it declares {tensor.chunk_count} chunks, but {count} were given")
    if (present := pieces[-1].stop if pieces else 0) < nbytes:
        raise FormatError(f"its shape and type need {nbytes} bytes, but it has {present}")
    return pieces


def _piece(subject: str, given: Any, start: int, nbytes: int) -> _Piece:
    with naming(subject):
        chunk = _message(given, "TensorChunk")
        if not 0 <= chunk.compression_type < len(COMPRESSIONS):
            raise FormatError(f"{chunk.compression_type} is not the number of a compression")
        data, is_compressed = chunk.data, chunk.compression_type == _ZSTD
        size = zstd.content_size(data) if is_compressed else len(data)
        if size is None:
            # A streaming compressor records no size, so the frame has to be opened to place it.
            data = zstd.decompressed(data, nbytes - start)
            size, is_compressed = len(data), False
        if start + size > nbytes:
            raise FormatError(f"it goes past the {nbytes} bytes that the shape and type need")
    return _Piece(subject, data, is_compressed, start, start + size)
