"""The parsers: what each must do with any bytes, and examples that finchlite itself writes."""

import gzip
import io
import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

import finchlite as fl
from finchlite.io import xnnpack
from fuzz import examples
from fuzz.examples import SEPARATOR


class Target(NamedTuple):
    read: Callable[[bytes], object]
    examples: Callable[[], Iterable[bytes]]
    is_python: bool = False
    #: Its share of the time. Programs have far more paths than files, and take longer to read.
    weight: int = 1


def attempt(name, data):
    """Only a `FinchError` may come out of a parser: no other exception, and no warning."""
    with warnings.catch_warnings(action="error"), fl.options(backend="assembly", threads=1):
        try:
            TARGETS[name].read(data)
        except fl.errors.InternalError:
            raise
        except fl.FinchError as error:
            assert str(error)


def _text(data):
    return data.decode(errors="surrogateescape")


def _program(parse, data):
    program = parse(_text(data))
    try:
        again = parse(text := str(program))
    except fl.FinchError as error:
        raise AssertionError("the printed program is refused") from error
    assert again == program, text


def _einsum(data):
    """Operands are made to fit, or few subscripts would get past the count of their axes."""
    text = _text(data)
    words = text.partition("->")[0].split(",")[:8]
    arrays = [np.broadcast_to(1.0, [2] * min(len(re.findall(r"\w|\.\.\.", x)), 6)) for x in words]
    shape = fl.einsum(text, *map(fl.lazy, arrays)).shape
    if len(set(text)) < 12:
        with suppress(ValueError):  # NumPy takes fewer letters
            assert shape == np.einsum(text, *arrays).shape


def _file(kind, data):
    # The length chooses the options, so that an input is just a file.
    dtype = [None, None, np.float32, np.int64][len(data) % 4]
    if len(data) % 7 == 0:
        data = gzip.compress(data, 1)
    with suppress(fl.FinchError):
        fl.load(io.BytesIO(data[:64]))  # the first bytes choose the reader
    fl.load(io.BytesIO(data), kind=kind, dtype=dtype)


def _header(data):
    fl.load(io.BytesIO(b"\x93NUMPY\3\0" + len(data).to_bytes(4, "little") + data + bytes(72)))


def _members(data):
    """Names and contents in turn. They are zipped here, or checksums would stop every change."""
    parts = data.split(SEPARATOR)
    members = dict(zip(parts[::2], parts[1::2], strict=False))
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(re.sub(rb"\W", b"_", name).decode() + ".npy", content)
    fl.load(stream)


def _messages(data):
    tensor, *chunks = data.split(SEPARATOR)
    fl.io.unpack_proto(tensor, chunks)


def _model(data):
    """A graph that `load` accepts must also print and run. Running is slow, so few do."""
    model = xnnpack.load(data)
    text = "\n".join(map(str, [model, *model.graphs]))
    values = [x.xvalue_union for graph in model.graphs for x in graph.xvalues]
    shapes = [getattr(x, "tensor_value", x).dims for x in values]
    shapes += [x.shape for x in model._method.specs.values()]
    if zlib.crc32(text.encode()) % 32 == 0 and all(math.prod(x) < 500 for x in shapes):
        with suppress(IndexError):  # an operator may take indices from a constant or an input
            model(*(np.ones(x.shape, x.dtype) for x in model._input_specs))


TARGETS = {
    "notation": Target(
        partial(_program, lambda x: fl.kernel(x).notation), examples.notation, True, 5
    ),
    "assembly": Target(partial(_program, fl.assembly.parse), examples.assembly, True, 3),
    "einsum": Target(_einsum, examples.einsum),
    "npy": Target(partial(_file, "npy"), examples.npy),
    "npy-header": Target(_header, examples.npy_header, True),
    "npz": Target(partial(_file, "npz"), examples.npz),
    "sparse-npz": Target(_members, examples.sparse_npz),
    "safetensors": Target(partial(_file, "safetensors"), examples.safetensors),
    "mtx": Target(partial(_file, "mtx"), examples.mtx),
    "tns": Target(partial(_file, "tns"), examples.tns),
    "tensor-proto": Target(_messages, examples.tensor_proto),
    "xnnpack": Target(_model, partial(examples.models, "payload")),
    "pte": Target(_model, partial(examples.models, "pte")),
}
