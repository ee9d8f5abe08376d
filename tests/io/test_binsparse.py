"""Binsparse over HDF5. The files to read are written here, with h5py."""

import io
import json
import sys

import h5py
import numpy as np
import pytest

import finchlite as fl
from finchlite.cli import main
from finchlite.errors import DTypeError, FormatError, UnsupportedError
from tests.helpers import assert_same
from tests.io.helpers import Pipe, allocating_under, any_bits, assert_same_bits, loaded, saved

MATRIX = np.array([[0.0, 1, 0, 2], [0, 0, 0, 0], [3, 4, 0, 0]])
BY_ROWS = {"indices_1": [1, 3, 0, 1], "values": [1.0, 2, 3, 4]}
BY_COLUMNS = {"indices_1": [2, 0, 2, 0], "values": [3.0, 1, 4, 2]}
PREDEFINED = {
    "DMAT": {"values": MATRIX.ravel()},
    "DMATR": {"values": MATRIX.ravel()},
    "DMATC": {"values": MATRIX.T.ravel()},
    "CSR": {"pointers_to_1": [0, 2, 2, 4], **BY_ROWS},
    "CSC": {"pointers_to_1": [0, 1, 3, 3, 4], **BY_COLUMNS},
    "DCSR": {"indices_0": [0, 2], "pointers_to_1": [0, 2, 4], **BY_ROWS},
    "DCSC": {"indices_0": [0, 1, 3], "pointers_to_1": [0, 1, 3, 4], **BY_COLUMNS},
    "COO": {"indices_0": [0, 0, 2, 2], **BY_ROWS},
    "COOR": {"indices_0": [0, 0, 2, 2], **BY_ROWS},
    "COOC": {"indices_0": [0, 1, 1, 3], **BY_COLUMNS},
}


def file_of(format="CSR", arrays=(), types=(), edit=None, **fields):
    """MATRIX, unless the arguments say otherwise. An array or a field of None is left out."""
    arrays = PREDEFINED.get(format, {}) | dict(arrays)
    arrays = {name: np.asarray(x) for name, x in arrays.items() if x is not None}
    fields = {
        "version": "0.1",
        "format": format,
        "shape": MATRIX.shape,
        "number_of_stored_values": fields.pop("count", len(arrays.get("values", "1234"))),
        "data_types": {name: x.dtype.name for name, x in arrays.items()} | dict(types),
    } | fields
    with h5py.File(stream := io.BytesIO(), "w") as file:
        present = {key: x for key, x in fields.items() if x is not None}
        file.attrs["binsparse"] = json.dumps({"binsparse": present})
        file.update(arrays)
        if edit:
            edit(file)
    return stream.getvalue()


def contents(data):
    with h5py.File(io.BytesIO(data)) as file:
        return json.loads(file.attrs["binsparse"])["binsparse"], {k: file[k][()] for k in file}


def custom(*levels, **fields):
    level = {"level_desc": "element"}
    for name, rank in reversed(levels):
        level = {"level_desc": name, "rank": rank, "level": level}
    return {"level": level, **fields}


def elements(x):
    return fl.asarray(x).to_numpy()


@pytest.mark.parametrize("format", PREDEFINED)
def test_predefined_matrices(format):
    array = loaded(file_of(format))
    assert isinstance(array, np.ndarray) == format.startswith("DMAT")
    assert_same(elements(array), MATRIX)
    fields, arrays = contents(saved(array, "binsparse"))
    assert fields["format"] == {"DMAT": "DMATR", "COO": "COOR"}.get(format, format)
    np.testing.assert_equal(arrays, PREDEFINED[format])


@pytest.mark.parametrize(
    ("format", "arrays"),
    [("DVEC", {"values": [0, 5, 0]}), ("CVEC", {"indices_0": [1], "values": [5]})],
)
def test_predefined_vectors(format, arrays):
    array = loaded(file_of(format, arrays, shape=[3]))
    assert elements(array).tolist() == [0, 5, 0]
    assert contents(saved(array, "binsparse"))[0]["format"] == format


def test_a_transpose_lists_the_axis_of_each_level():
    dense = np.arange(24).reshape(2, 3, 4)
    values = dense.transpose(2, 0, 1).ravel()
    for levels, arrays in [
        ([("dense", 3)], {}),
        ([("sparse", 1), ("dense", 2)], {"indices_0": range(4)}),
    ]:
        layout = custom(*levels, transpose=[2, 0, 1])
        data = file_of("custom", {"values": values, **arrays}, shape=dense.shape, custom=layout)
        assert_same(elements(loaded(data)), dense)


def test_neighbouring_coordinate_levels():
    arrays = {"indices_1": [0, 1], "indices_2": [1, 1], "pointers_to_1": [0, 1, 2]}
    arrays |= {"pointers_to_3": [0, 2, 3], "indices_3": [0, 1, 1], "indices_4": [1, 0, 1]}
    layout = custom(("dense", 1), ("sparse", 2), ("sparse", 2))
    array = loaded(file_of("custom", {**arrays, "values": [7, 8, 9]}, shape=[2] * 5, custom=layout))
    coords, values = array.to_coords()
    assert coords.T.tolist() == [[0, 0, 1, 0, 1], [0, 0, 1, 1, 0], [1, 1, 1, 1, 1]]
    assert values.tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    "levels",
    ["coo coo coo", "list dense list", "dense coo coo", "coo coo dense", "dense hash runs"],
)
@pytest.mark.parametrize("fill", [0, np.nan])
def test_levels_are_kept_if_binsparse_has_them(levels, fill):
    dense = np.stack([np.where(MATRIX, MATRIX, fill), np.full(MATRIX.shape, fill)])
    format = fl.Format(*levels.split(), order=(1, 2, 0))
    array = loaded(saved(fl.asarray(dense, format=format, fill_value=fill), "binsparse"))
    assert array.format == (
        fl.Format(*["coo"] * 3, order=(1, 2, 0)) if "hash" in levels else format
    )
    assert_same(array.to_numpy(), dense)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float32", "complex64", "complex128"])
@pytest.mark.parametrize("shape", [(), (5,), (0, 2), (2, 3, 4)])
def test_dense_arrays_keep_their_bits(dtype, shape):
    dense = any_bits(shape, dtype)
    assert_same_bits(loaded(saved(dense, "binsparse")), dense)


@pytest.mark.parametrize(
    ("declared", "values", "expected"),
    [
        ("iso[int8]", np.int8([7]), np.int8([7] * 4)),
        ("bint8", np.uint8([1, 0, 2, 1]), np.array([True, False, True, True])),
        ("iso[bint8]", np.int8([1]), np.ones(4, bool)),
        ("complex[float32]", np.arange(8, dtype="f4"), np.complex64([1j, 2 + 3j, 4 + 5j, 6 + 7j])),
        ("iso[complex[float64]]", [1.0, 2.0], np.full(4, 1 + 2j)),
        ("float32", np.arange(4, dtype=">f4"), np.arange(4, dtype="f4")),
    ],
)
def test_value_types(declared, values, expected):
    array = loaded(file_of("CSR", {"values": values}, {"values": declared}, count=4))
    assert array.nnz == 4
    assert_same(array.to_numpy()[MATRIX != 0], expected)


def test_a_pattern_is_iso():
    data = saved(fl.asarray(MATRIX, format=fl.Format("dense", "list", pattern=True)), "binsparse")
    assert contents(data)[0]["data_types"]["values"] == "iso[bint8]"
    assert_same(loaded(data).to_numpy(), MATRIX != 0)


def test_the_fill_is_cast_with_the_values():
    data = file_of(arrays={"fill_value": [300.0]}, fill=True)
    assert_same(loaded(data, dtype="int16").to_numpy(), np.int16(np.where(MATRIX, MATRIX, 300)))
    with pytest.raises(DTypeError, match=r"fill_value.*300"):
        loaded(data, dtype="int8")


@pytest.mark.parametrize(
    ("structure", "mirror"),
    [("symmetric", np.positive), ("skew_symmetric", np.negative), ("hermitian", np.conj)],
)
@pytest.mark.parametrize(("side", "format"), [("lower", "CSR"), ("upper", "CSC")])
def test_structures(structure, mirror, side, format):
    arrays = {"pointers_to_1": [0, 1, 2], "indices_1": [0, 0], "values": [5.0, 0, 1, 2]}
    options = {"shape": [2, 2], "count": 2, "structure": f"{structure}_{side}"}
    array = loaded(file_of(format, arrays, {"values": "complex[float64]"}, **options))
    expected = np.array([[5, mirror(1 + 2j)], [1 + 2j, 0]])
    assert array.format == format.lower()
    assert_same(array.to_numpy(), expected if side == "lower" else expected.T)


def test_a_huge_shape_takes_no_memory():
    array = loaded(saved(fl.from_coords([[2**55], [3]], [1.5], (2**56, 2**56)), "binsparse"))
    assert array.to_coords()[0].tolist() == [[2**55], [3]]


def values_from(**options):
    def edit(file):
        del file["values"]
        file.create_dataset("values", **options)

    return edit


def test_compressed_datasets_and_a_descriptor_of_fixed_length():
    def edit(file):
        values_from(data=BY_ROWS["values"], chunks=(3,), compression="gzip", shuffle=True)(file)
        file.attrs["binsparse"] = np.bytes_(file.attrs["binsparse"])

    assert_same(loaded(file_of(edit=edit)).to_numpy(), MATRIX)


@pytest.mark.parametrize("name", ["a.bsp.h5", "A.BSP.HDF5", "a.bsp.h5.gz"])
def test_names(tmp_path, name):
    fl.save(tmp_path / name, fl.asarray(MATRIX, format="csc"))
    assert fl.load(tmp_path / name).format == "csc"
    with pytest.raises(FormatError, match="the name says binsparse"):
        fl.save(tmp_path / name, MATRIX, kind="npy")
    with pytest.raises(FormatError, match=r"\.bsp\.h5"):
        fl.save(tmp_path / "a.h5", MATRIX)


def test_file_objects(tmp_path):
    fl.save(pipe := Pipe(), MATRIX, kind="binsparse")
    assert_same(fl.load(Pipe(data := pipe.data.getvalue())), MATRIX)
    (tmp_path / "both").write_bytes(b"abc" + data)
    with open(tmp_path / "both", "rb") as file:
        file.read(3)
        assert_same(fl.load(file), MATRIX)
        assert not file.closed


def test_the_command(tmp_path):
    fl.save(source := tmp_path / "a.mtx", MATRIX)
    target = tmp_path / "a.bsp.h5"
    assert main(["convert", str(source), str(target), "--format", "csr", "--dtype", "int8"]) == 0
    fields = contents(target.read_bytes())[0]
    assert (fields["format"], fields["data_types"]["values"]) == ("CSR", "int8")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "a.bsp.h5").write_bytes(old := file_of())
    with pytest.raises(DTypeError, match="cannot hold float16"):
        fl.save(path, MATRIX.astype("float16"))
    with pytest.raises(FormatError, match="one array"):
        fl.save(path, {"a": MATRIX})
    monkeypatch.setitem(sys.modules, "h5py", None)
    for call in (lambda: fl.save(path, MATRIX), lambda: fl.load(path)):
        with pytest.raises(UnsupportedError, match="the extra `binsparse`"):
            call()
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [old]


def descriptor(value):
    return {"edit": lambda file: file.attrs.create("binsparse", value)}


SQUARE = {"shape": [4, 4], "format": "COO"}
UPPER = {"indices_0": [0], "indices_1": [1]}
BAD = {
    "no attribute 'binsparse'": {"edit": lambda file: file.attrs.pop("binsparse")},
    "one string": descriptor(3),
    "not JSON": descriptor("[" * 10**5),
    "lacks 'binsparse'": descriptor("[]"),
    "lacks 'shape'": {"shape": None},
    "no array has the shape": {"shape": [3, -4]},
    "has 2 axes": {"shape": [3]},
    "too large": {"format": "DMAT", "shape": [2**40, 2**40]},
    "version 0.1": {"version": "1.0"},
    "not a format": {"format": "ELL"},
    "'fill' must be": {"fill": 1},
    "fill_value: .* lacks it": {"fill": True},
    "not an order": {"format": "custom", "custom": custom(("dense", 2), transpose=[0, 0])},
    "dense, sparse or element": {"format": "custom", "custom": custom(("hash", 2))},
    "at least 1": {"format": "custom", "custom": custom(("dense", 0))},
    "values: this dataset is missing": {"arrays": {"values": None}, "types": {"values": "int8"}},
    "values: it must have 4 elements": {"arrays": {"values": [1.0]}, "count": 4},
    "one-dimensional": {"arrays": {"values": np.ones((4, 1))}},
    "must hold numbers": {"arrays": {"values": [b"a"] * 4}, "types": {"values": "int8"}},
    "says int8, but it holds float64": {"types": {"values": "int8"}},
    "cannot have the type": {"types": {"values": "complex[int8]"}},
    "must be integers": {"arrays": {"indices_1": [1.0, 3, 0, 1]}},
    "indices_1 must be at least 0 and less than 4": {"arrays": {"indices_1": [1, 4, 0, 1]}},
    "must be sorted": {"arrays": {"indices_1": [3, 1, 0, 1]}},
    "no duplicates": {"format": "COO", "arrays": {"indices_1": [1, 1, 0, 1]}},
    "pointers_to_1: .* ascend": {"arrays": {"pointers_to_1": np.uint64([0, 3, 2, 4])}},
    "describe 5": {"arrays": {"pointers_to_1": [0, 2, 2, 5]}},
    "number_of_stored_values is 3": {"count": 3},
    "the file lacks some": {"edit": values_from(shape=4, dtype=float)},
    "not a structure": {"structure": "banded"},
    "only a square": {"structure": "symmetric_lower"},
    "other triangle": {"structure": "symmetric_lower", **SQUARE},
    "must be complex": {
        "structure": "hermitian_upper",
        "arrays": {**UPPER, "values": [1]},
        **SQUARE,
    },
    "negated": {
        "structure": "skew_symmetric_upper",
        "arrays": {**UPPER, "values": np.int8([-128])},
        **SQUARE,
    },
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_files(cause):
    with pytest.raises(FormatError, match=cause):
        loaded(file_of(**BAD[cause]))


def test_files_that_are_not_whole_hdf5():
    with pytest.raises(FormatError, match="not HDF5"):
        loaded(b"plain text", kind="binsparse")
    for length in range(8, len(data := file_of()), 499):
        with pytest.raises(FormatError, match="cut short"):
            loaded(data[:length])


def test_a_damaged_heap_does_not_hang():
    data = bytearray(file_of())
    data[data.index(b"GCOL") + 25] ^= 1  # the length of the descriptor
    with pytest.raises(FormatError, match="heap"):
        loaded(data)


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
def test_a_declared_size_is_not_allocated(options):
    edit = values_from(shape=2**32, dtype=float, **options)
    data = file_of("DVEC", {"values": [1.0]}, edit=edit, shape=[2**32], count=2**32)
    with allocating_under(2**23), pytest.raises(FormatError, match="lacks some"):
        loaded(data)


@pytest.mark.parametrize("way", ["link", "soft link", "external", "virtual"])
def test_no_other_file_is_read(tmp_path, way):
    (other := tmp_path / "other.h5").write_bytes(file_of())

    def edit(file):
        del file["values"]
        if way == "external":
            file.create_dataset("values", 4, float, external=[(str(other), 0, 32)])
        elif way == "virtual":
            layout = h5py.VirtualLayout((4,), float)
            layout[:] = h5py.VirtualSource(str(other), "values", (4,))
            file.create_virtual_dataset("values", layout)
        else:
            file["away"] = link = h5py.ExternalLink(str(other), "values")
            file["values"] = link if way == "link" else h5py.SoftLink("/away")

    with pytest.raises(FormatError, match="other file"):
        loaded(file_of(edit=edit))
