"""Each call of a kernel reads the names that it takes from its enclosing scope."""

import math
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import finchlite as fl
from tests.capture.twins import with_source
from tests.helpers import assert_same

X = np.arange(1.0, 5.0)
rate = 1


@pytest.fixture(autouse=True)
def interpreted():
    with fl.options(backend="assembly"):
        yield


def test_numbers_arrays_and_types(backend):
    scale, weights, dtype = 2, np.ones(3), np.float32

    @fl.kernel
    def weighted(x):
        s = 0
        for i in fl.loops():
            s += fl.astype(scale * weights[i] * x[i], dtype)
        return s

    assert_same(weighted([1, 1, 1]), np.float32(6))
    scale, weights[0] = 100, 5
    assert_same(weighted([1, 1, 1]), np.float32(700))
    assert fl.kernel(str(weighted.notation))([1, 1, 1], weights=weights) == 700
    scale, weights, dtype = 0.5, np.arange(3), np.float64
    assert_same(weighted([1, 1, 1]), np.float64(1.5))


def test_globals_attributes_and_items(monkeypatch):
    settings, table = SimpleNamespace(beta=0.5, w=X, act=np.abs), {"shift": 1, "size": (4,)}

    @fl.kernel
    def mixed(x):
        y = fl.declare(table["shift"], shape=table["size"], dtype=np.float64)
        for i in range(settings.w.shape[0]):
            y[i] += settings.act((1 - settings.beta) * x[i] * rate - settings.w[i])
        return y

    for kernel in (mixed, mixed.unroll(i=2)):
        for step in range(4):
            expected = np.full(table["size"], float(table["shift"]))
            n = len(settings.w)
            expected[:n] += settings.act((1 - settings.beta) * X[:n] * rate - settings.w)
            assert_same(kernel(X), expected)
            monkeypatch.setitem(globals(), "rate", rate + 4)
            settings.beta, settings.w = settings.beta / 2, X[step % 2 :]
            settings.act = (np.square, np.negative)[step % 2]
            table.update(shift=step, size=(5 + step,))


def test_a_number_that_changes_is_not_compiled_again():
    factor, bound, count = 0.5, 1.0, 2

    @fl.kernel
    def clipped(x):
        s = 0.0
        for i in range(count):
            s += min(x[i] * math.sqrt(4.0) * factor, bound)
        return s

    def programs():
        assert clipped(X) == np.minimum(X[:count] * 2 * factor, bound).sum()
        return clipped.compile(X).assembly

    first, factor = programs(), 3.0
    assert programs() is first
    bound, count = 9.0, 3
    second, bound, count = programs(), 20.0, 4
    assert programs() is second


def test_a_constant_that_the_compiler_used():
    offset, power = 1, 2

    @fl.kernel
    def shifted(x):
        return x[offset] ** power + 2**power

    compiled, notation = shifted.compile(X), shifted.notation
    assert shifted(X) == compiled(X) == 8
    offset, power = -1, 3
    assert shifted(X) == pickle.loads(pickle.dumps(shifted))(X) == 72
    for outdated in (compiled, lambda x: fl.notation.interpret(notation, x)):
        with pytest.raises(fl.UnsupportedError, match="has changed"):
            outdated(X)
    offset = "text"
    with pytest.raises(fl.NotationError, match="is a str, not a number"):
        shifted(X)


def test_through_an_operator_and_a_jit_function():
    cap = 2.0

    @fl.operator(identity=0, associative=True, commutative=True)
    def capped(a, b):
        return min(a + b, cap)

    @fl.kernel
    def total(x):
        s = 0.0
        for i in fl.loops():
            s = capped(s, x[i])
        return s

    ways = [total, fl.jit(lambda x: total(x) + 0), lambda x: fl.einsum("i->", x, reduce=capped)]
    ways.append(fl.jit(ways[-1]))
    for cap in (2.0, 7.0, 2.0):
        assert [way(X) for way in ways] == [cap] * 4


def test_two_names_that_stop_being_one_array():
    a = b = np.ones(2)

    @fl.kernel
    def add():
        for i in fl.loops():
            a[i] += b[i]

    add()
    b = np.full(2, 5.0)
    add()
    assert a.tolist() == [7, 7]


def test_a_jit_function_runs_kernels_in_order():
    total = np.zeros(4)

    @fl.kernel
    def add(x):
        for i in fl.loops():
            total[i] += x[i]

    @fl.kernel
    def first():
        return total[0]

    def update_and_read(x):
        total[:] = x
        return first()

    for function in map(fl.jit, (add, lambda x: add(x), update_and_read)):
        total[:] = 0
        function(X)
        last = function(X + 1)
        assert_same(total, 2 * X + 1 if last is None else X + 1)
    assert last == X[0] + 1


def test_printed_source_takes_its_arrays_from_where_it_is_pasted():
    w = np.arange(3.0)

    @fl.kernel
    def second(x):
        return x[1] * w[2]

    exec(with_source(text := str(second.notation)), scope := {"w": w, "__name__": "pasted"})
    assert fl.kernel(scope["second"])(w) == fl.kernel(text)(w, w=w) == 2
