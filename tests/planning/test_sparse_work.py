"""Work on sparse operands follows their entries. It is counted in steps of the interpreter."""

import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from tests.helpers import pick, seeds

#: The vertices that have edges. All others are there only to grow the shape.
USED = 30


def matrix(seed, n, dtype=float):
    rng, A = np.random.default_rng(seed), np.zeros((n, n), dtype)
    A[*rng.integers(USED, size=(2, 2 * USED))] = rng.integers(1, 4, 2 * USED)
    return A


def any_matrix(rng, depth):
    """Its entries grow with the shape only as those of a vector do."""
    if not depth:
        return pick(rng, ["A", "B", "A.T", "B.T"])
    a, b = (any_matrix(rng, rng.integers(depth)) for _ in "ab")
    forms = ["{} @ {}", "{} @ {}", "{} + {}", "{} - 2 * {}", "{} * {}", "{} * x[:, None]", "{} * y"]
    return f"({pick(rng, forms).format(a, b)})"


def any_sum(rng):
    """It is dense, but has structure."""
    a = any_matrix(rng, rng.integers(2))
    forms = ["{0} + x[:, None] * y", "{0} - y", "x[:, None] - {0}", "{0} + 1", "{0} - X @ X.T"]
    forms += ["2 * ({0} + y)", "-({0} - x[:, None] * x) * y", "{0} - {0}.sum(0)"]
    return f"({pick(rng, forms).format(a)})"


def any_expression(rng):
    a, b = any_matrix(rng, 2), pick(rng, [any_sum(rng), any_matrix(rng, 2)])
    return pick(
        rng,
        [
            *(f"{b} @ x", f"y @ {b}", f"{b} @ X", f"{a} @ {b} @ x", f"{b}.T @ ({b} @ x)"),
            *(f"{b}.sum(1)", f"{b}[3]", f"{b}[:, 2:4] @ x[:2]", f"np.diagonal({b}, 1)"),
            *(f"({a} @ {b})[5]", f"(A * {b}).sum(0)", f"{a}[rows] @ x", f"{a}[rows, rows[::-1]]"),
            *(f"np.where(A != 0, {a}, 0)", f"np.trace({a} @ {b})", a),
        ],
    )


@pytest.mark.parametrize("seed", seeds(40))
def test_ten_times_the_shape_is_at_most_ten_times_the_work(seed, steps, uncached):
    print(text := any_expression(np.random.default_rng(seed)))
    function, counts = eval(f"lambda A, B, x, y, X, rows: {text}", {"np": np}), []
    for n in (100, 1000):
        rng, dtype = np.random.default_rng(seed), [float, int][seed % 3 == 0]
        format = pick(rng, ["csr", "csr", "csc", "coo"])
        dense = [rng.integers(-3, 4, shape).astype(dtype) for shape in (n, n, (n, 2))]
        A, B, rows = matrix(seed, n, dtype), matrix(seed + 1, n, dtype), np.array([4, -n, 9])
        sparse = [fl.asarray(x, format=format) for x in (A, B)]
        count, result = steps(fl.jit(function), *sparse, *dense, rows)
        expected = function(*(x.astype(float) for x in (A, B, *dense)), rows)
        np.testing.assert_allclose(fl.asarray(result).to_numpy(), expected)
        counts.append(count)
    assert counts[1] <= 11 * counts[0]


@pytest.mark.parametrize(
    "text",
    [
        "(A @ A)[3]",
        "(A @ A)[:, 3]",
        "(A @ A)[3, 4]",
        "np.diagonal(A @ A)",
        "np.diagonal(A @ A + A, -1)",
        "(A @ A @ A)[4:7] @ x",
        "(A @ A)[np.array([5, 1, 5])]",
        "(A @ A).T[np.array([5, 1]), np.array([0, 7])]",
        "(A @ A + A) @ x",
        "(A + x[:, None] * x) @ x",
        "((A - A.mean(0)) / (x + 2)) @ x",
        "np.linalg.matrix_power(A, 3) @ x",
        "np.where(M != 0, A @ A, 0)",
    ],
)
def test_no_product_is_formed_for_a_part_of_it(text, steps, uncached, n=300):
    """A has one full row and column, so its square is dense."""
    A, M, x = np.eye(n), np.eye(n, k=1), np.random.default_rng(0).random(n)
    A[n - 1] = A[:, n - 1] = 2
    function = eval(f"lambda A, M, x: {text}", {"np": np})
    count, result = steps(fl.jit(function), *(fl.asarray(y, format="csr") for y in (A, M)), x)
    np.testing.assert_allclose(fl.asarray(result).to_numpy(), function(A, M, x))
    assert count < n * n * 2


def test_a_distributed_product_that_cancels_is_computed_as_written():
    rng = np.random.default_rng(0)
    A = sp.random_array((300, 300), density=0.01, rng=rng).toarray()
    A[:, 0], x = 1e12 + rng.random(300), rng.random(300)
    centered, mean = fl.jit(lambda A, mean, x: (A - mean) @ x), A.mean(0)
    for _ in range(2):
        found = centered(fl.asarray(A, format="csr"), mean, x).to_numpy()
        np.testing.assert_allclose(found, (A - mean) @ x, rtol=1e-9, atol=1e-12)


def test_a_square_is_not_expanded():
    A = fl.asarray(sp.random_array((300, 40), density=0.01, format="csr", rng=0))

    def covariance(A, mean):
        centered = A - mean
        return centered.T @ centered

    assert "cancellation" not in fl.explain(fl.jit(covariance), A, np.ones(40)).stages["plan"]


def test_a_plan_is_for_a_class_of_statistics(steps, uncached, n=200):
    function, hub = fl.jit(lambda A, B, C: A @ B @ C), np.eye(n)
    hub[0] = hub[:, 0] = 1
    hub, one = (fl.asarray(x, format="csr") for x in (hub, np.diag(np.arange(n) == 7) * 1.0))
    for operands in [(one, hub, hub), (hub, hub.copy(), one)] * 2:
        assert steps(function, *(x.copy() for x in operands))[0] < n * n
    assert " terms, " in fl.explain(function, hub, hub, one).stages["plan"]


RELAXATIONS = [
    "if d[i] + A[i, j] < d[j]: d[j] = d[i] + A[i, j]",
    "new = d[i] + A[i, j]\n  if d[j] > new: d[j] = new",
    "new = A[i, j] + d[i]\n  d[j] = min(d[j], new)",
    "new = d[i] + A[i, j]\n  d[j] = new if new < d[j] else d[j]",
    "if d[i] < np.inf and A[i, j] < d[j] - d[i]: d[j] = d[i] + A[i, j]",
    "if -d[i] - A[i, j] > -d[j]: d[j] = d[i] + A[i, j]",
]


@pytest.mark.parametrize("body", RELAXATIONS)
def test_an_infinite_fill_decides_a_test(body, steps, n=300):
    text = f"def f(A, d):\n for i in range(len(d)):\n  for j in range(len(d)):\n   {body}"
    exec(text := text.replace(body, body.replace("\n  ", "\n   ")), scope := {"np": np})
    A, expected = np.where((A := matrix(0, n)) == 0, np.inf, A), np.full(n, np.inf)
    expected[:3] = 0
    sparse, d = fl.asarray(A, format="csr", fill_value=np.inf), expected.copy()
    with np.errstate(invalid="ignore"):
        scope["f"](A, expected)
    assert steps(fl.kernel(text), sparse, d)[0] < 30 * n
    np.testing.assert_array_equal(d, expected)
    assert "unstored" not in " ".join(fl.explain(fl.kernel(text), sparse, d).remarks)


def test_a_sum_without_terms_is_not_added_in_every_gap(steps, n=300):
    @fl.kernel
    def sampled(A, X):
        y = fl.declare(0.0, shape=(len(X),))
        for i, j in fl.loops():
            total = 0.0
            for k in fl.loops():
                total += A[i, j] * X[i, k] * X[j, k]
            y[j] += total
        return y

    A, X = matrix(0, n), np.random.default_rng(0).random((n, 2))
    count, result = steps(sampled, fl.asarray(A, format="csr"), X)
    np.testing.assert_allclose(result, (A * (X @ X.T)).sum(0))
    assert count < 30 * n


def test_a_fiber_is_not_scattered_in_every_gap(steps, n=300):
    A = np.triu(matrix(0, n) + matrix(1, n) + matrix(2, n) + matrix(3, n), 1)
    operands = [fl.asarray(A, format="csr")] * 6
    count, result = steps(fl.einsum, "ij,ik,jk,im,jm,km->", *operands)
    assert result == np.einsum("ij,ik,jk,im,jm,km->", *[A[:USED, :USED]] * 6) > 0
    assert count < n * n
    text = "def f(A):\n s = 0\n for i, j, k, m in fl.loops():\n  s += {}\n return s"
    product = " * ".join(f"A[{a}, {b}]" for a, b in ("ij", "ik", "jk", "im", "jm", "km"))
    integers = fl.asarray(A.astype(int), format="csr")
    scheduled = fl.kernel(text.format(product)).compile(integers).notation
    count, again = steps(fl.kernel(str(scheduled)).as_written(), integers)
    assert again == result and count < n * n


def test_a_remark_says_that_a_loop_visits_the_gaps():
    kernel = fl.kernel("def f(A, d):\n for i, j in fl.loops():\n  if A[i, j] < d[j]: d[j] += 1")
    with fl.options(backend="assembly"):
        report = fl.explain(kernel, fl.asarray(np.eye(3), format="csr"), np.ones(3))
    assert any("unstored" in x for x in report.remarks)


@fl.kernel
def incomplete_cholesky(A):
    L = fl.declare(0.0, shape=A.shape, format="csr")
    for i in range(A.shape[0]):
        for j in range(i + 1):
            if A[i, j] != 0:
                s = A[i, j]
                for k in range(j):
                    s -= L[i, k] * L[j, k]
                L[i, j] = np.sqrt(s) if i == j else s / L[j, j]
    return L


@fl.kernel
def lu(A):
    """With all the entries that elimination fills in."""
    n, F = A.shape[0], fl.declare(0.0, shape=A.shape, format="csr")
    for i in range(n):
        for j in range(n):
            F[i, j] += A[i, j]
        for k in range(i):
            if F[i, k] != 0:
                F[i, k] /= F[k, k]
                for j in range(k + 1, n):
                    F[i, j] -= F[i, k] * F[k, j]
    return F


@pytest.mark.parametrize("kernel", [incomplete_cholesky, lu])
def test_a_kernel_walks_the_entries_of_its_own_result(kernel, steps):
    counts = []
    for n in (30, 300):
        A = fl.asarray(
            sp.diags_array([-1.0, 4, -1], offsets=[-1, 0, 1], shape=(n, n)), format="csr"
        )
        counts.append(steps(kernel, A)[0])
    assert counts[1] < 11 * counts[0]


@pytest.mark.parametrize("seed", seeds(3))
def test_factorizations(seed, backend, n=25):
    A = sp.random_array((n, n), density=0.15, rng=seed).toarray()
    F = lu(fl.asarray(A := A + n * np.eye(n), format="csr")).to_numpy()
    np.testing.assert_allclose((np.tril(F, -1) + np.eye(n)) @ np.triu(F), A, atol=1e-12)
    L = incomplete_cholesky(fl.asarray(S := A + A.T, format="csr")).to_numpy()
    np.testing.assert_allclose((L @ L.T)[S != 0], S[S != 0])
    assert not L[S == 0].any()
