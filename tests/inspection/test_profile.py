"""`report.profile` and `report.advice`. No test depends on how long anything takes."""

import inspect

import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from finchlite.inspection import advice, profile
from tests.helpers import MATMUL

rng = np.random.default_rng(0)
A, x = rng.random((120, 120)), rng.random(120)
S = sp.random_array((120, 120), density=0.1, format="csr", rng=rng)
matmul = fl.kernel(MATMUL)


@pytest.fixture(autouse=True)
def on_llvm():
    with fl.options(backend="llvm", threads=2):
        yield


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(n for n, line in enumerate(lines) if text in line)


def nest(body, parameters="A, x"):
    return fl.kernel(
        f"def f({parameters}):\n y = fl.declare(0)\n for i, j in fl.loops():\n  {body}\n return y"
    )


def three_products(A, x):
    B = fl.einsum("ij,jk->ik", A, A)
    C = np.linalg.inv(A)
    y = fl.einsum("ij,j->i", C, x)
    return B, y, fl.einsum("ij,ij->", B, C)


@pytest.mark.parametrize("wrap", [fl.jit, lambda f: f], ids=["jit", "eager"])
def test_a_row_for_each_line(wrap):
    function = wrap(three_products)
    for _ in range(3):  # warm calls take short cuts, which must not hide a kernel
        rows = fl.explain(function, A, x).profile
        words = ["ij,jk", "ij,j-", "ij,ij", *["inv"] * (wrap is fl.jit)]
        assert sorted(row.line for row in rows) == sorted(line_of(three_products, w) for w in words)
        assert [row.seconds for row in rows] == sorted((row.seconds for row in rows), reverse=True)
        assert all(row.calls == 1 and row.seconds > 0 for row in rows)
        np.testing.assert_allclose(function(A, x)[0], A @ A)


def stepping(A, x):
    for _ in range(30):
        x = np.linalg.solve(A, x)
        x /= np.abs(x).max()
    return x


def test_a_routine_in_a_compiled_loop(monkeypatch):
    monkeypatch.setattr(advice, "LARGE_SHARE", 0)
    report = fl.explain(fl.jit(stepping), A, x)
    row = next(row for row in report.profile if row.name == "numpy.linalg.solve")
    assert (row.calls, row.line, row.hot_loop) == (30, line_of(stepping, "solve"), None)
    assert [(text.line, "solve is called 30 times" in text) for text in report.advice] == [
        (row.line, True)
    ]
    assert all(row.seconds > 0 for row in report.profile) and "numpy.linalg.solve" in str(report)


def test_the_variant_that_ran():
    compiled = matmul.compile(A, A)
    large, small = (fl.explain(compiled, M, M) for M in (A, A[:3, :3].copy()))
    assert large.profile[0].variant.startswith("packed tiles, vectors of float64x")
    assert small.profile[0].variant == "scalars, 1 thread"
    assert any("Variant" in x and "is False" in x for x in large.remarks)
    assert any("Variant" in x and "is True" in x for x in small.remarks)
    assert not any("panels" in x for x in small.remarks)
    both = fl.explain(lambda: [compiled(M, M) for M in (A, A[:3, :3].copy())])
    assert both.profile[0].calls == 2 and not any("Variant" in x for x in both.remarks)


def relax(A, x):
    x *= 2
    for _ in range(5):
        x[0] += 1
        A[1:-1] = (A[2:] + A[:-2]) * 0.5


def test_the_hot_line():
    rows = fl.explain(fl.jit(relax), A.copy(), x.copy()).profile
    (row,) = (row for row in rows if row.name == "relax")
    assert row.line == line_of(relax, "0.5") and "A[1:-1] =" in row.hot_loop


@pytest.mark.parametrize(
    ("kernel", "arguments", "flops", "size"),
    [
        (matmul, (A, A), 2 * 120**3, None),
        (nest("y[i] += A[i, j] * x[j]"), (A, x), 2 * A.size, A.nbytes),
        (nest("y[i] += A[i, j] * x[j]"), (S, x), 2 * S.nnz, 12 * S.nnz + 3000),
        (nest("if j <= i: y[i] += A[i, j] * x[j]"), (A, x), A.size, A.nbytes / 2),
    ],
)
def test_the_work_is_estimated(kernel, arguments, flops, size, monkeypatch):
    monkeypatch.setattr(profile, "LEAST_RATED", 0)
    report = fl.explain(kernel, *arguments)
    (activity,) = report._activities.values()
    assert activity.estimate.flops == pytest.approx(flops, rel=0.25)
    assert size is None or activity.estimate.size == pytest.approx(size, rel=0.25)
    assert report.profile[0].peak > 0 and report.profile[0].bound in ("arithmetic", "bandwidth")


def test_work_that_depends_on_data_is_not_rated(monkeypatch):
    monkeypatch.setattr(profile, "LEAST_RATED", 0)
    kernel = fl.kernel("def f(x):\n for i in fl.loops():\n  while x[i] < 9: x[i] += 0.01")
    assert fl.explain(kernel, x.copy()).profile[0].peak is None


I8 = np.ones((40, 40), np.int8)
WIDE = """def f(A, B):
 y = fl.declare(0, dtype=np.int32)
 for i, j in fl.loops(): y[i] += {}
 return y"""
COLUMNS = """def f(A):
 for j in range(1, A.shape[1] - 1):
  for i in range(1, len(A)): A[i, j] += A[i - 1, j + 1] * A[i - 1, j]"""


@pytest.mark.parametrize(
    ("function", "arguments", "words"),
    [
        (
            matmul.reorder("i", "j", "k").parallelize("i"),
            (A, A),
            ["B[k, j]", ".reorder('i', 'k', 'j')"],
        ),
        (fl.kernel(COLUMNS), (np.zeros((400, 400)),), ["strides", "np.asfortranarray"]),
        (matmul.reorder("i", "k", "j").vectorize("j"), (A, A), [".parallelize('i')"]),
        (matmul.reorder("i", "k", "j").parallelize("i"), (A, A), [".vectorize('j')"]),
        (matmul, (S, S.tocsc()), ["B is transposed", "format='csr'"]),
        (nest("y[i] += (A[i, j] + 1) * x[j]"), (S, x), ["A is visited densely"]),
        (fl.kernel(WIDE.format("A[i, j] * B[i, j]")), (I8, I8), ["int8 wraps"]),
        (fl.jit(lambda a, b: (a @ b).astype(np.int32)), (I8, I8), ["int8 wraps"]),
        (fl.jit(lambda a, b: (a * b).sum()), (I8, I8), ["int8 wraps"]),
    ],
)
def test_advice(function, arguments, words):
    (text,) = fl.explain(function, *arguments).advice
    assert [word for word in words if word not in text] == []
    assert text.startswith(f"Line {text.line}: ")


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (matmul, (A, A.T)),
        (matmul, (S, S)),
        (matmul, (I8, I8)),
        (matmul.reorder("i", "k", "j").parallelize("i").vectorize("j"), (A, A)),
        (nest("y[i] += A[i, j] * x[j]"), (S, x)),
        (nest("y[i] += A[i, j] * x[j]"), (S.tocsc(), x)),
        (nest("y[i] += fl.exp(A[i, j])"), (S, x)),
        (fl.kernel(WIDE.format("np.int32(A[i, j]) * B[i, j]")), (I8, I8)),
        (fl.jit(lambda a: a + a.T), (np.ones((500, 500)),)),
        (fl.jit(three_products), (A, x)),
    ],
)
def test_nothing_to_say(function, arguments):
    assert fl.explain(function, *arguments).advice == []


def test_routines_outside_jit_have_rows():
    def smooth(a):
        for _ in range(12):
            a = fl.asarray(np.fft.irfft(np.fft.rfft(fl.sort(a))))

    rows = fl.explain(smooth, fl.asarray(np.ones((4, 8)))).profile
    assert {x.name for x in rows if x.calls == 12} >= {"sort", "numpy.fft.rfft"}


def test_advice_on_an_operand_that_is_read_both_ways():
    A = fl.asarray(np.eye(4), format="csr")
    with fl.options(backend="assembly"):
        (advice,) = fl.explain(fl.jit(lambda P: P + P.T), A).advice
    assert "the csr operand" in advice and "second copy" in advice


@pytest.mark.parametrize(
    ("function", "wraps"),
    [(lambda a: np.sum(a**2), True), (lambda a: np.sum(a * (a > 1), dtype=np.int32), False)],
)
def test_only_a_product_that_can_wrap_gets_advice(function, wraps):
    with fl.options(backend="assembly"):
        report = fl.explain(fl.jit(function), np.arange(9, dtype=np.int8))
    assert any("wraps" in x for x in report.advice) == wraps
