"""Small files that once crashed a reader, and the limit on decompression."""

import gzip
import io
import zipfile

import numpy as np
import pytest

import finchlite as fl
from finchlite.io import npz
from tests.io.helpers import loaded, npy_file, saved, written_by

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


def test_a_zip_is_refused_by_its_directory():
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", saved(np.zeros(3)))
        archive.getinfo("a.npy").file_size = 2**30 + 2**20
    with pytest.raises(fl.FormatError, match="the limit is 200 times"):
        loaded(stream.getvalue())


@pytest.mark.parametrize(
    ("write", "wrap"),
    [(np.savez_compressed, bytes), (np.savez, gzip.compress), (np.savez_compressed, gzip.compress)],
)
def test_archives_of_zeros_load_within_the_allowance(write, wrap, monkeypatch):
    data = wrap(written_by(write, a=np.zeros(2**19)))
    assert loaded(data)["a"].shape == (2**19,)
    monkeypatch.setattr(npz, "ARRAY_ALLOWANCE", 2**20)
    with pytest.raises(fl.FormatError, match="the limit is 200 times"):
        loaded(data)
