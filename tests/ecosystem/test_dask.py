"""`Array` as a chunk of Dask, `fl.einsum` as a graph, and both on a cluster that loses a worker."""

import os
import runpy
import signal
import sys
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from dask.sizeof import sizeof
from distributed import Client, LocalCluster, WorkerPlugin

import finchlite as fl
from finchlite import config
from finchlite.codegen.numba_backend import NumbaBackend
from finchlite.ecosystem.threadpools import runs_dask_tasks
from tests.gradients.checks import by_differences
from tests.helpers import ROOT, assert_same, run_python, small_values

RNG = np.random.default_rng(0)
X = small_values(RNG, (6, 6), float) * (RNG.random((6, 6)) < 0.5)


@pytest.fixture(autouse=True)
def interpreted():
    with fl.options(backend="assembly"), dask.config.set(scheduler="synchronous"):
        yield


def numpy(x):
    return x.to_numpy() if isinstance(x, fl.Array) else x


def chunked(x, chunks=3, **options):
    return da.from_array(fl.asarray(x, **options), chunks)


def assert_as_in_memory(subscripts, *operands, **options):
    lazy = fl.einsum(subscripts, *operands, **options)
    expected = fl.einsum(subscripts, *dask.compute(*operands), **options)
    assert isinstance(lazy, da.Array)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    result = lazy.compute()
    assert type(result) is type(expected)
    assert_same(numpy(result), numpy(expected))
    if isinstance(expected, fl.Array):
        assert (result.format, lazy._meta.format) == (expected.format, expected.format)
        assert_same(result.fill_value, expected.fill_value)


@fl.operator(identity=0, associative=True, commutative=True)
def hypotenuse(a, b):
    return fl.sqrt(a * a + b * b)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ik,kj", [(4, 7), (7, 3)]),
        ("...ij,...j->i...", [(2, 1, 3, 4), (3, 4)]),
        ("ii,i", [(5, 5), (5,)]),
        ("ij,ij->j", [(1, 4), (5, 1)]),
        ("ij->ji", [(3, 4)]),
        ("i,->i", [(4,), ()]),
        ("ij,jk,kl,l->i", [(3, 4), (4, 3), (3, 4), (4,)]),
        ("ik,kj", [(3, 0), (0, 4)]),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_einsum_with_chunks_that_do_not_match(subscripts, shapes):
    arrays = [small_values(RNG, shape, np.int16) for shape in shapes]
    operands = [da.from_array(x, 2 + place) for place, x in enumerate(arrays[:2])] + arrays[2:]
    lazy = fl.einsum(subscripts, *operands)
    assert_same(lazy.compute(), np.einsum(subscripts, *arrays))


def test_einsum_computes_nothing_and_is_named_by_its_arguments():
    x = da.from_delayed(dask.delayed(pytest.fail)("computed"), (6, 6), float).rechunk(3)
    names = [
        fl.einsum(*arguments, **options).name
        for arguments, options in [
            (("ik,kj", x, X), {}),
            ((x, [0, 1], X.copy(), [1, 2]), {}),
            (("ik,kj", x, X.T), {}),
            (("ik,kj", x, X), {"reduce": "max"}),
            (("ik,kj", x, X), {"format": "csr"}),
        ]
    ]
    assert names[0] == names[1]
    assert len(set(names)) == 4


def test_a_chain_is_contracted_pair_by_pair():
    x = da.ones((8, 8), chunks=2)
    assert len(fl.einsum("ab,bc,cd,de,ef", x, x, x, x, x).dask) < 4**6 / 8


def test_einsum_over_semirings():
    distances = chunked(np.where(X, abs(X), np.inf), format="csr", fill_value=np.inf)
    assert_as_in_memory("ik,kj->ij", distances, distances, reduce="min", combine="add")
    edges = da.from_array(X > 0, 2)
    assert_as_in_memory("ik,kj->ij", edges, X < 0, reduce="or", combine=fl.logical_and)
    norms = fl.einsum("ij->i", da.from_array(X, (6, 1)), reduce=hypotenuse)
    np.testing.assert_allclose(norms.compute(), np.linalg.norm(X, axis=1))


def test_einsum_of_mixed_operands():
    sparse = chunked(X, format="csr")
    assert_as_in_memory("ik,kj->ij", sparse, sp.csr_array(X))
    assert_as_in_memory("ik,k", sparse, X[0])
    assert_as_in_memory("ij,ik,jk->ij", chunked(X, (3, 6), format="csr"), X, X)
    assert_as_in_memory("ik,kj", da.from_array(X, 3), X, format="coo", dtype="f4", casting="unsafe")


def test_einsum_never_makes_a_huge_array_dense():
    n = 10**9
    a = da.from_array(fl.from_coords([[1, n - 1], [n - 1, 2]], [2.0, 3.0], (n, n)), n // 2)
    coords, values = fl.einsum("ik,kj", a, a).compute().to_coords()
    assert (coords.tolist(), values.tolist()) == ([[1], [2]], [6])


def test_narrow_floats_are_rounded_once():
    x = np.array([256, 1, 1, 1, 1], fl.bfloat16)  # 256 + 1 rounds back to 256
    assert_same(fl.einsum("i->", da.from_array(x, 1)).compute(), fl.bfloat16(260))
    x = np.array([256, 1, 1, 0], fl.bfloat16)
    assert_same(fl.einsum("i->", da.from_array(x, 2)).compute(), fl.bfloat16(258))


def test_einsum_writes_to_out_and_refuses_early():
    x, out = da.from_array(X, 3), np.empty(6)
    assert fl.einsum("ij->i", x, out=out) is out
    assert_same(out, X.sum(1))
    with pytest.raises(fl.ShapeError, match="size 6 in operand 0"):
        fl.einsum("ij,j", x, np.ones(5))
    with pytest.raises(fl.ShapeError, match="compute_chunk_sizes"):
        fl.einsum("i->", x[0][x[0] > 0])
    with pytest.raises(ValueError, match="associative"):
        fl.einsum("ij->", x, reduce="subtract")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sin(x).T,
        lambda x: x[1:5, ::2],
        lambda x: x[[4, 0, 1]],
        lambda x: np.concatenate([x, x], axis=1),
        lambda x: x @ x,
    ],
)
def test_sparse_chunks_stay_sparse(function):
    lazy = function(chunked(X, format="csr"))
    result = lazy.compute()
    assert not (result.format.is_dense or lazy._meta.format.is_dense)
    np.testing.assert_allclose(result.to_numpy(), function(X))


def test_dense_chunks():
    x = chunked(X).rechunk((2, 6))
    result = np.tensordot(x + 1, x, axes=(0, 0)).compute()
    assert_same(result.to_numpy(), (X + 1).T @ X)


@pytest.mark.parametrize("name", ["sum", "max", "mean"])
def test_reductions(name):
    lazy = da.from_array(X, 3).map_blocks(fl.asarray, format="csr")
    reduce = getattr(np, name)
    np.testing.assert_allclose(numpy(reduce(lazy, axis=0).compute()), reduce(X, axis=0))


def test_an_array_gives_way_to_dask():
    a = fl.asarray(X, format="csr")
    x = da.from_array(a)
    for lazy in (a * x, x * a, np.multiply(a, x)):
        assert_same(lazy.compute().to_numpy(), X * X)


def test_sizes():
    for a in (fl.asarray(np.ones((99, 99))), fl.asarray(sp.eye_array(9999, format="csr"))):
        assert a.nbytes <= sizeof(a) < a.nbytes + 1000


def test_building_an_einsum_makes_no_machine_code():
    x = da.from_array(X.astype("f4"), 3)
    with fl.options(backend="numba"), mock.patch.object(NumbaBackend, "compile") as compile:
        assert fl.einsum("ik,kj", x.T, x[::-1], format="dcsr").shape == (6, 6)
    compile.assert_not_called()


def test_dask_may_come_second_and_its_threads_start_no_more():
    script = """
import sys, finchlite as fl
assert not {"dask", "threadpoolctl", "xarray"} & sys.modules.keys()
import dask, dask.array as da
threads = dask.delayed(lambda: fl.config.current().threads)
print(da.chunk_types.is_valid_chunk_type(fl.Array), threads().compute(scheduler="threads"))
print(threads().compute(scheduler="synchronous") == fl.config._cores())
"""
    assert run_python(script, FINCHLITE_NUM_THREADS="", OMP_NUM_THREADS="") == "True 1\nTrue"


class Interpreting(WorkerPlugin):
    """Spares each worker, and each that takes a dead one's place, most of the compiling."""

    def setup(self, worker):
        config.current().backend = "assembly"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    cache = str(tmp_path_factory.mktemp("cache"))
    # Nannies change this process's environment too.
    with (
        mock.patch.dict(os.environ, FINCHLITE_NUM_THREADS="", FINCHLITE_CACHE_DIR=cache),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.register_plugin(Interpreting())
        yield client


def test_workers_have_one_thread_each(client):
    for worker in client.nthreads():
        task = client.submit(lambda: config.current().threads, workers=worker, pure=False)
        assert task.result(60) == 1
    # So would those of a worker that has no nanny to set its environment.
    assert client.submit(runs_dask_tasks).result(60)
    assert not runs_dask_tasks()


def test_the_callers_backend_reaches_the_workers(client):
    def is_native():
        return "finchlite.codegen.numba_backend.prelude" in sys.modules

    assert not any(client.run(is_native).values())
    with fl.options(backend="numba"):
        lazy = fl.einsum("i,i", da.from_array(X[0]), X[1])
    assert client.compute(lazy).result(120) == X[0] @ X[1]
    assert any(client.run(is_native).values())


def test_local_definitions_run_on_workers_and_errors_come_back(client):
    weights = np.arange(3.0)
    scaled = fl.jit(lambda x: x * weights)

    @fl.kernel
    def shifted(x):
        y = fl.declare(0.0, shape=x.shape)
        for i in fl.loops():
            y[i] = x[i + 1]
        return y

    lazy = chunked(X).map_blocks(scaled)
    assert_same(client.compute(lazy).result(60).to_numpy(), X * np.tile(weights, 2))
    with pytest.raises(fl.BoundsError, match=r"y\[i\] = x\[i \+ 1\]"):
        client.submit(shifted.compile(X[0]), X[0]).result(60)


@fl.jit
def relaxed(block, tolerance):
    """It travels by name. Its loop runs until the data say that it is done."""
    u, change = block.copy(), np.inf
    while change > tolerance:
        new = 0.5 * (u[:-2] + u[2:])
        change = np.abs(new - u[1:-1]).max()
        u[1:-1] = new
    return u


def by_blocks(function, x, rows):
    return np.concatenate([function(x[start : start + rows]) for start in range(0, len(x), rows)])


def test_loops_run_on_workers(client):
    x = np.random.default_rng(0).random((11, 3))  # the last block is smaller

    @fl.jit
    def iterated(block):
        total = np.zeros_like(block)
        for row in range(len(block)):
            if block[row, 0] < 0.2:
                continue
            total[row] = fl.linalg.solve(np.eye(3) + block[row], relaxed(block, 1e-3)[row])
        return total

    blocks = da.from_array(x, (4, 3))
    lazy = blocks.map_blocks(relaxed, 1e-3, meta=x), blocks.map_blocks(iterated, meta=x)
    first, second = client.gather(client.compute(lazy))
    np.testing.assert_allclose(first, by_blocks(lambda x: relaxed.__wrapped__(x, 1e-3), x, 4))
    np.testing.assert_allclose(second, by_blocks(iterated.__wrapped__, x, 4))


def test_state_travels_with_a_function_and_the_original_is_left_alone(client):
    class Smoother:
        def __init__(self):
            self.settings, self.scratch = {"rate": 0.25, "steps": 2}, np.zeros(100)

        def smooth(self, block):
            u, n = block.copy(), len(block) - 2
            for _ in range(self.settings["steps"]):
                self.scratch[:n] = u[:-2] - 2 * u[1:-1] + u[2:]
                u[1:-1] += self.settings["rate"] * self.scratch[:n]
            return u

        method = fl.jit(smooth)

    model, x = Smoother(), np.random.default_rng(0).random(23)
    for function in (model.method, fl.jit(model.smooth), fl.jit(lambda x: model.smooth(x))):
        for model.settings["rate"] in (0.25, 0.125):  # each graph has the state as it is now
            lazy = da.from_array(x, 6).map_overlap(function, depth=2, boundary="periodic", meta=x)
            result = client.compute(lazy).result(120)
            assert not model.scratch.any()
            np.testing.assert_allclose(result, model.smooth(np.pad(x, 2, "wrap"))[2:-2])
            model.scratch[:] = 0


def test_state_goes_from_task_to_task_as_a_value(client):
    @fl.jit
    def step(state, count):
        state = {name: x.copy() for name, x in state.items()}
        for _ in range(count):
            state["v"] -= 0.1 * state["x"]
            state["x"] += 0.1 * state["v"]
        return state

    future = start = {"x": np.arange(3.0), "v": np.zeros(3)}
    for worker in [*client.nthreads()] * 2:
        future = client.submit(step, future, 3, workers=worker)
    result, expected = future.result(120), step.__wrapped__(start, 12)
    np.testing.assert_allclose([result["x"], result["v"]], [expected["x"], expected["v"]])


def test_gradients_run_on_workers(client):
    x, rate = np.random.default_rng(0).random(23), 0.25

    def energy(u):
        for _ in range(2):
            u = u + rate * np.sin(np.roll(u, 1) - u)
        return (u * u).sum()

    blocks, gradient = da.from_array(x, 8), fl.grad(energy)
    lazy = (
        blocks.map_blocks(gradient, meta=x),
        blocks.map_overlap(gradient, depth=4, boundary="periodic", meta=x),
    )
    apart, whole = client.gather(client.compute(lazy))
    np.testing.assert_allclose(apart, by_blocks(gradient, x, 8))
    np.testing.assert_allclose(whole, by_differences(energy, [x], 0), atol=1e-7)


def test_the_stencil_example(client, capsys):
    example = runpy.run_path(str(ROOT / "examples/dask_stencil.py"))
    example["main"](client, size=16, steps=11)
    assert "11 steps of 4 blocks agree with NumPy" in capsys.readouterr().out


def test_a_worker_is_killed_in_the_middle_of_an_einsum(client, tmp_path):
    def fatal_once(block, block_id):
        if block_id == (1, 1) and not (mark := tmp_path / "killed").exists():
            mark.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    def product(a, b):
        with fl.options(backend="numba"):
            return fl.einsum("ik,kj->ij", a, b, reduce="min", combine="add")

    distances = fl.asarray(np.where(X, abs(X), np.inf), format="csr", fill_value=np.inf)
    workers = set(client.run(os.getpid).values())
    # The worker dies holding blocks of the first product, which have to be computed again.
    x = da.from_array(distances, 3)
    square = product(x, x)
    cube = product(square.map_blocks(fatal_once, meta=square._meta), x)
    result = client.compute(cube).result(120)
    assert int((tmp_path / "killed").read_text()) in workers
    assert (result.format, result.fill_value) == ("csr", np.inf)
    assert_same(result.to_numpy(), product(product(distances, distances), distances).to_numpy())
