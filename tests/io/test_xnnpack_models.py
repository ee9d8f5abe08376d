"""What real models use: windows, quantization, operators outside payloads, and dynamic shapes."""

import pickle

import numpy as np
import pytest

import finchlite as fl
from finchlite.io import xnnpack as xnn
from finchlite.io.xnnpack import pte
from finchlite.io.xnnpack.payload import read_payload
from tests.io.xnnpack_cases import B, T, W, X, assert_close, assert_mutations_are_safe, normal
from tests.io.xnnpack_graphs import GRAPHS
from tests.io.xnnpack_programs import IDS, OPERATORS, Builder, first, operator_program


@pytest.fixture(autouse=True)
def interpreted():
    with fl.options(backend="assembly"):
        yield


def edited(name, path, value):
    payload = read_payload(memoryview(GRAPHS[name].data), {})
    names = {"node": payload.graph.xnodes[-1].xnode_union, "value": value}
    exec(f"{path} = value", names | {"values": [x.xvalue_union for x in payload.graph.xvalues]})
    return xnn.serialize(payload.graph, payload.inline)


@pytest.mark.parametrize("name", GRAPHS)
def test_graphs(name):
    data, inputs, expected = GRAPHS[name]
    assert_close(xnn.load(data)(*inputs), expected)


def test_a_compiled_quantized_convolution():
    data, inputs, expected = GRAPHS["convolution per channel"]
    with fl.options(backend="numba"):
        assert_close(xnn.load(data)(*inputs), expected)


def test_an_inner_value_declared_with_its_axes_in_another_order():
    _, inputs, expected = GRAPHS["convolution dynamic"]
    data = edited("convolution dynamic", "values[0].tensor_value.dims", [2, 4, 5, 6])
    assert_close(xnn.load(data)(*inputs), expected)


def test_packed_int8_is_dynamic_int8():
    _, inputs, expected = GRAPHS["product dynamic"]
    data = edited("product dynamic", "values[0].tensor_value.datatype", 11)
    assert_close(xnn.load(data)(*inputs), expected)


@pytest.mark.parametrize(
    ("name", "path", "value", "cause"),
    [
        ("convolution fp32", "node.subsampling_width", 0, "impossible"),
        ("convolution fp32", "node.kernel_height", 2, "does not fit"),
        ("convolution fp32", "node.dilation_width", 2**31, "larger than the padded image"),
        ("convolution fp32", "node.padding_top", 2**31, "declared as"),
        ("convolution dynamic", "values[0].tensor_value.dims", [2, 4, 5, 7], "declared as"),
        ("grouped fp32", "node.groups", 1, "channels"),
        ("transposed fp32", "node.subsampling_height", 2**30, "declared as"),
        ("transposed fp32", "node.padding_left", 99, "leaves nothing"),
        ("resize", "node.new_width", 2**32 - 1, "declared as"),
        ("resize", "node.new_width", 0, "cannot be resized"),
        ("quantized add", "values[0].quant_params.scale", 0.0, "scales"),
        ("quantized add", "values[0].quant_params.zero_point", 128, "zero point"),
        ("product per channel", "values[1].quant_params.channel_dim", 2, "channel axis"),
        ("product per channel", "values[1].quant_params.channel_dim", 1, "needs 24 bytes"),
        ("product dynamic", "values[0].quant_params.num_nonbatch_dims", 4, "over 4 axes"),
        ("product grouped int4", "values[2].quant_params.group_size", 48, "groups of 48"),
        ("product grouped int4", "values[2].tensor_value.dims", [5, 128], "needs 320 bytes"),
    ],
)
def test_damaged_graphs(name, path, value, cause):
    with pytest.raises(fl.FormatError, match=cause):
        xnn.load(edited(name, path, value))


@pytest.mark.parametrize("name", ["transposed per channel", "product grouped int4", "argmax pool"])
def test_mutations_of_graphs(name):
    assert_mutations_are_safe(*GRAPHS[name][:2], 100)


@pytest.mark.parametrize("name", OPERATORS)
def test_operators(name):
    data, inputs = operator_program(*OPERATORS[name])
    assert_close(xnn.load(data)(*inputs), OPERATORS[name].expected)


@pytest.mark.parametrize(
    ("name", "arguments", "error", "cause"),
    [
        ("topk.values", [X], fl.UnsupportedError, "not supported: aten::topk.values"),
        ("index.Tensor_out", [X, [X > 0]], fl.UnsupportedError, "index.Tensor_out: .* mask"),
        ("abs", [X, X], fl.FormatError, "aten::abs.out: it takes 1"),
        ("abs", [T], fl.FormatError, r"gives the shape \(2, 3, 4\)"),
        ("add", [X, X], fl.FormatError, "arguments are invalid"),
        ("gelu", [X, "other"], fl.FormatError, "arguments are invalid"),
        ("_softmax", [X, 2, False], fl.FormatError, "axis"),
        ("_softmax", [X, IDS[0, 0, ...], False], fl.FormatError, "_softmax"),
        ("full", [[2**40, 2**40], 1], fl.FormatError, "full"),
        ("split_copy.Tensor_out", [X, 2, 0], fl.FormatError, "2 results, not 1"),
    ],
)
def test_bad_calls_are_refused_at_load(name, arguments, error, cause):
    with pytest.raises(error, match=cause):
        xnn.load(operator_program(name, arguments, [X])[0])


@pytest.mark.parametrize("token", [4, -1])
def test_a_token_outside_the_embedding(token):
    model = xnn.load(operator_program("embedding", [W, IDS, -1, False, False], [W[IDS]])[0])
    with pytest.raises(IndexError, match=f"index {token} is"):
        model(W, np.where(IDS == 3, token, IDS))


def test_lists_of_integers_are_not_rounded():
    model = xnn.load(operator_program("neg", [IDS], [IDS])[0])
    assert_close(model(IDS.tolist()), -IDS)
    with pytest.raises(fl.DTypeError, match="int64, not float64"):
        model((IDS / 2).tolist())


def test_outputs_are_the_callers_own():
    b = Builder()
    x, w = b.input(X), b.constant(W)
    results = xnn.load(b.data(x, x, w, w))(X)
    assert_close(results, (X, X, W, W))
    for place, y in enumerate(results):
        assert y.flags.writeable
        assert not any(np.may_share_memory(y, other) for other in (X, *results[:place]))


def test_a_reshape_that_the_exporter_left_out():
    b = Builder()
    y = b.call("neg", [X], b.tensor(X))
    z = b.call("exp", [y], b.tensor(X))
    reused = b.call("sqrt", [z], b.tensor(X, memory_of=y))
    assert_close(xnn.load(b.data(b.tensor(X.T, memory_of=y)))(X), np.exp(-X / 2).reshape(4, 3))
    with pytest.raises(fl.FormatError, match=r"float32\[5\], but has the memory of"):
        xnn.load(b.data(reused, b.tensor(B, memory_of=y)))


def test_channels_last_tensors():
    payload, (x,), (y,) = GRAPHS["pointwise fp32"]
    b, order = Builder(), [0, 2, 3, 1]
    result = b.delegate(payload, b.input(first(x), order=order), b.tensor(first(y), order=order))
    model = xnn.load(b.data(result, b.constant(first(x), order)))
    assert_close(model(first(x)), (first(y), first(x)))


def dynamic_program():
    """x.reshape(batch * length, 4) @ W + arange(batch * length)[:, None], up to [6, 9, 4]."""
    b, largest, y = Builder(), normal(6, 9, 4), normal(54, 5)
    x = b.input(largest, is_dynamic=True)
    sizes = [b.call("sym_size.int", [x, axis], b.add(pte.Int(0))) for axis in (0, 1)]
    rows = b.call("executorch_prim::mul.Scalar", sizes, b.add(pte.Int(0)))
    flat = b.tensor(largest.reshape(54, 4), is_dynamic=True)
    b.call("executorch_prim::et_view.default", [x, [rows, -1]], flat)
    payload = xnn.export(lambda x: x @ W, largest.reshape(54, 4))
    product = b.delegate(payload, flat, b.tensor(y, is_dynamic=True))
    counts = b.call("arange.start_out", [0, rows, 1], b.tensor(y[:, 0], is_dynamic=True))
    column = b.call("unsqueeze_copy", [counts, 1], b.tensor(y[:, :1], is_dynamic=True))
    return b.data(b.call("add", [product, column, 1], b.tensor(y, is_dynamic=True)))


def test_dynamic_shapes():
    model = pickle.loads(pickle.dumps(xnn.load(dynamic_program())))
    assert repr(model) == "<XNNPACK model (float32[up to 6, 9, 4]) -> float32[up to 54, 5]>"
    for batch, length in [(2, 3), (5, 7), (6, 9), (1, 1)]:
        x = normal(batch, length, 4)
        rows = np.arange(batch * length, dtype=np.float32)[:, None]
        assert_close(model(x), x.reshape(-1, 4) @ W + rows)
        assert len(model._compiled._traces) == 1 + (batch == 1)
    with pytest.raises(fl.ShapeError, match=r"at most \(6, 9, 4\), not \(7, 2, 4\)"):
        model(normal(7, 2, 4))
    with pytest.raises(fl.ShapeError, match=r"XNNFullyConnected: .* 4 input channels"):
        model(normal(2, 2, 3))


def test_mutations_of_a_program():
    assert_mutations_are_safe(dynamic_program(), [normal(6, 9, 4)], 300)
