"""A plan is made without data, serves a class of sizes, and runs in one native call."""

import pickle

import numpy as np
import opt_einsum.testing
import pytest
import scipy.sparse as sp

import finchlite as fl
from finchlite.codegen import frame
from finchlite.driver.program import Program
from finchlite.driver.watch import Run, watching
from finchlite.execution import binding, evaluate
from finchlite.planning import planner
from finchlite.planning.program import abstracted
from finchlite.planning.sizes import Symbol, value_of
from tests.helpers import assert_same, seeds, small_values

rng = np.random.default_rng(0)


@pytest.fixture
def plans(monkeypatch, uncached):
    """Gets an item each time that a program is planned."""
    made, plan = [], planner.plan
    monkeypatch.setattr(planner, "plan", lambda *given: made.append(None) or plan(*given))
    with fl.options(backend="assembly"):
        yield made


def layers(x, weights):
    for a, b in weights:
        h = x @ a
        e = np.exp(h - h.max(-1, keepdims=True))
        x = x + (e / e.sum(-1, keepdims=True)) @ b
    return x


def programs_of(function, *arguments):
    with watching() as seen:
        result = function(*arguments)
    return result, [
        x.subject for x in seen if isinstance(x, Run) and isinstance(x.subject, Program)
    ]


def test_a_growing_length_is_planned_once(plans):
    def attend(q, K, V, n):
        scores = K[3:] @ q
        e = np.exp(scores - scores.max())
        return np.concatenate([(e / e.sum()) @ V[3:], K[-1] * n])

    function, K, V = fl.jit(attend), rng.random((60, 8)), rng.random((60, 5))
    for n in range(20, 40):
        arguments = K[0], K[:n], V[:n], float(n)
        np.testing.assert_allclose(function(*arguments), attend(*arguments))
    assert len(plans) == 1


def test_new_sparse_shapes_are_planned_once(plans):
    function = fl.jit(lambda A, x: fl.sum(A + 1, axis=1) + A @ x)
    for n in (11, 23, 47):
        A, x = sp.random_array((n, n + 2), density=0.2, format="csr", rng=n), rng.random(n + 2)
        np.testing.assert_allclose(function(A, x), (A.toarray() + 1).sum(1) + A @ x)
    assert len(plans) == 1


def test_sizes_that_fail_a_guard_get_their_own_plan(plans):
    function = fl.jit(lambda A, B, C: A @ B @ C)
    cases = [((40, 41, 42, 2), "[41, 2]"), ((2, 41, 42, 40), "[2, 42]")]
    operands = [[small_values(rng, x[n : n + 2], "i8") for n in range(3)] for x, _ in cases]
    for A, B, C in operands * 2:
        assert_same(function(A, B, C), A @ B @ C)
    assert len(plans) == 2
    for own, (_, partial) in zip(operands, cases, strict=True):
        assert f"{partial} = reduce" in fl.explain(function, *own).stages["plan"]


def test_a_plan_holds_no_data():
    x = fl.lazy(np.ones((300, 400)))
    program, sizes, _ = abstracted([fl.sum(fl.exp(x[7:]), axis=0)._held])
    plan = planner.plan(program, sizes, True)
    assert sorted(sizes.values()) == [7, 293, 300, 400] and "300" not in repr(program)
    assert len(pickle.dumps(plan)) < 10_000 and value_of(plan.guard, sizes)


def test_a_symbol_guards_each_comparison():
    n = Symbol("n", 10, guards := {})
    assert 2 * n + 1 > 20 and n != 1 and not n * n < 50
    assert [all(value_of(x, {"n": size}) for x in guards) for size in (9, 10, 99)] == [0, 1, 1]
    with pytest.raises(TypeError):
        range(n)


def test_equal_layers_are_compiled_once(plans):
    x = rng.random((4, 8))
    counts = []
    for depth in (1, 6):
        weights = [(rng.random((8, 8)), rng.random((8, 8))) for _ in range(depth)]
        result, programs = programs_of(fl.jit(layers), x, weights)
        np.testing.assert_allclose(result, layers(x, weights))
        counts.append((len(programs), len(set(programs))))
    assert counts[1] == (6 * counts[0][0], counts[0][1])


def test_equal_layers_without_products_are_compiled_once(plans):
    def smooth(x, depth):
        for _ in range(depth):
            x = x + np.tanh(x - x.mean(0))
        return x

    x = rng.random((5, 7))
    result, programs = programs_of(fl.jit(smooth), x, 9)
    np.testing.assert_allclose(result, smooth(x, 9))
    assert len(set(programs)) <= 4


@pytest.mark.parametrize("seed", seeds(4))
def test_a_network_shares_one_kernel(seed, plans):
    equation, shapes = opt_einsum.testing.rand_equation(14, 3, n_out=2, d_max=4, seed=seed)
    arrays = [small_values(rng, shape, "i8") for shape in shapes]
    result, programs = programs_of(fl.einsum, equation, *arrays)
    assert_same(result, opt_einsum.contract(equation, *arrays))
    assert len(programs) > 8 and len(set(programs)) <= 3


@pytest.mark.parametrize("idle", [0, binding.MAX_IDLE_BYTES])
def test_the_kernels_of_a_plan_are_one_native_call(native, idle, monkeypatch):
    calls = []
    for kind in (frame.Chain, frame.NativeExecutable):
        monkeypatch.setattr(kind, "run", lambda *x, run=kind.run: calls.append(None) or run(*x))
    monkeypatch.setattr(binding, "MAX_IDLE_BYTES", idle)
    monkeypatch.setattr(evaluate, "_bound", {})

    def steps(x, a):
        for _ in "abc":  # unrolled
            x = np.exp(x[::-1] * a - x.sum(0)).T[:, ::-1]
        return x, x[1:].max()

    function, results = fl.jit(steps), []
    for a in (0.5, 0.25, 0.125):
        x, calls[:] = rng.random((4, 4)), []
        results.append((function(x, a), steps(x, a)))
        assert (len(calls) == 1) == bool(idle)
    for found, expected in results:  # no call has written over the results of an earlier one
        np.testing.assert_allclose(found[0], expected[0])
        np.testing.assert_allclose(found[1], expected[1])


def test_an_error_in_the_middle_of_a_plan(native):
    function = fl.jit(lambda x, n: (x - x.sum(0) ** n).sum(0) + x)
    x = np.arange(6).reshape(3, 2)
    for _ in range(2):
        assert_same(function(x, np.array([1, 2])), (x - x.sum(0) ** [1, 2]).sum(0) + x)
        with pytest.raises(ValueError, match="negative"):
            function(x, np.array([1, -2]))
