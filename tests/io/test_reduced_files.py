"""Small files that once crashed a reader, and files that expand a great deal."""

import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pytest

import finchlite as fl
from tests.io.helpers import allocating_under, loaded, npy_file, saved, written_by

HUGE = "0x" + "f" * 4000
BANNER = b"%%MatrixMarket matrix coordinate real general\n"


@pytest.fixture(autouse=True)
def interpreted():
    with fl.options(backend="assembly"):
        yield


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("descr", "'M8[s/0]'"),
        ("descr", "'i4,timedelta64[D/4294967296]'"),
        ("descr", r"[('a', [('b', '<m8[s\x2f0]')])]"),
        ("descr", f"1{'0' * 400} + 1j"),
        ("descr", HUGE),
        ("shape", f"(-{HUGE},)"),
        ("fortran_order", HUGE),
    ],
    ids=lambda text: text[:30],
)
def test_npy_headers(field, value):
    header = f"{{'descr': '<f8', 'fortran_order': False, 'shape': (), {field!r}: {value}}}"
    with pytest.raises(fl.FormatError):
        loaded(npy_file(header, bytes(8)))


def test_units_of_time_and_names_with_a_slash_still_load():
    records = np.zeros(2, [("speed [m/s]", "f4"), ("when", "M8[25ms]")])
    assert loaded(saved(records)).dtype == records.dtype


@pytest.mark.parametrize(
    ("kind", "start"),
    [("tns", b""), ("mtx", BANNER), ("mtx", BANNER.replace(b"coordinate", b"array") + b"2 2\n")],
)
def test_gzipped_text_is_refused_long_before_its_end(kind, start):
    stream = io.BytesIO(gzip.compress(start) + gzip.compress((b" " * 999 + b"\n") * 1000) * 2000)
    with pytest.raises(fl.FormatError, match="the limit is 200 times"):
        fl.load(stream, kind=kind)
    assert stream.tell() < len(stream.getvalue()) // 10


def test_a_dense_matrix_of_zeros_may_expand_further():
    head = b"%%MatrixMarket matrix array real general\n200000 1\n"
    data = gzip.compress(head + b"0.0000000000000000000000000000000e+00\n" * 200_000)
    assert loaded(data).shape == (200_000, 1)


def test_a_file_that_the_caller_unzips_has_no_limit():
    data = gzip.compress((b" " * 999 + b"\n") * 8000 + b"3 1.5\n")
    with pytest.raises(fl.FormatError, match="unpack it first"):
        loaded(data, kind="tns")
    with gzip.open(io.BytesIO(data)) as stream:
        assert fl.load(stream, kind="tns").shape == (3,)


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize(("kind", "start"), [("tns", b""), ("mtx", BANNER + b"1 1 200000\n")])
def test_entries_may_expand_without_limit(kind, start, compress):
    line = b" ".join([b"1.000000000000000000e+00"] * 3) + b"\n"
    data = compress(start) + compress(line * 20_000) * 10
    assert 200 * len(data) + (4 << 20) < len(line) * 200_000
    assert loaded(data, kind=kind).to_numpy().tolist() == [[200_000]]


def test_a_zip_is_refused_by_its_directory():
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", saved(np.zeros(3)))
        archive.getinfo("a.npy").file_size = 2**30 + 2**20
    with pytest.raises(fl.FormatError, match="cannot hold the 1074790400 it declares"):
        loaded(stream.getvalue())


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_compressed_archives_of_zeros(write, compress):
    assert loaded(compress(written_by(write, a=np.zeros(2**19))))["a"].shape == (2**19,)


def test_more_than_a_gibibyte_of_zeros():
    zeros = np.broadcast_to(0.0, 175_000_000)
    data = written_by(np.savez_compressed, a=zeros)
    with allocating_under(zeros.nbytes + (16 << 20)):
        result = loaded(data)["a"]
    assert result.shape == zeros.shape and not result.any()


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_compressed_header_that_lies_takes_no_memory(compress):
    header = f"{{'descr': '<f8', 'fortran_order': False, 'shape': ({10**12},)}}"
    data = compress(npy_file(header, bytes(100)))
    with allocating_under(16 << 20), pytest.raises(fl.FormatError, match="cut short"):
        loaded(data)
