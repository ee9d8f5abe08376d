"""The extensions of the array API standard, against array-api-strict and NumPy."""

import inspect
import pickle

import array_api_strict as strict
import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from finchlite.capture.trace import Trace

#: A stack of two matrices. Their products are exact, since rounding can flip an eigenvector.
X = np.array([[4, -1, 2, 3, 1, 5, 0, -2, -3, 1, 6, 1], [-5, 2, 1, 1, 3, 4, 0, 2, 1, -2, 7, -3]])
X = X.reshape(2, 3, 4) / 4

#: `x` is X, `q` its square part, `h` a Hermitian positive definite stack, and `v` a vector.
COMPILED = [
    "linalg.cross(q, v)",
    "linalg.cross(x, x[:1, :, 1:2], axis=-2)",
    "linalg.diagonal(x, offset=2)",
    "linalg.matmul(q, x)",
    "linalg.matrix_transpose(x)",
    "linalg.matrix_power(q, 0)",
    "linalg.matrix_power(q, 3)",
    "linalg.outer(v, x[1, 1, :])",
    "linalg.tensordot(q, x[0, ...], axes=1)",
    "linalg.trace(x, offset=-1)",
    "linalg.trace(x[0, ...], dtype=xp.complex128)",
    "linalg.vecdot(q, v)",
    "linalg.vector_norm(x)",
    "linalg.vector_norm(x, axis=(2, 0), keepdims=True, ord=3)",
    *(f"linalg.vector_norm(x, axis=1, ord={p})" for p in (0, 1, -1, 0.5, "xp.inf", "-xp.inf")),
    "linalg.matrix_norm(x)",
    "linalg.matrix_norm(x, ord=1, keepdims=True)",
    *(f"linalg.matrix_norm(x, ord={p})" for p in (-1, "xp.inf", "-xp.inf")),
]
SHIFTS = ["fft.fftshift(x)", "fft.fftshift(x, axes=1)", "fft.ifftshift(x, axes=(1, -1))"]
BY_NUMPY = [
    "linalg.cholesky(h)",
    "linalg.cholesky(h, upper=True)",
    "linalg.det(q)",
    "linalg.det(q[0, ...])",
    "linalg.eig(h)",
    "linalg.eig(q)",
    "linalg.eigvals(h)",
    "linalg.eigh(h)",
    "linalg.eigvalsh(h)",
    "linalg.inv(q)",
    "linalg.matrix_norm(x, ord=2)",
    "linalg.matrix_norm(x[0, ...], ord=-2)",
    "linalg.matrix_norm(x, ord='nuc', keepdims=True)",
    "linalg.matrix_power(q, -2)",
    "linalg.matrix_rank(x[0, ...])",
    "linalg.matrix_rank(x, rtol=0.5)",
    "linalg.matrix_rank(x, rtol=xp.asarray([0.9, 0.1]))",
    "linalg.pinv(x)",
    "linalg.pinv(x, rtol=0.5)",
    "linalg.pinv(x, rtol=xp.asarray([0.9, 0.1]))",
    "linalg.qr(x)",
    "linalg.qr(x.mT)",
    "linalg.qr(x.mT, mode='complete')",
    "linalg.slogdet(q)",
    "linalg.slogdet(q[1, ...])",
    "linalg.solve(q, v)",
    "linalg.solve(q[0, ...], x)",
    "linalg.svd(x)",
    "linalg.svd(x, full_matrices=False)",
    "linalg.svdvals(x.mT)",
    "fft.fft(z)",
    "fft.fft(z, n=x.shape[2] + 1, axis=0, norm='ortho')",
    "fft.ifft(z, n=2, norm='forward')",
    "fft.fftn(z)",
    "fft.fftn(z, s=(x.shape[2], -1), axes=(1, 0))",
    "fft.ifftn(z, axes=[0, 2], norm='ortho')",
    "fft.rfft(r)",
    "fft.rfft(r, n=7, axis=1)",
    "fft.irfft(z)",
    "fft.irfft(z, n=5, axis=0)",
    "fft.rfftn(r)",
    "fft.rfftn(r, s=(3, 5), axes=(2, 0))",
    "fft.irfftn(z)",
    "fft.irfftn(z, s=(3, 5), axes=(2, 0))",
    "fft.hfft(z, axis=1)",
    "fft.ihfft(r, n=6)",
]
FREQUENCIES = ["fft.fftfreq(x.shape[1], d=0.5)", "fft.rfftfreq(6, dtype=xp.float32)"]
OPERANDS = {
    "q": "x[..., :3]",
    "h": "x @ xp.conj(x.mT)",
    "v": "x[0, :, 3]",
    "r": "xp.real(x)",
    "z": "x * 1j",
}


@pytest.fixture(autouse=True)
def interpreted():
    with fl.options(backend="assembly"):
        yield


def function_of(text, xp):
    code = compile(text, "<case>", "eval")
    names = [name for name in OPERANDS if name in code.co_names]
    call = f"(lambda {', '.join(names)}: xp.{text})({', '.join(OPERANDS[x] for x in names)})"
    return eval(f"lambda x: {call}", {"xp": xp})


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


def values(x):
    return x.to_numpy() if isinstance(x, fl.Array) else np.asarray(x)


def check(text, results, x):
    with np.errstate(divide="ignore"):  # a negative power of zero
        expected = function_of(text, strict)(strict.asarray(x))
    assert getattr(results, "_fields", None) == getattr(expected, "_fields", None)
    for actual, wanted in zip(as_list(results), as_list(expected), strict=True):
        wanted = np.from_dlpack(wanted)
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        tolerance = 1e-4 if x.real.dtype == np.float32 else 1e-11
        np.testing.assert_allclose(values(actual), wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", ["linalg", "fft"])
def test_every_name_and_parameter(name):
    own, standard = getattr(fl, name), getattr(strict, name)
    assert set(own.__all__) == {*standard.__all__, *["eig", "eigvals"] * (name == "linalg")}
    for function in own.__all__:
        found, wanted = (
            inspect.signature(getattr(x, function)).parameters.values() for x in (own, standard)
        )
        for a, b in zip(found, wanted, strict=True):
            assert (a.name, a.default) == (b.name, b.default), function
            assert a.kind in (b.kind, a.POSITIONAL_OR_KEYWORD), function


@pytest.mark.parametrize("text", COMPILED + SHIFTS + BY_NUMPY + FREQUENCIES)
def test_eager_lazy_and_traced(text):
    function, complex_x = function_of(text, fl), (X + 1j * X[::-1]).astype(np.complex64)
    for x, wrap in ((X, fl.asarray), (complex_x, fl.lazy), (X.astype(np.float32), fl.asarray)):
        results = function(wrap(x))
        assert {type(y) for y in as_list(results)} == {fl.Array}
        check(text, results, x)
    if text not in FREQUENCIES and "asarray" not in text:
        assert not any(isinstance(y, fl.Array) for y in as_list(function(X)))
    traced = fl.jit(function)
    for x in (X[::-1].copy(), X):
        check(text, traced(x), x)


@pytest.mark.parametrize("text", COMPILED + SHIFTS + BY_NUMPY + FREQUENCIES)
def test_in_a_compiled_loop(text, traces):
    function = function_of(text, fl)

    def loop(x, steps):
        total = 0.0
        for step in range(steps):
            x *= 1.5
            for result in as_list(function(x)):
                total += fl.sum(fl.abs(result)).item() * step
        return total

    traced = fl.jit(loop)
    assert traced(X.copy(), 2) == pytest.approx(loop(X.copy(), 2))
    count = len(traces)
    assert traced(X.copy(), 3) == pytest.approx(loop(X.copy(), 3))
    assert len(traces) == count  # so it was not unrolled


@pytest.mark.parametrize("text", COMPILED + SHIFTS)
def test_sparse(text):
    function, x = function_of(text, fl), fl.asarray(X, format="coo")
    check(text, function(x), X)
    check(text, fl.jit(function)(x), X)


@pytest.mark.parametrize("text", BY_NUMPY)
def test_what_would_be_dense_is_refused(text):
    function, x = function_of(text, fl), fl.asarray(X, format="coo")
    for call in (function, lambda x: fl.compute(tuple(as_list(function(fl.lazy(x)))))):
        with pytest.raises(fl.UnsupportedError, match="to_numpy"):
            call(x)


def test_jit_refuses_a_sparse_matrix_but_takes_its_dense_products():
    A, b = sp.csr_array(X[0, :, :3]), X[1]

    def repeated(A, b, steps):
        for _ in range(steps):
            b = fl.linalg.solve(A, b)
        return b

    for matrix in (A, fl.asarray(A)):
        for call in (fl.jit(fl.linalg.solve), lambda A, b: fl.jit(repeated)(A, b, 2)):
            with pytest.raises(fl.UnsupportedError, match="to_numpy"):
                call(matrix, b)
    for call in (fl.jit(lambda A, b: fl.fft.fft(A @ b)), lambda A, b: fl.fft.fft(fl.lazy(A) @ b)):
        np.testing.assert_allclose(values(call(A, b)), np.fft.fft(A @ b))


@pytest.mark.parametrize("xp", [fl, np], ids=["finchlite", "numpy"])
def test_sparse_work_goes_by_entries(xp):
    n, linalg = 2**40, xp.linalg
    A = fl.from_coords([[0, 5, 5], [0, 5, n - 1]], [2.0, -3.0, 6.0], (n, n))
    assert float(linalg.trace(A)) == -1 and linalg.diagonal(A).nnz == 2
    assert [float(linalg.matrix_norm(A, ord=p)) for p in ("fro", 1, -1, np.inf)] == [7, 6, 0, 9]
    norms = [float(linalg.vector_norm(A, ord=p)) for p in (0, 1, 2, np.inf, -np.inf, -1)]
    assert norms == [3, 11, 7, 6, 0, 0]
    assert linalg.vector_norm(A, axis=1).nnz == 2 and float(np.linalg.norm(A, 1)) == 6
    assert linalg.outer(A[5], A[0]).nnz == 2
    assert linalg.outer(np.ones(3), A[5]).nnz == 6
    assert linalg.outer(A[5, :99], np.ones(3)).nnz == 3
    assert linalg.cross(A[:, 3:6], np.arange(1.0, 4)).to_coords()[1].tolist() == [6, -3]
    assert fl.fft.fftshift(A)[n // 2, n // 2] == 2


def test_jit_calls_numpy_itself(monkeypatch):
    called, routine = [], Trace.routine
    monkeypatch.setattr(Trace, "routine", lambda *x: called.append(x[1]) or routine(*x))
    names = ["cholesky", "det", "eigh", "eigvalsh", "inv", "pinv", "qr", "slogdet", "svd"]
    pairs = [(getattr(fl.linalg, x), getattr(np.linalg, x)) for x in (*names, "svdvals")]
    pairs += [(getattr(fl.fft, x), getattr(np.fft, x)) for x in fl.fft.__all__ if "freq" not in x]
    fl.jit(lambda x: [own(x) for own, _ in pairs] + [fl.linalg.solve(x, x)])(np.eye(2))
    assert called == [theirs for _, theirs in pairs] + [np.linalg.solve]


def test_jit_serves_other_sizes_and_values(traces):
    @fl.jit
    def function(a, b):
        x = fl.linalg.solve(a, b)
        x[0] += 1
        b[:] = fl.fft.irfft(fl.fft.rfft(x), n=b.shape[0])
        for k in range(1, len(a)):  # sizes that change from one iteration to the next
            corner = a[:k, :k]
            b[k] += fl.linalg.det(corner) + fl.linalg.svd(a[:k]).S[0]
            b[k] += fl.fft.fft(b, n=k)[0].real + fl.linalg.eigvals(corner).imag.max()
        return x

    for n in (3, 5):
        a, b = np.random.default_rng(n).normal(size=(n, n)), np.ones(n)
        expected = b.copy()
        np.testing.assert_allclose(function(a, b), function.__wrapped__(a, expected))
        np.testing.assert_allclose(b, expected)
        if n == 3:
            count = len(traces)
    assert len(traces) == count


def test_a_lazy_operand_is_read_when_it_is_computed():
    x = np.eye(2)
    inverse, (_, singular, _) = fl.linalg.inv(fl.lazy(x) * 2), fl.linalg.svd(fl.lazy(x))
    x *= 4
    assert (inverse.tolist(), singular.tolist()) == ([[0.125, 0], [0, 0.125]], [4, 4])


def test_options_may_be_arrays():
    x, two = fl.lazy(X), fl.asarray(2)
    np.testing.assert_allclose(values(fl.fft.fft(x, n=two)), np.fft.fft(X, 2))
    np.testing.assert_allclose(values(fl.fft.fftn(x, s=np.array([2]))), np.fft.fft(X, 2))
    assert float(fl.linalg.vector_norm(x, ord=two)) == pytest.approx(np.linalg.norm(X))


def test_on_each_backend(backend):
    def function(a):
        U, S, Vh = fl.linalg.svd(a + 1, full_matrices=False)
        return (U * S) @ Vh - 1

    for result in (function(fl.lazy(X[0])), fl.jit(function)(X[0])):
        np.testing.assert_allclose(values(result), X[0], atol=1e-12)


@pytest.mark.parametrize(
    ("dtype", "real"),
    [("bool", "f8"), ("int8", "f8"), ("int4", "f8"), ("float16", "f4"), ("bfloat16", "f4")],
)
@pytest.mark.parametrize("wrap", [np.asarray, fl.lazy])
def test_integers_and_narrow_floats(dtype, real, wrap):
    matrix = np.array([[1, 1], [0, 1]], real)
    x = wrap(fl.astype(matrix, dtype))
    for own, theirs in (
        (fl.linalg.inv, np.linalg.inv),
        (fl.linalg.svdvals, np.linalg.svdvals),
        (fl.fft.rfft, np.fft.rfft),
        (fl.fft.irfft, np.fft.irfft),
    ):
        for result in (own(x), fl.jit(own)(x)):
            assert result.dtype == theirs(matrix).dtype
            np.testing.assert_allclose(values(result), theirs(matrix), rtol=1e-6)
    assert fl.fft.fftshift(x).dtype == x.dtype
    assert fl.linalg.matrix_norm(x, ord=1).dtype == (x.dtype if real == "f4" else real)


def test_a_narrow_norm_does_not_overflow():
    assert fl.linalg.vector_norm(np.array([300, 400], np.float16)) == 500


@pytest.mark.parametrize("wrap", [np.asarray, fl.lazy])
def test_empty_matrices(wrap):
    square, wide = wrap(np.zeros((2, 0, 0))), wrap(np.zeros((0, 3)))
    assert values(fl.linalg.det(square)).tolist() == [1, 1]
    assert [values(x).shape for x in fl.linalg.svd(wide)] == [(0, 0), (0,), (3, 3)]
    assert values(fl.linalg.pinv(wide)).shape == (3, 0)
    assert values(fl.linalg.matrix_rank(wide)) == values(fl.linalg.trace(wide)) == 0
    for order in ("fro", "nuc", 1, 2, np.inf):
        assert values(fl.linalg.matrix_norm(wide, ord=order)) == 0


def test_special_values_are_those_of_numpy():
    for x in ([np.nan, np.inf], [np.inf, 1], [0.0, 2], [np.inf * 1j, 1]):
        for order in (0, 1, 2, 3, -2, np.inf, -np.inf):
            with np.errstate(all="ignore"):
                expected = np.linalg.vector_norm(x, ord=order)
            np.testing.assert_allclose(fl.linalg.vector_norm(x, ord=order), expected)
    assert fl.linalg.slogdet(np.zeros((2, 2))) == (0, -np.inf)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("linalg.inv(x)", fl.ShapeError),
        ("linalg.svd(v)", fl.ShapeError),
        ("linalg.trace(v)", fl.ShapeError),
        ("linalg.matrix_norm(v)", fl.ShapeError),
        ("linalg.matrix_power(x, 2)", fl.ShapeError),
        ("linalg.solve(q, x.mT)", fl.ShapeError),
        ("linalg.solve(q, 1)", fl.ShapeError),
        ("linalg.pinv(x, rtol=v)", fl.ShapeError),
        ("linalg.pinv(x, rtol=1j)", fl.DTypeError),
        ("linalg.cross(x, x)", fl.ShapeError),
        ("linalg.outer(x, v)", fl.ShapeError),
        ("linalg.qr(x, mode='raw')", ValueError),
        ("linalg.matrix_norm(x, ord=3)", ValueError),
        ("linalg.vector_norm(x, ord='fro')", ValueError),
        ("linalg.vector_norm(x[:0], ord=-xp.inf)", fl.ShapeError),
        ("fft.fft(x, axis=3)", IndexError),
        ("fft.fft(x, n=0)", fl.ShapeError),
        ("fft.fft(x, n=2.5)", fl.DTypeError),
        ("fft.fft(x, norm='none')", ValueError),
        ("fft.irfft(x[..., :1])", fl.ShapeError),
        ("fft.irfft(x[..., :0], n=3)", fl.ShapeError),
        ("fft.rfft(z)", fl.DTypeError),
        ("fft.fftn(x, s=(2, 2), axes=(0,))", fl.ShapeError),
        ("fft.fftn(x, axes=(0, 0))", fl.ShapeError),
        ("fft.fftfreq(0)", ValueError),
        ("fft.fftfreq(3, dtype=xp.int8)", fl.DTypeError),
        ("fft.fftfreq(3, device='gpu')", ValueError),
    ],
)
def test_errors(text, error):
    function = function_of(text, fl)
    for call, x in ((function, X), (function, fl.lazy(X)), (fl.jit(function), X)):
        with pytest.raises(error) as caught:
            call(x)
        assert isinstance(caught.value, fl.FinchError)


def test_a_singular_matrix():
    for call in (fl.linalg.inv, lambda x: fl.compute(fl.linalg.cholesky(fl.lazy(x)))):
        with pytest.raises(np.linalg.LinAlgError) as caught:
            call(np.zeros((2, 2)))
        assert isinstance(pickle.loads(pickle.dumps(caught.value)), fl.FinchError)
    with pytest.raises(np.linalg.LinAlgError):
        fl.jit(fl.linalg.inv)(np.zeros((2, 2)))
