"""Array expressions, each on a matrix A of 4 by 3, a square S, a vector x of 3, and a number c."""

import runpy

import numpy as np
import pytest

import finchlite as fl
from finchlite.algebra import ops
from tests.gradients.checks import check, numbers, weighted

EXPRESSIONS = """
A * x + c; A / x[None, :] - S[0]; A ** x; A ** 2 + A ** 0.5 + A ** -1 + A ** 3 + 2 ** A + A ** c
np.where(A > 1, A * x, c); np.clip(A, 0.8, c); np.clip(A, x * 0.8, None); A % 0.37 + 2.1 % x
A.sum(); A.sum(0) * x; A.mean(1, keepdims=True) * A; A.var(0); A.std(ddof=1); (A * 0 + c).sum(0)
A.max(); A.min(1); (A * x).max(0, keepdims=True); A.prod(); A.prod(0); np.linalg.norm(A, axis=1)
np.nansum(np.where(A > 1, np.nan, A), 1); np.nanmean(np.where(A > 1.4, np.nan, A))
A @ S; A @ x; x @ S @ x; A.T @ A; np.outer(x, x); np.tensordot(A, S, (1, 1)); np.trace(S @ S)
np.einsum("ij,jk,k->i", A, S, x); np.einsum("ii->i", S); np.einsum("ii,i", S, x); np.vdot(x, S[1])
np.einsum("bi,bj->bij", A, A); np.kron(A, S); np.linalg.matrix_power(S, 3); np.cross(A, x)
A.T; A.reshape(2, 6)[1]; A.T.ravel() * 2; A[1:, ::-2] * A[:-1, :2]; A[2] + A[-1, 1]; np.flip(A, 0)
np.broadcast_to(x, (2, 4, 3)); A[:, None, 1:2] * x; np.diagonal(A, -1); np.diag(x); np.diag(x, 1)
sliding_window_view(A, (2, 2)); sliding_window_view(A, 2, 0)[::2].max(-1); np.diff(A, 2, 0)
A[[0, 2, 2, -1]]; A[:, [2, 2]]; A[[0, 0, 3], [1, 1, 2]]; np.take(A, [5, 5, 0]); A[A > 1].sum()
A[A > 1] ** 2; A[:, x > 0.7]; np.take_along_axis(A, A.argsort(1), 1); A[A[:, 0].argmax()]
np.concatenate([A, S * c, A]); np.stack([x, x * x], 1); np.hstack([x, S[0]])
np.pad(A, ((1, 0), (2, 1)))
np.roll(A, (1, -1), (0, 1)); np.roll(A, 2); np.tile(x, (2, 2)); np.repeat(A, 2, 1)
np.repeat(x, [1, 0, 3])
np.tril(S) + np.triu(S, 1); np.full((2, 2), c); np.full_like(A, c); np.ones_like(A) * x
np.split(A, 2)[1]
np.sort(A, 0); fl.sort(x, descending=True); np.cumsum(A, 1); np.cumprod(A, 0); A.cumsum()
np.array([x[0] * c, x[1], 2.0]); np.array([[c, 0], [math.sin(c), c**2]]); np.linspace(0, c, 4)
float(x[0]) * np.maximum(c, 0.1) / abs(-c); math.exp(x.sum()) + A[0, 0].item()
np.sqrt(c) * np.tanh(c * 2)
np.linalg.solve(S, x); np.linalg.solve(S, A.T); np.linalg.solve(np.stack([S, S.T]), A.T)
np.linalg.inv(S); np.linalg.cholesky(S); np.linalg.cholesky(S, upper=True); np.linalg.det(S)
np.linalg.det(S).mean() * np.linalg.det(S).T.reshape(1)
np.linalg.slogdet(S)[1]; scipy.special.softmax(A, 1); scipy.special.expit(A); scipy.special.erf(A)
np.fft.fft(A); np.fft.ifft(A, 5, 0); np.fft.fft(x, n=2, norm="ortho"); np.fft.fft2(A)
np.fft.ifftn(A)
np.fft.rfft(A); np.fft.rfft(A, axis=0); np.fft.rfft(x, 6); np.fft.rfft2(A); np.fft.ihfft(x)
np.fft.irfft(A * (1 + 2j)); np.fft.irfft(A * 1j + 1, 5, 0); np.fft.irfft(x * (1 - 1j), 8)
np.fft.hfft(x * (2 + 1j))
np.fft.irfft2(np.fft.rfft2(A) * 1j, A.shape); np.fft.fftshift(A); scipy.fft.rfft(A, norm="forward")
np.fft.fftn(A, (5, 2), (0, 1)); abs(np.fft.rfft(x) * np.fft.rfft(S[0])); np.bincount([0, 2, 2], x)
"""
OF_COMPLEX = """
A * x; A / x; A ** x; abs(A); A.real * A.imag; A.conj() @ x; np.exp(A); np.log(A); np.sqrt(A)
A.var()
np.sin(A) + np.tanh(A) + np.arcsin(A) + np.arccosh(A); np.linalg.solve(S, x); np.linalg.inv(S)
np.linalg.cholesky(S @ S.conj().T); np.linalg.det(S); sum(np.linalg.slogdet(S)); np.fft.ifft(A)
np.fft.irfft(A)
"""


def each(text):
    return [x.strip() for line in text.strip().splitlines() for x in line.split(";")]


IMPORTS = """
import math, numpy as np, scipy.fft, scipy.special, finchlite as fl
from numpy.lib.stride_tricks import sliding_window_view
"""


@pytest.fixture
def program(text, tmp_path):
    """A function in a file, and its arguments, which are the names that it uses."""
    names = [x for x in "ASxc" if x in compile(text, "", "eval").co_names]
    (path := tmp_path / "f.py").write_text(f"{IMPORTS}def f({', '.join(names)}): return {text}")
    return runpy.run_path(str(path))["f"], names


def operands(names, dtype=float):
    rng = np.random.default_rng(0)
    A, S, x = (numbers(rng, shape, dtype) for shape in ((4, 3), (3, 3), 3))
    return [{"A": A, "S": S + 3 * np.eye(3), "x": x, "c": 1.25}[name] for name in names]


@pytest.fixture(autouse=True)
def interpreted():
    with fl.options(backend="assembly"):
        yield


@pytest.mark.parametrize("text", each(EXPRESSIONS))
def test_expression(program):
    function, names = program
    check(weighted(function), *operands(names))


@pytest.mark.parametrize("text", each(OF_COMPLEX))
def test_complex_expression(program):
    function, names = program
    check(weighted(function), *operands(names, complex))


@pytest.mark.parametrize("text", each(EXPRESSIONS)[::3])
def test_second_derivative(program):
    function, names = program
    loss = weighted(lambda *given: np.sin(function(*given)))
    check(weighted(fl.grad(loss)), *operands(names))


SMOOTH = [x for x in ops.TABLE.values() if x.derivative and hasattr(np, x.name)]


@pytest.mark.parametrize("in_loop", [False, True])
@pytest.mark.parametrize("op", SMOOTH, ids=lambda op: op.name)
def test_operator(op, in_loop):
    function, rng = getattr(np, op.name), np.random.default_rng(1)
    given = [rng.uniform(-0.9, 0.9, 5) for _ in range(op.arity)]
    if op.name in ("acosh", "sqrt", "pow") or op.name.startswith("log"):
        given[0] += 2

    def by_elements(*given):
        result = np.zeros(5)
        for i in range(len(result)):
            result[i] = function(*(x[i] for x in given))
        return result

    check(weighted(by_elements if in_loop else function), *given)


def test_every_smooth_operator_has_a_derivative():
    def gives_floats(op):
        try:
            return op.signature((fl.ftype(1.0).strong,) * op.arity).result.kind in "fc"
        except fl.DTypeError:
            return False

    missing = {x.name for x in ops.TABLE.values() if gives_floats(x) and not x.derivative}
    assert missing == {"nextafter", "byteswap", "pair_dot", "pair_dot_add"}
