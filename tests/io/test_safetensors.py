import json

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
        ([], 0, "JSON object"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files(header, size, cause, tmp_path):
    (path := tmp_path / "bad.safetensors").write_bytes(file_of(header, size))
    with pytest.raises(fl.FormatError, match=f"bad.safetensors: .*{cause}"):
        fl.load(path)


def test_packed_types_are_refused_by_name():
    with pytest.raises(fl.UnsupportedError, match="F4"):
        loaded(file_of({"a": entry(0, 2, "F4")}, 2))
