"""Names, streams, compression, refusals and atomic saving, for every kind of file."""

import bz2
import gzip
import io
import lzma
import os
import sys

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from tests.helpers import assert_same, run_python
from tests.io.helpers import Pipe, loaded, saved

KINDS = ["npy", "npz", "safetensors", "mtx", "tns"]
CODECS = {"gz": gzip, "bz2": bz2, "xz": lzma}
MATRIX = np.array([[1.0, 0, -2], [0, 3.5, 4]])
FILLED = fl.from_coords([[0], [1]], [2.0], (2, 2), fill_value=1)


def assert_is_matrix(result):
    assert_same(
        result["arr_0"] if isinstance(result, dict) else fl.asarray(result).to_numpy(), MATRIX
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["a.{}", "a.b.{}.gz", "A.{}.GZ", "a.{}.bz2", "A.{}.Xz"])
def test_the_extension_picks_the_format(kind, name, tmp_path):
    path = tmp_path / name.format(kind.upper() if name[0] == "A" else kind)
    fl.save(path, MATRIX)
    assert os.listdir(tmp_path) == [path.name]
    assert_is_matrix(fl.load(path))
    data = path.read_bytes()
    codec = CODECS.get(path.suffix[1:].lower())
    assert (codec.decompress(data) if codec else data).startswith(saved(MATRIX, kind)[:4])
    assert_is_matrix(loaded(codec.decompress(data) if codec else data, kind=kind))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ending", CODECS)
def test_an_open_file_is_as_its_path(kind, ending, tmp_path):
    path, codec = tmp_path / f"a.{kind}.{ending}", CODECS[ending]
    for writer in (open, codec.open):
        with writer(path, "wb") as stream:
            fl.save(stream, MATRIX)
        assert codec.decompress(path.read_bytes()).startswith(saved(MATRIX, kind)[:4])
        for reader in (open, codec.open):
            with reader(path, "rb") as stream:
                assert_is_matrix(fl.load(stream))


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        *[
            (f"a.{ending}", None, "cannot write")
            for ending in ("csv", "H5", "mat", "pt", "txt", "json", "parquet", "csv.gz", "mtx.part")
        ],
        *[
            (f"a.{ending}", kind, "to compress")
            for ending in ("zip", "npy.zst", "tar.gz", "npy.xz.gz")
            for kind in (None, "npy")
        ],
        ("a.mtx.gz", "npy", "the name says mtx"),
    ],
)
def test_the_name_of_another_format_is_refused(name, kind, cause, tmp_path):
    with pytest.raises(fl.FormatError, match=f"{name}: .*{cause}"):
        fl.save(tmp_path / name, MATRIX, kind=kind)
    assert not os.listdir(tmp_path)
    with open(tmp_path / name, "wb") as stream, pytest.raises(fl.FormatError, match=cause):
        fl.save(stream, MATRIX, kind=kind)


@pytest.mark.parametrize("name", ["run.v2", "weights.0.5", "model.final", "a.npy.tmp"])
def test_an_ending_that_names_no_format_gives_npy(name, tmp_path):
    fl.save(tmp_path / name, MATRIX)
    assert (tmp_path / name).read_bytes() == saved(MATRIX)


@pytest.mark.parametrize("codec", CODECS.values(), ids=CODECS)
def test_every_stream_of_a_compressed_file_counts(codec):
    first, second = codec.compress(b"1 5\n"), codec.compress(b"2 6\n")
    assert loaded(first + bytes(4) + second + bytes(4), kind="tns").to_numpy().tolist() == [5, 6]
    for damaged in (b"?" + second[1:], second[:-9]):
        with pytest.raises(fl.FormatError, match="damaged or cut short"):
            loaded(first + damaged, kind="tns")


def test_kind_allows_the_extension_of_a_foreign_format(tmp_path):
    fl.save(tmp_path / "a.txt", MATRIX, kind="tns")
    assert (tmp_path / "a.txt").read_bytes() == saved(MATRIX, "tns")


@pytest.mark.parametrize("kind", KINDS)
def test_streams_that_cannot_seek(kind):
    fl.save(pipe := Pipe(), MATRIX, kind=kind)
    assert not pipe.closed
    plain = pipe.data.getvalue()
    for data in [plain, *(codec.compress(plain) for codec in CODECS.values())]:
        assert_is_matrix(fl.load(Pipe(data), kind="tns" if kind == "tns" else None))


@pytest.mark.parametrize("opener", [open, gzip.open])
def test_arrays_follow_one_another_in_an_open_file(opener, tmp_path):
    path = tmp_path / ("a.npy" if opener is open else "a.npy.gz")
    with opener(path, "wb") as stream:
        fl.save(stream, MATRIX)
        fl.save(stream, [1, 2])
    with opener(path, "rb") as stream:
        assert_is_matrix(fl.load(stream))
        assert fl.load(stream).tolist() == [1, 2]
    assert_is_matrix(fl.load(path))


def test_npy_is_the_default(tmp_path):
    for name in ("a", "b.bin"):
        fl.save(str(tmp_path / name), MATRIX)
        assert_is_matrix(fl.load(tmp_path / name))
    assert sorted(os.listdir(tmp_path)) == ["a.npy", "b.bin"]
    assert_is_matrix(np.load(tmp_path / "b.bin"))


@pytest.mark.parametrize(
    ("kind", "x", "error", "cause"),
    [
        *[(kind, FILLED, fl.FormatError, "only the fill 0") for kind in ("npz", "mtx", "tns")],
        *[(kind, FILLED, fl.FormatError, "to_numpy") for kind in ("npy", "safetensors")],
        *[(kind, {"a": MATRIX}, fl.FormatError, "one array") for kind in ("npy", "mtx", "tns")],
        ("npy", np.ma.array([1]), fl.DTypeError, "mask"),
        ("npz", {"a": MATRIX, "b": FILLED}, fl.FormatError, "'b'"),
        ("npz", {1: MATRIX}, fl.FormatError, "names"),
        ("npz", {"a\0b": MATRIX}, fl.FormatError, "name"),
        ("safetensors", np.ones(1, "c16"), fl.DTypeError, "complex128"),
        ("safetensors", np.ones(1, ml_dtypes.float8_e4m3), fl.DTypeError, "float8_e4m3"),
        ("safetensors", {"__metadata__": MATRIX}, fl.FormatError, "reserves"),
        ("safetensors", np.ones(3, ml_dtypes.float4_e2m1fn), fl.ShapeError, "two elements"),
        ("mtx", np.ones(3), fl.ShapeError, "matrix"),
        ("mtx", [["a"]], fl.DTypeError, "numbers"),
        ("tns", [1j], fl.DTypeError, "real"),
        ("tns", np.ones((0, 2)), fl.ShapeError, "shape"),
        ("tns", [2**53 + 1], fl.FormatError, "float64"),
    ],
)
def test_a_refusal_leaves_the_old_file(kind, x, error, cause, tmp_path):
    (path := tmp_path / f"a.{kind}").write_bytes(b"old")
    with pytest.raises(error, match=f"a.{kind}: .*{cause}"):
        fl.save(path, x)
    assert (os.listdir(tmp_path), path.read_bytes()) == ([path.name], b"old")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("failure", [OSError("no space"), KeyboardInterrupt()], ids=repr)
def test_a_late_failure_leaves_the_old_file(kind, failure, tmp_path, monkeypatch):
    def fail(descriptor):
        assert os.fstat(descriptor).st_size
        raise failure

    (path := tmp_path / f"a.{kind}").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        fl.save(path, MATRIX)
    assert (os.listdir(tmp_path), path.read_bytes()) == ([path.name], b"old")


@pytest.mark.posix
def test_saving_keeps_links_modes_and_maps(tmp_path):
    fl.save(path := tmp_path / "a.npy", MATRIX)
    path.chmod(0o640)
    (link := tmp_path / "link.npy").symlink_to(path)
    fl.save(link, (mapped := fl.load(link, mmap=True)).T)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    assert_is_matrix(mapped)
    assert_is_matrix(fl.load(path).T)


@pytest.mark.skipif(sys.platform != "win32", reason="other systems replace a file that is in use")
def test_a_mapped_file_stays_as_it_is_on_windows(tmp_path):
    fl.save(path := tmp_path / "a.npy", MATRIX)
    with pytest.raises(PermissionError, match=r"a\.npy"):
        fl.save(path, (mapped := fl.load(path, mmap=True)).T)
    assert os.listdir(tmp_path) == [path.name]
    assert_is_matrix(mapped)


def test_mistakes_in_a_call(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\W+a\.npy"):
        fl.save(tmp_path / "absent/a.npy", MATRIX)
    for call, cause in [
        (lambda: saved(MATRIX, "csv"), "kind must be one of"),
        (lambda: loaded(b"1 1 1\n"), "kind="),
        (lambda: loaded(b""), "empty"),
        (lambda: loaded(saved(MATRIX), dtype=str), "type of number"),
        (lambda: loaded(saved(MATRIX), mmap=True), "file on disk"),
        (lambda: fl.load(saved(MATRIX)), "BytesIO"),
        (lambda: fl.load(io.StringIO()), "binary mode"),
        (lambda: fl.save(MATRIX, "a.npy"), "expected a path"),
    ]:
        with pytest.raises(fl.FinchError, match=cause):
            call()


def test_optional_libraries_are_not_imported():
    script = "import sys, finchlite; print({'google.protobuf', 'zstandard'} & set(sys.modules))"
    assert run_python(script) == "set()"


def test_what_would_lose_its_type_or_digits_is_refused():
    with pytest.raises(fl.DTypeError, match="bfloat16"):
        saved(np.zeros(2, [("a", [("b", ml_dtypes.bfloat16, 2)])]), "npy")
    with pytest.raises(fl.FormatError, match="would round"):
        fl.load(io.BytesIO(b"1 9007199254740993\n2 1.0\n"), kind="tns", dtype=np.int64)


@pytest.mark.parametrize("kind", ["npz", "mtx", "tns"])
@pytest.mark.parametrize("dtype", ["f8", "i8", "?"])
def test_explicit_zeros_are_saved(kind, dtype):
    matrix = sp.csr_array((np.array([0, 1], dtype), [0, 1], [0, 1, 2]))
    for x in (matrix, matrix.tocsc(), matrix.tocoo()):
        for result in (loaded(saved(x, kind), kind=kind, dtype=t) for t in (None, "f4")):
            assert (result.nnz, result.to_numpy().tolist()) == (2, [[0, 0], [0, 1]])


def test_a_closed_file_is_named():
    with io.BytesIO() as file:
        pass
    with pytest.raises(fl.FinchError, match="closed"):
        fl.load(file)


def test_slow_modules_are_imported_only_when_they_are_needed(tmp_path):
    fl.save(narrow := tmp_path / "narrow.safetensors", {"w": np.ones(2, fl.bfloat16)})
    fl.save(labelled := tmp_path / "labelled.npy", np.ones(2, "float8_e4m3fn"))
    start = f"""
import os, sys, numpy as np, finchlite as fl
os.chdir({str(tmp_path)!r})
def report(): print("ml_dtypes" in sys.modules, "finchlite.io.xnnpack" in sys.modules)
"""
    script = f"""{start}
for name in ("a.safetensors", "a.npz"):
    fl.save(name, {{"w": np.ones(3, "f4"), "h": np.ones(3, "f2")}})
    assert fl.load(name)["w"].dtype == np.float32
fl.save("a.npy", np.ones(3, "f4"))
assert fl.load("a.npy", dtype="float32").dtype == fl.load("a.npy", dtype="<f4").dtype
report()
assert fl.load({str(narrow)!r})["w"].dtype.name == "bfloat16"
report()
assert "xnnpack" in dir(fl.io) and callable(fl.io.xnnpack.load)
report()
"""
    assert run_python(script).splitlines() == ["False False", "True False", "True True"]
    for options in ("", "dtype='float8_e4m3fn'"):
        script = f"{start}print(fl.load({str(labelled)!r}, {options}).dtype)"
        assert run_python(script) == "float8_e4m3fn"
