"""The real ExecuTorch: it runs what finchlite exports, and finchlite runs what it exports."""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import pytest
import torch

import finchlite as fl
from finchlite.io import xnnpack as xnn
from finchlite.io.xnnpack.pte import wrap
from tests.io.xnnpack_cases import (
    FUNCTIONS,
    NODES,
    assert_close,
    graph_of,
    inputs_of,
    normal,
    reference,
)
from tests.io.xnnpack_graphs import GRAPHS

with warnings.catch_warnings(action="ignore"):  # ExecuTorch uses deprecated functions
    from tests.interop.executorch_models import MODELS, OPERATORS, exported, exported_operators


def execute(data, inputs):
    from executorch.runtime import Runtime  # noqa: PLC0415 (only the child process loads it)

    program = Runtime.get().load_program(data)
    method = program.load_method("forward")
    outputs = method.execute([torch.from_numpy(np.array(x, order="C")) for x in inputs])
    return tuple(x.clone().numpy() for x in outputs)


@pytest.fixture(scope="module")
def run():
    """The runtime is in a process of its own, since a bad graph can kill it."""
    pools = []

    def run(data, inputs):
        if not pools:
            pools.append(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        try:
            return pools[0].submit(execute, data, inputs).result()
        except BrokenProcessPool:
            pools.pop().shutdown()
            raise

    yield run
    for pool in pools:
        pool.shutdown()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_exported_programs(run, name):
    function, *examples = FUNCTIONS[name]
    with fl.options(backend="assembly"):
        data = xnn.export(function, *examples, container="pte")
    assert_close(run(data, inputs_of(examples)), reference(function, examples))


def test_a_block_of_a_real_size(run):
    x = normal(2, 37, 96)
    norm, up, down = fl.nn.LayerNorm(), fl.nn.Linear(200, use_bias=True), fl.nn.Linear(96)
    a, b, c = norm.init(x), up.init(x), down.init(normal(200), seed=1)

    def block(x):
        h = up(b, norm(a, x))
        return x + down(c, 0.5 * h * (1 + fl.erf(h * 0.5**0.5)))

    assert_close(run(xnn.export(block, x, container="pte"), [x]), fl.jit(block)(x))


# This release has no ApproxGelu. Its float16 nodes round at each step, so NumPy is no oracle.
@pytest.mark.parametrize("name", [x for x in NODES if "float32" in x and "Approx" not in x])
def test_serialized_nodes(run, name):
    node, inputs, expected, bounds = NODES[name]
    payload = xnn.serialize(graph_of(node, inputs, expected, bounds), b"")
    data = wrap(payload, [(x.shape, x.dtype) for x in [*inputs, expected]], len(inputs))
    assert_close(run(data, inputs), expected)


# The runtime has no attention, takes no packed input, and with int4 weights of an odd depth it
# rounds some rows differently. PyTorch takes no bfloat16 from NumPy.
WITHOUT_ORACLE = "attention", "pfp32", "product of an odd depth, dynamic int4", "bf16"


@pytest.mark.parametrize("name", [x for x in GRAPHS if x not in WITHOUT_ORACLE])
def test_serialized_graphs(run, name):
    payload, inputs, expected = GRAPHS[name]
    data = wrap(payload, [(x.shape, x.dtype) for x in [*inputs, *expected]], len(inputs))
    assert_close(run(data, inputs), expected)


# ExecuTorch fails to delegate convolutions whose weights are computed.
@pytest.mark.parametrize(
    ("name", "is_delegated"),
    [(name, False) for name in OPERATORS]
    + [(name, True) for name in OPERATORS if name != "images"],
)
def test_operators(run, name, is_delegated):
    with warnings.catch_warnings(action="ignore"):
        data, inputs = exported_operators(name, is_delegated=is_delegated)
    with fl.options(backend="assembly"):
        assert_close(xnn.load(data)(*inputs), run(data, inputs))


@pytest.mark.parametrize("name", MODELS)
def test_models(run, name):
    with warnings.catch_warnings(action="ignore"):
        data, inputs = exported(name)
    model = xnn.load(data)
    for x in inputs:
        (expected,) = run(data, [x])
        assert expected.std() > 0.01
        assert_close(model(x), expected)
