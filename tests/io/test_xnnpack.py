"""XNNPACK payloads: writing, running, exporting, and damaged ones."""

import re
import struct
import sys

import numpy as np
import pytest

import finchlite as fl
from finchlite.io import xnnpack as xnn
from finchlite.io.xnnpack import pte
from finchlite.io.xnnpack.nodes import NODES as NODE_CLASSES
from finchlite.io.xnnpack.payload import read_payload
from finchlite.io.xnnpack.writing import write
from tests.io.helpers import allocating_under
from tests.io.xnnpack_cases import (
    FUNCTIONS,
    NODES,
    NONE,
    B,
    W,
    X,
    Y,
    assert_close,
    assert_mutations_are_safe,
    graph_of,
    inputs_of,
    reference,
)


@pytest.fixture(autouse=True)
def interpreted():
    with fl.options(backend="assembly"):
        yield


def exported(name, container="payload"):
    return xnn.export(*FUNCTIONS[name], container=container)


def addition():
    return graph_of(xnn.XNNAdd(0, 1, 2, 0), [X, Y], X)


def changed(graph, path, value):
    exec(f"graph.{path} = value", {"graph": graph, "value": value})
    return graph


def test_the_header():
    header = xnn.XNNHeader(32, 0x0102, 0x0130, 2**40)
    data = b"\0\0\0\0XH00\x1e\0\x20\0\0\0\x02\x01\0\0\x30\x01\0\0\0\0\0\0\0\x01\0\0"
    assert header.to_bytes() == data
    assert xnn.XNNHeader.from_bytes(data) == header
    for bad in (data[:-1], data.replace(b"XH", b"XN"), data.replace(b"\x1e", b"\x1d")):
        with pytest.raises(fl.FormatError):
            xnn.XNNHeader.from_bytes(bad)
    for numbers in [(32, 0, 32, 0), (32, 17, 48, 0), (32, 8, 48, -1), (32, 8, 2**32, 0)]:
        assert not xnn.XNNHeader(*numbers).is_valid()
        with pytest.raises(fl.FormatError, match="not valid"):
            xnn.XNNHeader(*numbers).to_bytes()


def test_serializing_aligns_and_keeps_every_field():
    graph = addition()
    graph.constant_data += [xnn.ConstantDataOffset(2**64 - 1, 3, "key")]
    value = graph.xvalues[0].xvalue_union
    graph.xvalues += [
        xnn.XValue(xnn.XNNQuantizedTensorValue(value, xnn.PerChannelGroupQuant([0.5], -1, 32)))
    ]
    header = xnn.XNNHeader.from_bytes(data := xnn.serialize(graph, bytearray(b"abc")))
    assert (header.flatbuffer_offset, header.constant_data_offset % 16) == (32, 0)
    assert data[header.constant_data_offset :] == b"abc"
    assert read_payload(memoryview(data), {}).graph == graph
    # An empty key would crash the runtime.
    assert xnn.serialize(changed(graph, "constant_data[0].named_key", ""), b"abc") == data
    assert {node.__name__ for node in NODE_CLASSES} < set(xnn.__all__)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("version", 0),
        ("input_ids", None),
        ("xnodes[0].xnode_union", "add"),
        ("xnodes[0].xnode_union.input2_id", -1),
        ("xnodes[0].output_min_max", (0, 1)),
        ("xvalues[1].xvalue_union.dims[1]", 2.0),
        ("xvalues[2].xvalue_union.datatype", 99),
        ("constant_data[0].size", 2**64),
    ],
)
def test_the_check_names_the_field(path, value):
    for function in (xnn.check, xnn.serialize):
        with pytest.raises(fl.FormatError, match=re.escape(f"XNNGraph.{path} cannot")):
            function(changed(addition(), path, value))


def test_a_graph_prints():
    assert str(xnn.load(exported("dense relu")).graph).splitlines() == [
        "%0: fp32[3, 4] = input 0",
        "%1: fp32[4, 5] = constant 1, 80 bytes at 0",
        "%2: fp32[5] = constant 2, 20 bytes at 80",
        "%3: fp32[3, 5] = FullyConnected(%0, %1, %2, flags=1) in [0.0, inf]",
        "output 1 = %3",
    ]


def test_only_writing_needs_the_extra(monkeypatch):
    data = exported("dense relu")
    monkeypatch.setitem(sys.modules, "flatbuffers", None)
    with pytest.raises(fl.UnsupportedError, match="extra `xnnpack`"):
        xnn.serialize(xnn.load(data).graph)


@pytest.mark.parametrize("name", NODES)
def test_each_node(name):
    node, inputs, expected, bounds = NODES[name]
    result = xnn.load(xnn.serialize(graph_of(node, inputs, expected, bounds)))(*inputs)
    assert_close(result, expected)
    assert not any(np.may_share_memory(result, x) for x in inputs)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_export_then_load(name):
    function, *examples = FUNCTIONS[name]
    model = xnn.load(exported(name, "pte"))
    assert model.graph == xnn.load(exported(name)).graph
    assert_close(model(*inputs_of(examples)), reference(function, examples))


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("dense of one row", "FullyConnected"),
        ("Linear", "FullyConnected"),
        ("softmax", "Softmax"),
        ("sigmoid", "Sigmoid"),
        ("gelu", "Gelu"),
        ("gelu halved last", "Gelu"),
        ("rectifiers", "Clamp LeakyReLU ELU"),
        ("attention", "BatchMatrixMultiply Multiply Softmax BatchMatrixMultiply"),
    ],
)
def test_export_uses_the_nodes_that_there_are(name, nodes):
    graph = xnn.load(exported(name)).graph
    assert [type(x.xnode_union).__name__[3:] for x in graph.xnodes] == nodes.split()


def test_a_compiled_model():
    with fl.options(backend="numba"):
        model = xnn.load(exported("dense relu"))
        for x in (X, Y):
            assert_close(model(x), np.maximum(x @ W + B, 0))


def test_calling_a_model():
    model = xnn.load(xnn.serialize(addition()))
    assert_close(model(X.tolist(), Y.astype(">f4")), X + Y)
    assert isinstance(model(fl.asarray(X), Y), fl.Array)
    assert_close(fl.jit(lambda x: model(x, x) * 2)(X), X * 4)
    with pytest.raises(TypeError, match="takes 2 inputs, not 1"):
        model(X)
    with pytest.raises(fl.ShapeError, match=r"input 1 .* \(3, 4\), not \(4,\)"):
        model(X, Y[0])
    with pytest.raises(fl.DTypeError, match="float32, not float64"):
        model(X, Y.astype(float))


def test_a_program_of_two_delegates():
    program, _ = pte.read_program(memoryview(xnn.export(np.tanh, X, container="pte")))
    (plan,) = program.execution_plan
    program.backend_delegate_data.append(xnn.Buffer(xnn.serialize(addition())))
    plan.delegates.append(pte.BackendDelegate(pte.BACKEND, pte.DataReference(0, 1), []))
    plan.chains[0].instructions.append(pte.Instruction(pte.DelegateCall(1, [1, 0, 2])))
    plan.values.append(plan.values[0])
    plan.outputs = [2, 1]
    model = xnn.load(write(program, pte.IDENTIFIER))
    assert len(model.graphs) == 2
    assert_close(model(X), (np.tanh(X) + X, np.tanh(X)))


@pytest.mark.parametrize(
    ("function", "example", "cause"),
    [
        (np.tan, X, "tan"),
        (fl.erf, X, "erf"),
        (lambda x: x * (1 + fl.erf(x / 1.4)), X, "erf"),
        (lambda x: fl.where(x > 1, x, 0), X, "where"),
        (lambda x: x**1.7, X, "pow"),
        (fl.prod, X, "reduction by multiply"),
        (lambda x: fl.einsum("ii->i", x), X[:, :3], "diagonal"),
        (lambda x: x * np.float64(2), X, "float64"),
        (lambda x: x.astype(np.int32), X, "int32"),
        (abs, X.astype(fl.bfloat16), "bfloat16"),
        (abs, X[:0], "empty"),
        (abs, X.reshape(1, 1, 1, 1, 1, 3, 4), "6 axes"),
        (lambda x: x * fl.from_coords([[0], [0]], B[:1], (3, 4)), X, "sparse"),
    ],
)
def test_export_refuses_by_name(function, example, cause):
    with pytest.raises(fl.UnsupportedError, match=cause):
        xnn.export(function, example)


@pytest.mark.parametrize(
    ("path", "value", "error", "cause"),
    [
        ("xnodes[0].xnode_union", xnn.XNNConv2d(*[0] * 18, 2, 0), fl.FormatError, "XNNConv2d"),
        ("xnodes[0].xnode_union.flags", 2, fl.UnsupportedError, "flags 0x2"),
        ("xvalues[0].xvalue_union.datatype", 3, fl.FormatError, "qint8 needs PerTensorQuant"),
        ("xvalues[0].xvalue_union.datatype", 0, fl.FormatError, "invalid"),
        ("xvalues[0].xvalue_union.datatype", 2, fl.FormatError, "mixes"),
        ("xvalues[0].xvalue_union.dims", [3, 5], fl.FormatError, "do not broadcast"),
        ("xvalues[0].xvalue_union.dims", [2**31] * 2, fl.FormatError, "impossible"),
        ("xvalues[2].xvalue_union.dims", [4, 3], fl.FormatError, "declared as"),
        ("xvalues[1].xvalue_union.external_id", 0, fl.FormatError, "external id 0 too"),
        ("xnodes[0].xnode_union.input1_id", 2, fl.FormatError, "nothing has set"),
        ("xnodes[0].xnode_union.input1_id", NONE, fl.FormatError, "nothing has set"),
        ("xnodes[0].output_min_max", xnn.OutputMinMax(1, 0), fl.FormatError, "out of order"),
        ("xnodes", [], fl.FormatError, "no node computes"),
    ],
)
def test_load_names_the_file_and_the_cause(tmp_path, path, value, error, cause):
    (file := tmp_path / "bad.xnn").write_bytes(xnn.serialize(changed(addition(), path, value)))
    with pytest.raises(error, match=f"bad.xnn: .*{cause}"):
        xnn.load(file)


def test_named_constants():
    graph = xnn.load(xnn.export(lambda x: x + Y, X)).graph
    graph.constant_data[1] = xnn.ConstantDataOffset(2**64 - 1, Y.nbytes, "y")
    data = xnn.serialize(graph)
    assert_close(xnn.load(data, named_data={"y": Y.tobytes()})(X), X + Y)
    for named, cause in [(None, "'y' is kept outside"), ({"y": b"1234"}, "4 bytes, not 48")]:
        with pytest.raises(fl.FormatError, match=cause):
            xnn.load(data, named_data=named)


def test_shared_tables_cannot_unfold():
    graph = changed(addition(), "xvalues[0].xvalue_union.dims", [7] * 4000)
    graph.xvalues += graph.xvalues[1:2] * 1000
    data = bytearray(xnn.serialize(graph))
    target = data.index(struct.pack("<II", 4000, 7))
    small = struct.pack("<III", 2, 3, 4)
    for match in re.finditer(re.escape(small), bytes(data)):
        for at in range(match.start() - 4, match.start() - 40, -4):
            if at < target and struct.unpack_from("<I", data, at)[0] == match.start() - at:
                struct.pack_into("<I", data, at, target - at)
    with allocating_under(4 << 20), pytest.raises(fl.FormatError, match="overlap"):
        xnn.load(data)


@pytest.mark.parametrize("container", ["payload", "pte"])
@pytest.mark.parametrize("name", ["dense relu", "attention", "views"])
def test_mutations(name, container):
    assert_mutations_are_safe(exported(name, container), FUNCTIONS[name][1:], 150)


@pytest.mark.parametrize("name", ["pad float16", "Concatenate3 float32", "pool float32"])
def test_mutations_of_single_nodes(name):
    node, inputs, expected, _ = NODES[name]
    assert_mutations_are_safe(xnn.serialize(graph_of(node, inputs, expected)), inputs, 200)
