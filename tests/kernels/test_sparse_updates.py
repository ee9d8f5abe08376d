"""A kernel updates the stored values of a sparse argument."""

import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from tests.helpers import assert_same, pick, seeds
from tests.test_generated_sparse import any_format, holey, stored

UPDATES = [
    "A[i, j] *= x[i] + x[j]",
    "A[i, j] = A[i, j] * A[i, j] - 2 * A[i, j]",
    "A[i, j] = max(A[i, j], 0)",
    "A[i, j] *= B[j, i]",
    "A[i, j] += A[i, j] * B[i, j]",
    "if A[i, j] != 0: A[i, j] += x[j] - A[j, i]",
    "if i > j and A[i, j] > 0: A[i, j] = 7",
    "A[p[i], j] *= 2",
    "A[i, p[j]] *= -1",
]


def update(statement):
    return (
        f"def f(A, B, x, p):\n for i in range(len(x)):\n  for j in range(len(x)):\n   {statement}"
    )


def check(seed, backend):
    rng = np.random.default_rng(seed)
    print(text := update(pick(rng, UPDATES)))
    n, dtype = rng.integers(1, 12), pick(rng, ["i8", "f4", "f8"])
    A, B = (holey(rng, (n, n), dtype, 0) for _ in "AB")
    x, p = rng.integers(-2, 3, n).astype(dtype), rng.integers(n, size=n)
    while (format := any_format(rng, 2)).has_runs:
        pass
    sparse = stored(A, format, 0), stored(B, any_format(rng, 2), 0)
    exec(text, scope := {})
    scope["f"](A, B, x, p)
    with fl.options(backend=backend):
        fl.kernel(text)(*sparse, x, p)
        np.testing.assert_array_equal(sparse[0].to_numpy(), A)


@pytest.mark.parametrize("seed", seeds(60))
def test_generated(seed):
    check(seed, ["assembly", "notation"][seed % 3 == 0])


@pytest.mark.parametrize("seed", seeds(3))
def test_generated_in_machine_code(seed, native):
    check(seed + 100, native)


@fl.kernel
def normalize(A):
    for i in fl.loops():
        total = 0.0
        for j in fl.loops():
            total += A[i, j]
        for j in fl.loops():
            A[i, j] /= total


ROWS, NORMALIZED = np.array([[1.0, 3], [0, 0], [0, 2]]), np.array([[0.25, 0.75], [0, 0], [0, 1]])


def test_every_name_sees_it_and_no_other_array_does(backend):
    A = fl.asarray(ROWS, format="csr")
    view, row, copy, refilled = A.T, A[0], A.copy(), fl.asarray(A, fill_value=0)
    normalize(A)
    assert_same(view.to_numpy(), NORMALIZED.T)
    assert_same(row.to_numpy(), NORMALIZED[0])
    for other in (copy, refilled):
        assert_same(other.to_numpy(), ROWS)
    normalize((B := fl.asarray(ROWS.T, format="csc")).T)
    assert_same(B.to_numpy(), NORMALIZED.T)


@pytest.mark.parametrize(
    "wrap", [sp.csr_array, sp.csc_matrix, lambda x: fl.asarray(x, format="coo")]
)
@pytest.mark.parametrize("decorate", [lambda f: f, fl.jit])
def test_under_jit_and_on_scipy(wrap, decorate):
    def row_sums(A, x):
        before = A @ x
        normalize(A)
        return before + A @ x

    function = decorate(row_sums)
    for _ in range(2):
        result = function(A := wrap(ROWS), np.ones(2))
        assert_same(np.asarray(result), np.array([5.0, 0, 3]))
        assert_same(A.toarray(), NORMALIZED)


@pytest.mark.parametrize("statement", ["A[i, j] += 1", "A[i, j] = x[j]", "A[i, p[j]] -= x[i]"])
def test_a_new_entry_is_refused_and_nothing_changes(statement, backend):
    A = fl.asarray(np.eye(3), format="csr")
    with pytest.raises(fl.FormatError, match=r"(?s)A does not store.*line 4"):
        fl.kernel(update(statement))(A, A.copy(), np.full(3, 2.0), np.arange(3))
    assert_same(A.to_numpy(), np.eye(3))


def test_storage_that_cannot_be_updated():
    with pytest.raises(fl.FormatError, match="CSR or CSC"):
        normalize(sp.coo_array(ROWS))
    with pytest.raises(fl.UnsupportedError, match="not store a value for each element"):
        normalize(fl.asarray(ROWS, format=fl.Format("dense", "runs")))
    both = fl.kernel("def f(A, B):\n for i, j in fl.loops():\n  A[i, j] *= 2\n  B[i, j] *= 3")
    with pytest.raises(fl.FormatError, match="both are written"):
        both(A := fl.asarray(ROWS, format="csr"), A.T)
