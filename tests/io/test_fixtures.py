"""Files that the real tools wrote give the values that those tools read."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import finchlite as fl
from tests.io.xnnpack_cases import assert_close, assert_mutations_are_safe

if not os.environ.get("FINCHLITE_TEST_DATA"):
    pytest.skip("FINCHLITE_TEST_DATA names no folder of test data", allow_module_level=True)

DATA = Path(os.environ["FINCHLITE_TEST_DATA"])
FIXTURES = DATA / "fixtures"
ENTRIES = json.loads((FIXTURES / "manifest.json").read_text())["entries"]


def each_entry(*kinds):
    entries = [entry for entry in ENTRIES if entry["kind"] in kinds]
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry["file"])


def expected_of(entry):
    with np.load(FIXTURES / entry["expected"]) as archive:
        return dict(archive)


def assert_arrays(arrays, entry):
    expected = expected_of(entry)
    assert arrays.keys() == expected.keys()
    for key, wanted in expected.items():
        assert arrays[key].dtype == np.dtype(entry["widened"].get(key, wanted.dtype))
        actual = arrays[key].astype(wanted.dtype)
        np.testing.assert_array_equal(actual, wanted, strict=True)
        assert (np.signbit(actual.real) == np.signbit(wanted.real))[wanted == 0].all()


@each_entry("npy", "safetensors")
def test_dense_files(entry):
    path = FIXTURES / entry["file"]
    options = {"dtype": entry["dtype"]} if entry["dtype"] == "float8_e4m3fn" else {}
    result = fl.load(path, **options)
    assert_arrays(result if isinstance(result, dict) else {"value": result}, entry)


@each_entry("mtx", "tns", "sparse_npz")
def test_matrices_and_sparse_files(entry):
    result, expected = fl.load(FIXTURES / entry["file"]), expected_of(entry)
    assert (result.dtype, result.shape) == (entry["dtype"], tuple(entry["shape"]))
    assert isinstance(result, np.ndarray) == (entry["meta"].get("layout") == "array")
    if "value" in expected:
        np.testing.assert_array_equal(fl.asarray(result).to_numpy(), expected["value"])
        return
    coords, values = result.to_coords()
    assert result.nnz == len(expected["data"])
    np.testing.assert_array_equal(coords, expected["coords"][:, expected["data"] != 0])
    np.testing.assert_array_equal(values, expected["data"][expected["data"] != 0])


@each_entry("tensor_proto")
def test_alphagenome_tensors(entry):
    tensor, *chunks = ((FIXTURES / name).read_bytes() for name in (entry["file"], *entry["parts"]))
    array = fl.io.unpack_proto(tensor, iter(chunks))
    assert_arrays({"value": array}, entry)
    if entry["meta"]["compression"] == "none":
        ours, our_chunks = fl.io.pack_tensor(
            array, bytes_per_chunk=entry["meta"]["bytes_per_chunk"]
        )
        assert [message.SerializeToString() for message in (ours, *our_chunks)] == [tensor, *chunks]


@each_entry("xnnpack")
def test_xnnpack_models(entry):
    path, meta, arrays = FIXTURES / entry["file"], entry["meta"], expected_of(entry)
    named = {}
    for name in (name for name in entry["parts"] if name.endswith(".named.npz")):
        named = {key: value.tobytes() for key, value in fl.load(FIXTURES / name).items()}
    names = meta.get("externals") or sorted(x for x in arrays if x.startswith(("input", "output")))
    outputs = [name for name in names if name.startswith("output")]
    with fl.options(backend="assembly"):
        model = fl.io.xnnpack.load(path, named_data=named)
        results = model(*(arrays[name] for name in names if name not in outputs))
    assert_close(results, tuple(arrays[f"runtime_{name}"] for name in outputs))
    nodes = [[type(x.xnode_union).__name__ for x in graph.xnodes] for graph in model.graphs]
    assert nodes in (meta["nodes"], [meta["nodes"]])


@pytest.mark.parametrize(
    "name",
    [
        "linear.pte",
        "binary_const.pte",
        "mlp_relu.xn00.xnn",
        "split_layernorm.pte",
        "dynamic_quant.pte",
    ],
)
def test_mutations_of_xnnpack_models(name):
    x = fl.load(FIXTURES / "xnnpack" / f"{name.split('.')[0]}.expected.npz")["input_0"]
    with fl.options(backend="assembly"):
        assert_mutations_are_safe((FIXTURES / "xnnpack" / name).read_bytes(), [x], 150)


@pytest.mark.parametrize("name", ["bcsstk28", "wiki-Vote"])
def test_real_matrices_are_as_scipy_reads_them(name):
    path = DATA / "matrices" / f"{name}.mtx.gz"
    assert (fl.load(path).to_scipy() != scipy.io.mmread(path, spmatrix=False)).nnz == 0
