"""Whatever happens to a file, a reader gives a value or a `FormatError`."""

import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import finchlite as fl
from tests.helpers import pick, seeds
from tests.io.helpers import loaded, saved, written_by

MATRIX = np.array([[1.5, 0, -2, 0], [0, 0, 3, 0], [-2, 3, 4, 0], [0, 0, 0, 7]])
ARRAYS = {"a": MATRIX, "b": np.arange(3, dtype="i2")}
FILES = {
    "a.npy": saved(MATRIX),
    "a.npy.gz": gzip.compress(saved(MATRIX), mtime=0),
    "a.npy.bz2": bz2.compress(saved(MATRIX)),
    "a.npz.xz": lzma.compress(saved(ARRAYS, "npz")),
    "stored.npz": saved(ARRAYS, "npz"),
    "deflated.npz": written_by(np.savez_compressed, **ARRAYS),
    "a.safetensors": saved(ARRAYS, "safetensors"),
    "array.mtx": written_by(scipy.io.mmwrite, (MATRIX * 2).astype(int)),
    "coordinate.mtx": written_by(scipy.io.mmwrite, sp.coo_array(MATRIX)),
    "a.tns": b"# entries\n1 2 1 1.5\n3 1 2 -2e3\n2 2 2 4\n",
    "header.tns": b"3 2\n3 2 2\n1.0 2 0 1.5\n2 1 1 -2e3\n",
    "a.tns.gz": gzip.compress(b"1 2 1 1.5\n3 1 2 -2e3\n", mtime=0),
}
WORDS = [b"-1", b"0", b"9" * 12, b"9" * 30, b"nan", b"\n", b"\xff" * 8, b"\0" * 4, b"()", b"1e99"]


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.integers(1, 3)):
        at, word = int(rng.integers(len(data) + 1)), pick(rng, WORDS)
        match rng.integers(6):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + rng.integers(1, 5)]
            case 2:
                data[at:at] = word
            case 3:
                data[at : at + len(word)] = word
            case _ if at < len(data):
                data[at] ^= 1 << int(rng.integers(8))
    return bytes(data)


def refusals(read, subject):
    """How many of the seeds give an error. Each error starts with its subject."""
    count = 0
    for seed in seeds(150):
        try:
            assert isinstance(read(np.random.default_rng(seed)), np.ndarray | fl.Array | dict)
        except fl.FormatError as error:
            assert str(error).startswith(f"{subject}: ")
            count += 1
    return count


@pytest.mark.parametrize("name", FILES)
def test_files(name, tmp_path):
    def read(rng):
        (tmp_path / name).write_bytes(mutated(rng, FILES[name]))
        return fl.load(tmp_path / name)

    assert refusals(read, tmp_path / name)


@pytest.mark.parametrize("name", [name for name in FILES if not name.endswith(("mtx", "tns"))])
def test_every_truncation_of_a_binary_file_is_refused(name):
    for size in range(len(FILES[name])):
        with pytest.raises(fl.FormatError):
            loaded(FILES[name][:size], kind=name.split(".")[1])


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia"])
def test_the_fields_of_sparse_archives(format):
    """The archive is made after the change, or its checksums would hide the checks behind them."""
    matrix = sp.csr_array(MATRIX).asformat(format)
    fields = dict(np.load(io.BytesIO(written_by(sp.save_npz, matrix))))

    def read(rng):
        victim = pick(rng, list(fields))
        with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
            for key, field in fields.items():
                data, size = saved(field), field.nbytes
                if key == victim:
                    data = data[:-size] + mutated(rng, data[-size:]).ljust(size, b"\0")[:size]
                archive.writestr(f"{key}.npy", data)
        return loaded(stream.getvalue())

    assert refusals(read, "<BytesIO>")


@pytest.mark.parametrize("compression", ["none", "zstd"])
@pytest.mark.parametrize("limit", [0, 48])
def test_tensor_messages(compression, limit):
    tensor, chunks = fl.io.pack_tensor(MATRIX, bytes_per_chunk=limit, compression_type=compression)

    def read(rng):
        messages = [message.SerializeToString() for message in (tensor, *chunks)]
        victim = rng.integers(len(messages))
        messages[victim] = mutated(rng, messages[victim])
        return fl.io.unpack_proto(messages[0], messages[1:])

    assert refusals(read, "Tensor")
