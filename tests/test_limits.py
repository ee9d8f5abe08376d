"""Input past a stated limit is refused before it is compiled, and input near one works."""

import numpy as np
import pytest

import finchlite as fl
from finchlite.notation import Function, Return, Variable
from finchlite.symbolic import limits
from tests.helpers import ROOT, assert_same

X = np.arange(1.0, 4)


@pytest.fixture(autouse=True)
def interpreted():
    with fl.options(backend="assembly"):
        yield


def nest(depth):
    loops = "".join(" " * (n + 1) + f"for i{n} in range(1):\n" for n in range(depth))
    return f"def f(x):\n s = 0\n{loops}{' ' * depth} s += x[2]\n return s"


def chain(length):
    y = x = fl.lazy(X)
    for _ in range(length):
        y = y + x
    return y


def doubled(times):
    value = x = Variable("x")
    for _ in range(times):
        value = value + value
    return Function("f", (x,), (Return(value),))


def operators(depth):
    """Each calls the one before it twice."""
    texts = (f"@fl.operator\ndef g{n + 1}(a): return g{n}(g{n}(a))\n" for n in range(depth))
    return f"@fl.operator\ndef g0(a): return a + 1\n{''.join(texts)}def f(x): return g{depth}(x)"


PAST = {
    "RANK": [
        lambda: fl.zeros((1,) * 65),
        lambda: fl.expand_dims(np.ones((1,) * 64), 0),
        lambda: fl.asarray(X)[(None,) * 64],
        lambda: fl.einsum(*(x for label in range(65) for x in (X[:1], [label]))),
    ],
    "SPARSE_RANK": [lambda: fl.from_coords(np.zeros((17, 1), int), [1.0], (2,) * 17)],
    "OPERANDS": [lambda: fl.einsum(",".join("i" * 1025), *[X] * 1025)],
    "TERMS": [lambda: fl.compute(chain(100_000))],
    "LOOP_DEPTH": [lambda: fl.kernel(nest(21)), lambda: fl.kernel(nest(90))],
    "PARAMETERS": [lambda: fl.kernel(f"def f({', '.join(f'x{n}' for n in range(257))}): pass")],
    "STATEMENTS": [lambda: fl.kernel("def f(x):\n" + " x[0] = 1\n" * 4097)],
    "NODES": [lambda: fl.kernel(doubled(60)), lambda: fl.kernel(operators(30))],
    "NOTATION_TEXT": [lambda: fl.kernel("def f(x):\n" + " x[0] = 1\n" * 10**6)],
    "ASSEMBLY_TEXT": [lambda: fl.assembly.parse("def f():\n" + " x = 1\n" * 10**6)],
}


@pytest.mark.parametrize("name", [n for n, x in vars(limits).items() if type(x) is limits.Limit])
def test_each_limit_is_stated_and_kept(name):
    limit = getattr(limits, name)
    assert f"{limit.most:,} {limit.unit}" in (ROOT / "docs/reliability.md").read_text()
    for call in PAST[name]:
        with pytest.raises(fl.UnsupportedError, match=f"at most {limit.most:,} {limit.unit}"):
            call()


def test_the_deepest_nest():
    assert fl.kernel(nest(20))(X) == 3


def test_a_transpose_of_high_rank():
    x = np.random.default_rng(0).integers(9, size=(2,) * 22)
    with fl.options(backend="numba"):
        assert_same(fl.add(x, x.T), x + x.T)


@pytest.mark.parametrize(("count", "search"), [(200, True), (14, "optimal")])
def test_a_long_chain_of_matrices(count, search):
    step = np.array([[1, 1], [0, 1]])
    operands = [x for label in range(count) for x in (step, [label, label + 1])]
    assert fl.einsum(*operands, [0, count], optimize=search).tolist() == [[1, count], [0, 1]]
