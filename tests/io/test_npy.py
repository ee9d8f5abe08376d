import io
import zipfile

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from finchlite.io import elements
from finchlite.io.values import ml_types
from tests.helpers import DTYPES, LAYOUTS, assert_same, laid_out
from tests.io.helpers import (
    allocating_under,
    any_bits,
    assert_same_bits,
    loaded,
    npy_file,
    saved,
    written_by,
)

MATRIX = np.array([[0, 1.5, 0, 0], [0, 0, 0, 0], [-2, 0, 3, 0], [0, 4, 0, 0]])


@pytest.mark.parametrize("dtype", [*DTYPES, np.dtype("f2"), np.dtype(ml_dtypes.bfloat16)], ids=str)
def test_files_are_those_of_numpy(dtype):
    for shape in [(), (0,), (2, 0, 3), (5,), (2, 13)]:
        for array in (any_bits(shape, dtype), any_bits(shape, dtype).T):
            assert saved(array) == written_by(np.save, array)
            assert_same_bits(loaded(saved(array)), array)


@pytest.mark.parametrize("name", ml_types())
def test_ml_dtypes_round_trip_in_files_that_numpy_opens(name):
    array = any_bits((3, 5), np.dtype(name))
    assert_same_bits(loaded(saved(array)), array)
    raw = np.load(io.BytesIO(saved(array)))
    assert_same_bits(raw.view(array.dtype), array)
    assert_same_bits(loaded(written_by(np.save, raw)), array)


@pytest.mark.parametrize("name", ["complex32", "bcomplex32"])
def test_narrow_complex_types_as_numpy_saves_them(name):
    array = np.array([1 + 2j, -0.5j]).astype(name)
    assert_same_bits(loaded(written_by(np.save, array)), array)
    swapped = f"{{'descr': '>{array.dtype.str[1:]}', 'fortran_order': False, 'shape': (2,)}}"
    with pytest.raises(fl.DTypeError, match=name):
        loaded(npy_file(swapped, array.tobytes()))
    raw = array.view("V4")
    assert_same_bits(loaded(written_by(np.save, raw)), raw)


@pytest.mark.parametrize("name", ["int1", "uint1", "complex32", "bcomplex32"])
def test_types_that_only_files_hold_are_refused_by_name(name):
    array = np.zeros(2, name)
    for call in (
        fl.asarray,
        fl.sum,
        fl.kernel("def f(x): return x[0]"),
        lambda x: fl.isdtype(x.dtype, "numeric"),
        lambda x: fl.astype(np.ones(2), x.dtype),
        lambda x: loaded(saved(x), dtype="complex64"),
        lambda x: fl.save(io.BytesIO(), x, kind="safetensors"),
    ):
        with pytest.raises(fl.DTypeError, match=rf"\b{name}\b"):
            call(array)


@pytest.mark.parametrize("dtype", [None, "float32"])
def test_an_unnamed_one_byte_type_asks_for_dtype(dtype):
    data = written_by(np.save, np.ones(3, ml_dtypes.float8_e4m3fn))
    with pytest.raises(fl.FormatError, match="dtype="):
        loaded(data, dtype=dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_saved_block_by_block(layout, monkeypatch):
    monkeypatch.setattr(elements, "SHARE", 40)
    for shape in [(30,), (9, 4), (3, 25)]:
        array = np.arange(np.prod(shape), dtype="f4").reshape(shape)
        assert_same(np.load(io.BytesIO(saved(laid_out(array, layout)))), array)


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<f8', 'fortran_order': False, 'shape': (2,13)}",
        "{'shape': (2L, 13L), 'fortran_order': False, 'descr': '<f8', }\n",
    ],
)
def test_headers_of_other_writers(header):
    array = any_bits((2, 13), "f8")
    assert_same_bits(loaded(npy_file(header, array.tobytes())), array)


def test_big_endian_complex_and_bfloat16():
    array = np.array([[1 + 2j, 3 - 4j], [5j, 6]], ">c8", order="F")
    assert_same(loaded(written_by(np.save, array)), array.astype("c8"))
    header = "{'descr': '>V2', 'fortran_order': False, 'shape': (1,)}"
    assert_same_bits(loaded(npy_file(header, b"\x3f\x80")), np.ones(1, ml_dtypes.bfloat16))


def test_any_true_byte_becomes_one():
    data = written_by(np.save, np.array([0, 1, 7], "u1").view(bool))
    assert loaded(data).view("u1").tolist() == [0, 1, 1]


@pytest.mark.parametrize("dtype", ["U3", "S2", "M8[D]", [("a", "i4"), ("b", "f8")]], ids=str)
def test_what_is_not_a_number_passes_through(dtype, tmp_path):
    array = np.arange(4).astype(dtype)
    fl.save(path := tmp_path / "a.npy", array)
    assert_same_bits(fl.load(path), array)
    assert_same_bits(loaded(saved(array)), array)
    with pytest.raises(fl.DTypeError, match="not a number"):
        fl.load(path, dtype="f4")


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("stored", "wanted"), [("<f4", None), (">f4", None), (">f4", "f8")])
def test_large_files_are_read_in_shares(stored, wanted, threads, tmp_path, monkeypatch):
    monkeypatch.setattr(elements, "BLOCK", 30_002)
    monkeypatch.setattr(elements, "SHARE", 100_001)
    array = np.arange(601 * 503).reshape(601, 503).astype(stored).T
    np.save(path := tmp_path / "a.npy", array)
    with fl.options(threads=threads):
        assert_same(fl.load(path, dtype=wanted), array.astype(wanted or "f4"))
        assert_same(loaded(path.read_bytes(), dtype=wanted), array.astype(wanted or "f4"))


def test_a_cast_needs_little_more_than_its_result(tmp_path):
    np.save(path := tmp_path / "a.npy", np.ones(4_000_000))
    fl.load(path, dtype="f4")
    with allocating_under(16_000_000 + 4 * elements.BLOCK):
        assert fl.load(path, dtype="f4").sum() == 4_000_000


def test_bfloat16_is_cast_and_not_reinterpreted():
    data = saved(np.array([1.5, -3], ml_dtypes.bfloat16))
    assert_same(loaded(data, dtype="f2"), np.array([1.5, -3], "f2"))


def test_a_cast_keeps_imaginary_parts():
    with pytest.raises(fl.DTypeError, match="imaginary"):
        loaded(saved(np.array([1j])), dtype="f8")


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 4)])
def test_maps(shape, tmp_path):
    fl.save(path := tmp_path / "a.npy", array := any_bits(shape, ml_dtypes.bfloat16).T)
    assert_same_bits(mapped := fl.load(path, mmap=True), array)
    assert not mapped.flags.writeable
    assert isinstance(mapped, np.memmap) or not array.size
    with pytest.raises(fl.UnsupportedError, match="cannot convert"):
        fl.load(path, mmap=True, dtype="f4")


def test_nothing_is_pickled_or_unpickled():
    objects = np.array([{}, 1], object)
    for data in (written_by(np.save, objects), written_by(np.savez, objects)):
        with pytest.raises(fl.FormatError, match="pickled"):
            loaded(data)
    with pytest.raises(fl.DTypeError, match="pickled"):
        saved(objects)


@pytest.mark.parametrize(
    ("descr", "shape", "cause"),
    [
        ("'<f4'", "(1000000000000,)", "cut short"),
        ("'<f4'", "(1,)", "more bytes"),
        ("'<f4'", "(-2,)", "not a shape"),
        ("'<f4'", "(True, 2)", "not a shape"),
        ("'<f4'", f"(0, {2**70})", "too large"),
        ("'S99999'", f"(0, {2**55})", "too large"),
        ("'<f4'", str((1,) * 65), "65 axes"),
        ("'<f5'", "(2,)", "not a dtype"),
        ("'S0'", "(2,)", "not the dtype"),
        ("print()", "(2,)", "not a Python literal"),
    ],
)
def test_bad_headers(descr, shape, cause, tmp_path):
    data = npy_file(f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}", bytes(8))
    (tmp_path / "bad.npy").write_bytes(data)
    with zipfile.ZipFile(tmp_path / "bad.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", data)
    for name in ("bad.npy", "bad.npz"):
        with allocating_under(4 << 20), pytest.raises(fl.FormatError, match=f"{name}: .*{cause}"):
            fl.load(tmp_path / name)


def test_archives():
    arrays = {"a/b": MATRIX, "format": np.array("none"), "shape": np.ones(2), "data": np.ones(())}
    for archive in (np.load(io.BytesIO(saved(arrays, "npz"))), loaded(saved(arrays, "npz"))):
        assert list(archive) == list(arrays)
        for key, array in arrays.items():
            assert_same(archive[key], array)
    assert loaded(saved({}, "npz")) == {}
    assert_same(loaded(saved(MATRIX, "npz"), dtype="f4")["arr_0"], MATRIX.astype("f4"))


def test_a_damaged_member_fails_its_checksum():
    data = saved({"x": np.full(4, 65, "u1")}, "npz")
    with pytest.raises(fl.FormatError, match="CRC"):
        loaded(data.replace(b"AAAA", b"AABA"))


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dcsr"])
def test_sparse_archives_go_to_scipy_and_back(format):
    data = saved(fl.asarray(MATRIX, format=format), "npz")
    assert_same(sp.load_npz(io.BytesIO(data)).toarray(), MATRIX)
    assert loaded(data).format == format.replace("dcsr", "coo")
    assert_same(loaded(data).to_numpy(), MATRIX)


def test_a_sparse_archive_with_other_members_is_a_dict():
    fields = dict(np.load(io.BytesIO(written_by(sp.save_npz, sp.csr_array(MATRIX)))))
    assert list(loaded(written_by(np.savez, **fields, labels=[1, 2]))) == [*fields, "labels"]


def test_dtype_casts_only_the_values_of_a_sparse_archive():
    data = written_by(sp.save_npz, sp.csr_array(MATRIX))
    assert_same(loaded(data, dtype="f4").to_numpy(), MATRIX.astype("f4"))


@pytest.mark.parametrize(
    "change",
    [
        {"indices": [1, 0, 50_000_000, 1]},
        {"indices": [1.5, 0, 2, 1]},
        {"indptr": [0, 1, 1, 3, 9]},
        {"indptr": [0, 1, 1, 3, 3]},
        {"indptr": [0, 3, 1, 3, 4]},
        {"shape": [10**12, 4]},
        {"format": "coo"},
        {"format": "bsr", "data": np.ones((4, 3, 0))},
    ],
    ids=str,
)
def test_inconsistent_sparse_archives(change):
    fields = dict(np.load(io.BytesIO(written_by(sp.save_npz, sp.csr_array(MATRIX)))))
    with pytest.raises(fl.FormatError):
        loaded(written_by(np.savez, **fields | change))


def test_diagonals_take_no_memory_for_their_rows():
    fields = {"format": "dia", "shape": [10**12, 2], "offsets": [-5, 1], "data": [[1.0, 2], [3, 4]]}
    coords, values = loaded(written_by(np.savez, **fields)).to_coords()
    assert (coords.tolist(), values.tolist()) == ([[0, 5, 6], [1, 0, 1]], [4, 1, 2])
