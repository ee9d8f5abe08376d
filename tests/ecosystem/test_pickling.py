"""What goes through a pickle is the same on the other side, and is not compiled again there."""

import copy
import pickle

import cloudpickle
import ml_dtypes
import numpy as np
import pytest
from dask.base import tokenize

import finchlite as fl
from finchlite import errors
from finchlite.capture import sources
from finchlite.codegen.interpreted import InterpreterBackend
from finchlite.driver import program
from tests.helpers import MATMUL, assert_same, run_python

X = np.array([[0, 1, 0], [2, 0, 3], [0, 4, 0]], np.float32)
FORMATS = ["dense", "csr", "csc", "coo", fl.Format("hash", "runs"), fl.Format("bytemap", "blocks")]


@pytest.fixture(autouse=True)
def interpreted():
    with fl.options(backend="assembly"):
        yield


@pytest.fixture
def compiled(monkeypatch):
    """The functions that the backend "assembly" is given."""
    functions = []

    class Counting(InterpreterBackend):
        def compile(self, function):
            functions.append(function)
            return super().compile(function)

    monkeypatch.setitem(program._BACKENDS, "assembly", Counting())
    return functions


def clone(x):
    return pickle.loads(pickle.dumps(x))


def misplaced(x):
    """By way of buffers that are read-only and unaligned."""
    buffers = []
    data = pickle.dumps(x, 5, buffer_callback=buffers.append)
    return pickle.loads(data, buffers=[memoryview(b"." + bytes(b.raw()))[1:] for b in buffers])


def clones(x):
    protocols = range(pickle.HIGHEST_PROTOCOL + 1)
    own = [pickle.loads(pickle.dumps(x, protocol)) for protocol in protocols]
    return [*own, pickle.loads(cloudpickle.dumps(x)), copy.deepcopy(x), misplaced(x)]


def token(x):
    return tokenize(x, ensure_deterministic=True)


@fl.jit
def doubled(x):
    return 2 * x


@fl.operator(identity=0, associative=True, commutative=True)
def larger(a, b):
    return a if abs(a) > abs(b) else b


def weighted(weights):
    @fl.kernel
    def largest(x):
        s = 0.0
        for i in fl.loops():
            s = larger(s, weights[i] * x[i])
        return s

    return largest


@pytest.mark.parametrize(
    ("format", "dtype", "fill"),
    [
        *((format, np.float32, 0) for format in FORMATS),
        ("csr", np.float64, np.nan),
        ("csr", fl.bfloat16, 1),
        ("dense", ml_dtypes.float8_e5m2, 0),
        ("coo", ml_dtypes.int4, 0),
        (fl.Format("dense", "list", pattern=True), bool, 0),
    ],
    ids=str,
)
def test_arrays(format, dtype, fill):
    a = fl.asarray(X.astype(dtype), format=format, fill_value=fill)
    for b in clones(a):
        assert (b.ftype, b.format, token(b)) == (a.ftype, a.format, token(a))
        assert all(np.asarray(x).flags.aligned for x in b.ftype.flatten(b.storage))
        assert_same(b.to_numpy(), X.astype(dtype))
    for part in (a.ftype, a.format):
        assert {token(x) for x in clones(part)} == {token(part)}


def test_different_arrays_have_different_tokens():
    sparse = fl.asarray(X, format="csr")
    arrays = [fl.asarray(x) for x in (X, X.T, X.view(np.int32), X.ravel())]
    arrays += [sparse, sparse.T, fl.asarray(sparse, fill_value=1), fl.lazy(X) + 1]
    assert len(set(map(token, arrays))) == len(arrays)


def test_an_unpickled_array_is_apart_from_its_source():
    a = fl.asarray(X.copy())
    for b in (copy.copy(a), *clones(a)):
        b += 1
        assert_same(b.to_numpy(), X + 1)
        assert_same(b.storage.to_numpy(), X + 1)
    assert_same(a.to_numpy(), X)


def test_a_read_only_buffer_is_never_written():
    buffers = []
    data = pickle.dumps(fl.asarray(X), 5, buffer_callback=buffers.append)
    a = pickle.loads(data, buffers=[memory := bytes(buffers[0].raw())])
    with pytest.raises(fl.FormatError, match="read-only"):
        a += 1
    assert memory == X.tobytes()


def test_functions_and_errors():
    for function in (x for name in fl.__all__ if callable(x := getattr(fl, name))):
        assert clone(function) is function
    position = errors.Position("file.py", 3, "line")
    for kind in (x for x in vars(errors).values() if type(x) is type):
        if issubclass(kind, fl.FinchError):
            for error in clones(original := kind("message", position)):
                assert (type(error), str(error)) == (kind, str(original))


def test_operators():
    for op in clones(clone(larger)):
        assert (op, token(op), op(-3, 2)) == (larger, token(larger), -3)
        assert fl.einsum("i->", np.array([1, -5, 2]), reduce=op) == -5


def test_copies_of_a_kernel_compile_once_and_keep_their_own_captures(compiled):
    first, second = (weighted(np.array(w)).unroll(i=2) for w in ([1.0, 2, 3], [-9.0, 0, 1]))
    x = np.ones(3)
    assert token(first) != token(second)
    assert token(first) != token(weighted(np.array([1.0, 2, 3])))
    for kernel, expected in ((first, 3), (second, -9)):
        for k in clones(kernel):
            assert (k.notation, token(k)) == (kernel.notation, token(kernel))
            assert k(x) == k.compile(x)(x) == expected
    assert len(compiled) == 1


def test_compiled_kernels(compiled):
    kernel = fl.kernel("def f(x): return x[0] + 7").compile(X[1])
    edited = kernel.with_assembly(str(kernel.assembly).replace("7", "9"))
    assert token(kernel) != token(edited)
    compiled.clear()
    with fl.options(backend="notation"):
        for original, expected in ((kernel, 9), (edited, 11)):
            for k in clones(original):
                assert (k.assembly, token(k)) == (original.assembly, token(original))
                assert k(X[1]) == expected
    assert len(compiled) == 2


def test_a_long_kernel():
    kernel = fl.kernel(f"def f(x): return {' + '.join(['x[0]'] * 300)}")
    assert clone(kernel).notation == kernel.notation


def test_a_called_kernel_has_the_same_pickle():
    kernel = fl.kernel(MATMUL).as_written()
    before = len(pickle.dumps(kernel)), token(kernel)
    kernel(X, X)
    assert (len(pickle.dumps(kernel)), token(kernel)) == before


def test_copies_of_a_jit_function_trace_once(traces):
    assert all(f is doubled for f in clones(doubled))
    weights = X.copy()
    f = fl.jit(lambda x: doubled(x) * weights)
    before = token(f)
    for _ in range(3):
        assert_same(clone(f)(X), 2 * X * X)
    assert len(traces) == 1
    f(X)
    assert token(f) == token(clone(f)) == before
    weights += 1
    assert token(f) != before
    assert_same(clone(f)(X), 2 * X * (X + 1))


def test_copies_of_a_jit_function_have_their_own_state():
    total = np.zeros_like(X)

    @fl.jit
    def accumulate(x):
        total[...] += x
        return total + 0

    first, second = clone(accumulate), clone(accumulate)
    assert_same(first(X), X)
    assert_same(first(X), 2 * X)
    assert_same(second(X), X)
    assert_same(clone(accumulate)(X), X)
    assert_same(clone(first)(X), 3 * X)


def test_a_jit_function_that_calls_itself():
    @fl.jit
    def power(x, n):
        return x if len(n) == 1 else x * power(x, n[1:])

    for f in clones(power):
        assert f.__name__ == "power"
        assert_same(f(X, "..."), X**3)


def test_layers_share_their_traces():
    layer = fl.nn.Linear(2, use_bias=True)
    params, before = layer.init(X), token(layer)
    for other in clones(layer):
        assert_same(other(params, X), layer(params, X))
        assert token(other) == before
    assert clone(layer)._compiled._traces is clone(layer)._compiled._traces != []


def test_loops_are_compiled_in_a_process_that_lacks_their_source(tmp_path):
    (script := tmp_path / "notebook.py").write_text(f"""
import cloudpickle, finchlite as fl
UNRELATED = "not for other processes"

def halved(x):
    while x.max() > 1:
        x = x / 2
    return x

class Model:
    def shrink(self, x):
        while x.max() > 1:
            x = x / 2
        return x

    @fl.jit
    def __call__(self, x):
        return self.shrink(x)

class Plain:
    def run(self, x):
        return halved(x)

def made(divisor):
    @fl.jit
    def function(x):
        while x.max() > 1:
            x = x / divisor
        return x[1]
    return function

things = [fl.jit(halved), Model(), fl.jit(Plain().run), fl.jit(
    lambda x: x / 8 if x.max() > 1
    else x), made(2)]
for number, thing in enumerate(things):
    with open({str(tmp_path)!r} + f"/{{number}}.pickle", "wb") as file:
        cloudpickle.dump(thing, file)
""")
    run_python(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')")
    script.unlink()
    for number in range(5):
        sources._received.clear()  # none may rely on what another has brought
        data = (tmp_path / f"{number}.pickle").read_bytes()
        assert b"not for other" not in data
        function = pickle.loads(data)
        assert function(np.array([6.0, 6])).max() == 0.75
    again = pickle.dumps(function)
    sources._received.clear()
    with pytest.raises(IndexError, match=r"(?s)notebook\.py.*line 29.*return x\[1\]"):
        pickle.loads(again)(np.ones(1))


def test_definitions_in_main_reach_a_process_that_lacks_them(tmp_path):
    (script := tmp_path / "notebook.py").write_text(f"""
import pickle, numpy as np, finchlite as fl
from dask.base import tokenize
W = np.arange(3.0)

@fl.operator(identity=0, associative=True, commutative=True)
def plus(a, b):
    return a + b

@fl.kernel
def total(x):
    s = 0.0
    for i in fl.loops():
        s = plus(s, W[i] * x[i])
    return s

def helper(x):
    return x * W

@fl.jit
def inner(x):
    return fl.einsum("i->", helper(x), reduce=plus)

class Model:
    @fl.jit
    def __call__(self, x):
        return inner(x) + 1

things = plus, total, fl.asarray(W), inner, fl.jit(lambda x: -inner(x)), fl.jit(Model())
with open({str(tmp_path / "things")!r}, "wb") as file:
    pickle.dump((things, tokenize(things[:3])), file)
""")
    run_python(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')")
    script.unlink()
    things, expected = pickle.loads((tmp_path / "things").read_bytes())
    assert token(things[:3]) == expected
    plus, total, _, *functions = things
    assert plus(1, 2) == 3
    assert [f(np.ones(3)) for f in (total, *functions)] == [3, 3, -3, 4]
