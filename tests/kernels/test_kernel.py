"""Defining and calling kernels: every construct, from every kind of source."""

import copy
import math
import pickle

import numpy as np
import pytest

import finchlite as fl
from tests.helpers import MATMUL, assert_round_trips, assert_same, run_python

matmul = fl.kernel(MATMUL)


def test_workspaces_scalars_and_several_results(backend):
    @fl.kernel
    def softmax(X):
        """Row by row."""
        Y = fl.declare(0)
        best = -np.inf
        for i in fl.loops():
            top = -math.inf
            for j in fl.loops():
                top = max(top, X[i, j])
            row = fl.declare(0.0)
            total = 0.0
            for j in fl.loops():
                row[j] = fl.exp(X[i, j] - top)
                total += row[j]
            for j in fl.loops():
                Y[i, j] = row[j] / total
            best = np.maximum(best, top)
        return Y, best, X.shape[1]

    X = np.random.default_rng(0).random((5, 37), np.float32)
    Y, best, size = softmax(X)
    np.testing.assert_allclose(Y, np.exp(X) / np.exp(X).sum(1, keepdims=True), rtol=1e-5)
    assert (Y.dtype, type(best), best, size) == (np.float32, np.float32, X.max(), 37)
    assert softmax.__doc__ == "Row by row."
    assert_round_trips(softmax.compile(X))


def test_a_shape_that_depends_on_the_data(backend):
    @fl.kernel
    def positive(x):
        n = 0
        for i in fl.loops():
            n += x[i] > 0
        y = fl.declare(0, shape=(n,), dtype=x.dtype)
        n = 0
        for i in fl.loops():
            if x[i] > 0:
                y[n] = x[i]
                n += 1
        return y

    x = np.float32([1, -2, 3, 0, 5])
    assert_same(positive(x), x[x > 0])
    assert_same(positive(-abs(x)), x[:0])


def test_python_conveniences(backend):
    @fl.kernel
    def convenient(A, scale=2, *, shift=0.5):
        m, n = A.shape
        a, b = 0, 1
        out = fl.declare(0, shape=A.shape)
        for i in range(m - 1, -1, -1):
            a, b = b, a + b
            for j in range(0, n, 2):
                if 0 < i <= 2 and not j:
                    out[i][j] = int(A[i, j] * scale) + shift
                elif j == A.shape[-1] - 1:
                    out[i, j] = min(a, len(A), 3) or 9
        return out

    A = np.arange(12.0).reshape(4, 3) / 4
    expected = [[0, 0, 3], [1.5, 0, 2], [3.5, 0, 1], [0, 0, 1]]
    assert convenient(A).tolist() == expected
    assert convenient(shift=0.5, scale=2, A=A).tolist() == expected
    for arguments, keywords in [
        ((), {}),
        ((A, 1, 2, 3), {}),
        ((A,), {"A": A}),
        ((A,), {"size": 1}),
    ]:
        with pytest.raises(TypeError, match="convenient"):
            convenient(*arguments, **keywords)


def test_rank_0(backend):
    @fl.kernel
    def add(out, a, x):
        for i in fl.loops():
            out += a * x[i]
        return out

    out = np.array(1.0)
    assert add(out, np.array(2), [1, 2]) is out
    assert out == 7
    assert add(1.0, 2, [1, 2]) == 7


@pytest.mark.parametrize(
    ("init", "dtype", "expected"),
    [
        ("0", "i2", "i2"),
        ("0", "f4", "f4"),
        ("0", "?", "i8"),
        ("0.0", "f4", "f4"),
        ("0.0", "i1", "f8"),
        ("False", "?", "?"),
        ("np.float64(0)", "f4", "f8"),
    ],
)
def test_declared_types(init, dtype, expected):
    kernel = fl.kernel(
        f"def f(x):\n y = fl.declare({init})\n for i in fl.loops(): y[i] += x[i]\n return y"
    )
    with fl.options(backend="assembly"):
        assert_same(kernel(np.ones(3, dtype)), np.ones(3, expected))


def test_a_type_does_not_depend_on_the_order_of_inference():
    @fl.kernel
    def f(a, b):
        s, t = 0.0, 0.0
        for i in fl.loops():
            t = s * a[i]
            s += b[i]
        return t

    with fl.options(backend="notation"):
        assert_same(f(np.int8([1, 2]), np.float32([3, 4])), np.float32(6))


def test_updates_to_arguments_cast_as_same_kind(backend):
    add = fl.kernel("def add(y, x):\n for i in fl.loops(): y[i] += x[i]")
    y = np.int8([100])
    add(y, [100])
    assert y == -56
    with pytest.raises(fl.DTypeError, match=r"(?s)cannot store float64 in y.*y\[i\] \+= x\[i\]"):
        add(y, [0.5])


def test_user_operators(backend):
    @fl.operator(identity=0, associative=True, commutative=True, idempotent=True)
    def larger(a, b):
        if abs(a) > abs(b):
            return a
        return b

    @fl.operator
    def cube_sum(n):
        s = 0
        for k in range(n + 1):
            s += k**3
        return s

    @fl.kernel
    def extreme(x):
        s = 0
        for i in fl.loops():
            s = larger(s, x[i] - cube_sum(i % 4))
        return s

    x = np.arange(100)
    x[71] = -300
    assert extreme(x) == extreme.vectorize("i").parallelize("i")(x) == -336
    assert fl.notation.parse(str(extreme.notation)) == extreme.notation
    assert fl.kernel(str(extreme.notation))(x) == -336
    assert larger(-3, 2) == -3


def test_a_program_built_from_nodes(backend):
    n = fl.notation
    x, y, i = map(n.Variable, "xyi")
    update = n.Update(n.Access(y, [i]), fl.add, n.Call(fl.square, [n.Access(x, [i])]))
    program = n.Function(
        "f", [x], [n.Declare(y, n.Literal(1)), n.Loop(i, None, [update]), n.Return(y)]
    )
    assert_same(fl.kernel(program)([1, 2]), [2, 5])
    assert_same(n.interpret(program, [1, 2]), [2, 5])
    with pytest.raises(fl.NotationError, match="not a valid name"):
        fl.kernel(program.replace(name="f(): pass\nimport os\ndef g"))


def test_in_ipython():
    script = f"""
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
shell = InteractiveShell.instance(config=Config(HistoryManager={{"enabled": False}}))
shell.run_cell("import finchlite as fl\\n@fl.kernel" + {MATMUL!r}, store_history=True).raise_error()
shell.run_cell("print(matmul([[2]], [[3]]))").raise_error()
"""
    assert run_python(script) == "[[6]]"


def test_compiling_for_ftypes():
    A = np.arange(6.0).reshape(2, 3)
    compiled = matmul.compile(fl.BufferizedNDArrayFType(np.float64, 2), fl.ftype(A))
    assert compiled is matmul.compile(A, A)
    assert_same(compiled(A, A.T), A @ A.T)
    assert "def matmul(" in compiled.source
    assert "define" in compiled.llvm
    assert "finchlite_entry" in compiled.machine_code
    with pytest.raises(fl.DTypeError, match=r"argument B.*float64\[:, :\], not int64"):
        compiled(A, [[1], [2], [3]])
    with pytest.raises(fl.ShapeError):
        compiled(A, A[0])


def test_other_kinds_of_argument(backend):
    class OnlyDLPack:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    A = np.arange(4.0).reshape(2, 2)
    for value in (OnlyDLPack(A), fl.BufferizedNDArray.from_numpy(A), A.tolist(), memoryview(A)):
        assert_same(matmul(value, A), A @ A)
    assert_same(matmul(np.broadcast_to(A[0], (30, 2)), A), np.broadcast_to(A[0], (30, 2)) @ A)
    for value in (A.astype("m8[s]"), A.astype(object), "text", None, np.ma.array(A), [[1], []]):
        with pytest.raises(fl.FinchError, match="argument A of matmul"):
            matmul(value, A)


def test_a_replay_sees_new_scalars_and_shapes():
    ramp = fl.kernel(
        "def f(n, a):\n y = fl.declare(0)\n for i in range(n): y[i] = a * i\n return y"
    )
    for n, a in [(3, 2), (3, 5), (4, 5), (0, 1), (3, 2.5), (3, 1j), (np.int8(3), np.float32(2))]:
        assert ramp(n, a).tolist() == [a * i for i in range(n)]
    with pytest.raises(fl.DTypeError, match="does not fit"):
        ramp(3, 2**70)


def test_options():
    for bad in ({"backend": "fortran"}, {"threads": 0}, {"threads": 1.5}):
        with pytest.raises(fl.FinchError), fl.options(**bad):
            pass

    class Counting:
        compiled = 0

        def compile(self, function):
            self.compiled += 1
            return lambda *fields: fl.assembly.interpret(function, *fields)

    with fl.options(backend=(backend := Counting())), fl.options(threads=1):
        assert [matmul([[n]], [[n]]).item() for n in (2, 3)] == [4, 9]
    assert backend.compiled == 1


def test_copies_and_pickles():
    operator = "@fl.operator(identity=0)\ndef plus(a, b): return a + b if a and b else a or b\n"
    kernel = fl.kernel(
        operator + "def f(x):\n s = 1\n for i in fl.loops(): s = plus(s, x[i])\n return s"
    ).unroll(i=2)
    assert kernel([1, 2, 3]) == 7
    for clone in (copy.deepcopy(kernel), pickle.loads(pickle.dumps(kernel))):
        assert clone.notation == kernel.notation
        assert clone([1, 2, 3]) == 7


def test_nodes_take_numpys_spellings():
    n = fl.notation
    y, i = map(n.Variable, "yi")
    update = n.Update(n.Access(y, [i]), "overwrite", n.Call(np.square, [n.Cast(i, np.int8)]))
    body = [
        n.Declare(y, n.Literal(0), dtype=np.float32),
        n.Loop(i, n.Range(0, 3), [update]),
        n.Return(y),
    ]
    assert_same(n.interpret(n.Function("f", [], body)), np.float32([0, 1, 4]))
    for mistake in (
        lambda: n.Update(y, None, i),
        lambda: n.parse(3),
        lambda: n.interpret(matmul),
        lambda: fl.assembly.interpret("x"),
    ):
        with pytest.raises(fl.NotationError):
            mistake()
