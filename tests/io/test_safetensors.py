import io
import json
import pickle

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import finchlite as fl
from tests.helpers import DTYPES, assert_same
from tests.io.helpers import any_bits, assert_same_bits, loaded, saved


def file_of(header, size):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return len(text).to_bytes(8, "little") + text + bytes(size)


def entry(begin, end, dtype="U8", shape=(4,)):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def test_the_library_and_finchlite_read_each_other():
    arrays = {dtype.name: any_bits((2, 3), dtype) for dtype in DTYPES[:-1]}
    arrays |= {"größe": np.ones((), "f2"), "": np.ones((0, 3))}
    ours, theirs = saved(arrays, "safetensors"), safetensors.numpy.save(arrays)
    for result in (safetensors.numpy.load(ours), loaded(theirs)):
        assert result.keys() == arrays.keys()
        for key, array in arrays.items():
            assert_same_bits(result[key], array)


@pytest.mark.parametrize(
    ("name", "code"),
    [("bfloat16", "BF16"), ("float8_e4m3fn", "F8_E4M3"), ("float8_e5m2", "F8_E5M2")],
)
def test_narrow_types(name, code):
    array = any_bits((3, 5), getattr(ml_dtypes, name))
    data = saved({"x": array}, "safetensors")
    assert safetensors.deserialize(data) == [
        ("x", {"dtype": code, "shape": [3, 5], "data": array.tobytes()})
    ]
    assert_same_bits(loaded(data)["x"], array)


def test_a_transposed_array_keeps_its_values():
    array = np.arange(6, dtype="f4").reshape(2, 3).T
    assert_same(safetensors.numpy.load(saved({"x": array}, "safetensors"))["x"], array)


def test_maps_are_aligned_and_in_order(tmp_path):
    arrays = {"a": np.ones(3, "u1"), "b": np.arange(3.0), "c": np.ones(1, "f2")}
    fl.save(path := tmp_path / "w.safetensors", arrays)
    mapped = fl.load(path, mmap=True)
    assert list(mapped) == list(arrays)
    for key, array in mapped.items():
        assert isinstance(array, np.memmap) and array.flags.aligned
        assert_same(array, arrays[key])


@pytest.mark.parametrize(
    ("header", "size", "cause"),
    [
        ({"a": entry(0, 4)}, 3, "cut short"),
        ({"a": entry(0, 4)}, 5, "more bytes"),
        ({"a": entry(0, 2**40, shape=[2**40])}, 4, "cut short"),
        ({"a": entry(0, 4), "b": entry(2, 6)}, 6, "'b' starts at 2"),
        ({"a": entry(1, 5)}, 5, "'a' starts at 1"),
        ({"a": entry(0, 4, "F32")}, 4, "does not fill"),
        ({"a": entry(0, 4, "U7")}, 4, "not a dtype"),
        ({"a": {"dtype": "U8"}}, 4, "data_offsets"),
        ('{"a": 1, "a": 2}', 0, "twice"),
        ("[" * 100_000, 0, "not valid JSON"),
        ({"__metadata__": 3}, 0, "metadata must be"),
        ([], 0, "JSON object"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files(header, size, cause, tmp_path):
    (path := tmp_path / "bad.safetensors").write_bytes(file_of(header, size))
    with pytest.raises(fl.FormatError, match=f"bad.safetensors: .*{cause}"):
        fl.load(path)


def test_f6_is_refused_by_name():
    with pytest.raises(fl.UnsupportedError, match="F6_E2M3"):
        loaded(file_of({"a": entry(0, 3, "F6_E2M3")}, 3))


def test_f4_has_its_first_element_in_the_low_bits(tmp_path):
    data = file_of({"a": entry(0, 3, "F4", (2, 3)), "b": entry(3, 7)}, 0) + b"\x21\xf7\x0aabcd"
    (path := tmp_path / "a.safetensors").write_bytes(data)
    expected = np.array([[0.5, 1, 6], [-6, -1, 0]], ml_dtypes.float4_e2m1fn)
    for result in (loaded(data), fl.load(path, mmap=True)):
        assert_same_bits(result["a"], expected)
        assert result["b"].tobytes() == b"abcd"
    assert_same(loaded(data, dtype="f4")["a"], expected.astype("f4"))
    assert safetensors.deserialize(saved({"a": np.asfortranarray(expected)}, "safetensors")) == [
        ("a", {"dtype": "F4", "shape": [2, 3], "data": b"\x21\xf7\x0a"})
    ]


def test_metadata_goes_from_load_to_save(tmp_path):
    metadata, path = {"format": "pt", "größe": ""}, tmp_path / "a.safetensors"
    arrays = loaded(safetensors.numpy.save({"w": np.ones(2)}, metadata), dtype="f4")
    assert (list(arrays), arrays.metadata) == (["w"], metadata)
    for given, expected in [(None, metadata), ({"a": "b"}, {"a": "b"}), ({}, None)]:
        fl.save(path, pickle.loads(pickle.dumps(arrays)), metadata=given)
        with safetensors.safe_open(path, "np") as file:
            assert file.metadata() == expected
    with pytest.warns(UserWarning, match="'format'.* is not saved"):
        saved(arrays, "npz")
    fl.save(tmp_path / "a.npz", arrays, metadata={})
    with pytest.raises(fl.FormatError, match="no place for metadata"):
        fl.save(tmp_path / "a.npz", arrays, metadata=metadata)
    with pytest.raises(fl.FormatError, match="strings"):
        fl.save(path, arrays, metadata={"step": 3})


@pytest.fixture
def index_of(tmp_path):
    """Write an index beside two shards. All are links into another folder, as in a model cache."""
    for folder in ("blobs", "model"):
        (tmp_path / folder).mkdir()
    for name, keys in [("1", "ac"), ("2", "b"), ("3", "ab")]:
        arrays = {key: np.full(2, ord(key), "f4") for key in keys}
        safetensors.numpy.save_file(arrays, tmp_path / "blobs" / name, {"format": "pt", "n": name})
        (tmp_path / "model" / f"{name}.safetensors").symlink_to(f"../blobs/{name}")
    (path := tmp_path / "model/model.safetensors.index.json").symlink_to("../blobs/index")

    def index_of(weight_map):
        index = {"metadata": {"total_size": 24, "step": 7}, "weight_map": weight_map}
        path.write_text(json.dumps(index, indent=2))
        return path

    return index_of


@pytest.mark.parametrize("options", [{}, {"mmap": True}, {"dtype": "f8", "kind": "safetensors"}])
def test_shards(options, index_of):
    path = index_of({"b": "2.safetensors", "a": "1.safetensors"})
    with open(path, "rb") as stream:
        results = fl.load(path, **options), fl.load(stream, **options)
    for arrays in results:
        assert list(arrays) == ["b", "a", "c"]
        assert arrays.metadata == {"step": "7", "format": "pt", "n": "2", "1.safetensors:n": "1"}
        for key, array in arrays.items():
            assert isinstance(array, np.memmap) == ("mmap" in options)
            assert_same(array, np.full(2, ord(key), options.get("dtype", "f4")))
    with pytest.raises(fl.FormatError, match="by its path"):
        fl.load(io.BytesIO(path.read_bytes()))


@pytest.mark.parametrize(
    ("weight_map", "cause"),
    [
        ({"a": "../blobs/1"}, "outside the folder"),
        ({"a": "/blobs/1"}, "outside the folder"),
        ({"a": "..\\blobs\\1"}, "outside the folder"),
        ({"a": "4.safetensors"}, "is missing"),
        ({"a": "\0"}, "is missing"),
        ({"a": "2.safetensors"}, "no such array"),
        ({"a": "1.safetensors", "b": "3.safetensors"}, "another shard"),
        ({"a": "model.safetensors.index.json"}, "header claims"),
        ({"a": 1}, "weight_map"),
        (None, "weight_map"),
    ],
    ids=str,
)
def test_bad_indices(weight_map, cause, index_of):
    with pytest.raises(fl.FormatError, match=f"index.json: .*{cause}"):
        fl.load(index_of(weight_map))
