"""Sparse kernels and storage: the small inputs that other sparse compilers get wrong."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from finchlite.algebra.formats import LEVELS
from finchlite.driver import borrowing
from finchlite.tensors import indices
from tests.helpers import MATMUL, NATIVE, assert_round_trips, assert_same, pick, seeds

matmul = fl.kernel(MATMUL)
HUGE = 2**40
WITHOUT_DENSE = ["coo", "dcsr", fl.Format("hash", "blocks"), fl.Format("runs", "runs")]


@pytest.fixture(params=["assembly", *NATIVE])
def compiled(request):
    """The backends that keep sparse storage sparse."""
    with fl.options(backend=request.param):
        yield


def nest(statement, indices="i, j", parameters="A, B", declared="0"):
    return fl.kernel(
        f"def f({parameters}):\n C = fl.declare({declared})\n"
        f" for {indices} in fl.loops():\n  {statement}\n return C"
    )


def random(shape, density=0.2, seed=0, format="csr"):
    rng = np.random.default_rng(seed)
    return sp.csr_array(
        rng.integers(1, 5, shape) * (rng.random(shape) < density).astype(float)
    ).asformat(format)


def test_gustavson(backend):
    C = matmul(sp.csr_array([[1, 1], [0, 0]]), sp.csr_matrix([[0, 2], [3, 0]]))
    assert C.format == "csr"
    assert (C.to_scipy().indices.tolist(), C.to_scipy().data.tolist()) == ([0, 1], [3, 2])


@pytest.mark.parametrize(
    ("first", "second"), list(itertools.product(["csr", "csc", "coo", "dense"], repeat=2))
)
def test_products_of_any_formats(first, second):
    A, B = random((70, 50)).toarray(), random((50, 90), seed=1).toarray()
    a, b = fl.asarray(A, format=first), fl.asarray(B, format=second)
    C = matmul(a, b)
    assert_same(C.to_numpy(), A @ B)
    assert C.format == (
        "dense" if "dense" in (first, second) else "dcsr" if first == second == "coo" else "csr"
    )
    assert_round_trips(matmul.compile(a, b))


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_write_sparse_results(threads):
    A, B = (sp.random_array((20_000, 20_000), density=3e-4, format="csr", rng=n) for n in (0, 1))
    U = np.random.default_rng(0).random((20_000, 5))
    entries = A.tocoo()
    sampled = sp.csr_array((A.data * (U[entries.row] * U[entries.col]).sum(1), A.indices, A.indptr))
    cases = [
        (matmul, B, A @ B),
        (nest("C[i, j] = A[i, j] + B[i, j]"), B, A + B),
        (nest("C[i, j] += A[i, j] * B[i, k] * B[j, k]", "i, k, j"), U, sampled),
    ]
    for kernel, other, expected in cases:
        with fl.options(threads=threads):
            result = kernel(A, other).to_scipy()
        expected.sort_indices()
        np.testing.assert_array_equal(result.indptr, expected.indptr)
        np.testing.assert_array_equal(result.indices, expected.indices)
        np.testing.assert_allclose(result.data, expected.data)
        assert "fl.parallel" in str(kernel.compile(A, other).notation)


def test_lists_all_the_way_down(compiled):
    A = fl.asarray([[1], [2]], format="dcsr")
    C = nest("C[j, k] += A[i, j] * B[i, k]", "i, j, k")(A, A)
    assert (C.nnz, C.to_numpy().tolist(), C.format) == (1, [[5]], "dcsr")


def test_unions_and_intersections(compiled):
    A, B = sp.csr_array([[1.0, 0, 0, 0, 1, 0, 0, 0]]), sp.csr_array([[0, 0, 0, 0, 0, 2, 2, 2]])
    for expression, count in [
        ("A[i, j] + B[i, j]", 5),
        ("A[i, j] * B[i, j]", 0),
        ("-A[i, j]", 2),
        ("A[i, j] - A[i, j]", 2),
    ]:
        C = nest(f"C[i, j] = {expression}")(A, B)
        assert (C.nnz, C.format) == (count, "csr")
        assert_same(
            C.to_numpy(),
            eval(
                expression, {"A": A.toarray(), "B": B.toarray(), "i": slice(None), "j": slice(None)}
            ),
        )


def test_against_storage_order(compiled):
    A = random((9, 9))
    transposed = nest("C[j, i] = A[i, j]", declared="0, format=fl.Format('list', 'dense')")
    assert_same(transposed(A, 0).to_numpy(), A.T.toarray())
    symmetric = nest("C[i, j] = A[i, j] + A[j, i]")
    assert_same(symmetric(A, 0).to_numpy(), (A + A.T).toarray())
    assert "A_transposed" in str(symmetric.compile(A, 0).notation)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_mttkrp_in_each_order(compiled, order):
    X, B = random((6, 4), 0.5).toarray().reshape(2, 3, 4), np.arange(12.0).reshape(4, 3)
    mttkrp = nest("C[i, r] += A[i, j, k] * B[j, r] * B[k, r] * D[j]", "i, j, k, r", "A, B, D")
    X = np.pad(X, [(0, 0), (0, 1), (0, 0)])
    result = mttkrp(
        fl.asarray(X, format=fl.Format("list", "list", "list", order=order)), B, np.ones(4)
    )
    assert_same(result.to_numpy(), np.einsum("ijk,jr,kr->ir", X, B, B))


@pytest.mark.parametrize(
    ("compiled", "format"),
    [
        *(("assembly", format) for format in WITHOUT_DENSE),
        ("numba", "dcsr"),
        *(pytest.param("c", format, marks=pytest.mark.needs_cc) for format in WITHOUT_DENSE),
    ],
    ids=str,
    indirect=["compiled"],
)
def test_axes_of_two_to_the_forty(compiled, format):
    A = fl.from_coords([[0, HUGE - 1], [HUGE - 1, 5]], [2.0, 3.0], (HUGE, HUGE), format=format)
    assert float(nest("C[()] += A[i, j] * A[i, j]")(A, 0)) == 13
    assert float(nest("C[()] += A[i, j] + 1")(A, 0)) == HUGE**2 + 5.0
    assert [x.tolist() for x in matmul(A, A).to_coords()] == [[[0], [5]], [6.0]]
    assert nest("C[i, j] = A[i, j] + A[j, i]")(A, 0).to_coords()[1].tolist() == [2, 3, 2, 3]
    assert nest("C[j] += A[i, j]")(A, 0).to_coords()[0].tolist() == [[5, HUGE - 1]]
    with pytest.raises(MemoryError):
        fl.asarray(A, format="csr")


def test_fills_take_part(compiled):
    eye = sp.eye_array(3, format="csr")
    assert float(nest("C[()] += A[i, j] + 1")(eye, 0)) == 12
    exponential = nest("C[i, j] = fl.exp(A[i, j])")(eye, 0)
    assert (exponential.format, exponential.fill_value, exponential.nnz) == ("csr", 1, 3)
    holed = fl.asarray([[1, 2], [3, np.nan]], format="csr", fill_value=np.nan)
    assert_same(nest("C[i] += A[i, j]")(holed, 0).to_numpy(), [3, np.nan])
    largest = nest("C[i] = max(C[i], A[i, j])", declared="-np.inf")
    assert_same(largest(sp.csr_array([[-1.0, -2], [0, -3]]), 0).to_numpy(), [-1.0, 0])


def test_only_an_unstored_zero_annihilates(compiled):
    A, x = sp.csr_array(([1.0, 0.0], [0, 1], [0, 1, 2, 2]), (3, 2)), np.array([2, np.nan])
    for statement in (
        "C[i] += A[i, j] * B[j]",
        "a = A[i, j]; b = B[j]; C[i] += a * b",
        "C[i] += A[i, 1 - j] * B[1 - j] + 0 * (B[j] > 0)",
    ):
        assert_same(nest(statement)(A, x).to_numpy(), [2, np.nan, 0])


def test_never_written_and_empty_rows(compiled):
    for level in LEVELS:
        blank = fl.kernel(
            "def f(n):\n C = fl.declare(7, shape=(n, n), "
            f"format=fl.Format('list', '{level}'))\n return C"
        )(3)
        assert (blank.nnz, blank.to_numpy().tolist()) == (0, [[7] * 3] * 3)


def test_gallop_and_stated_algebra(compiled):
    long = fl.from_coords([np.arange(0, 3000, 3)], np.arange(1000), (3000,), format="csf")
    short = fl.from_coords([[1, 9, 2997]], [5, 7, 1], (3000,), format="csf")
    dot = nest("C[()] += A[fl.gallop(i)] * B[fl.gallop(i)]", "i")
    assert int(dot(long, short)) == int(dot(short, long)) == 21 + 999
    assert "stride" in str(dot.compile(long, short).assembly)
    assert fl.notation.parse(str(dot.notation)) == dot.notation
    gate = fl.kernel("""
@fl.operator(annihilator=0)
def gate(a, b):
    return b if a else 0 * b
def f(A, B):
    C = fl.declare(0)
    for i in fl.loops():
        C[i] = gate(A[i], B[i])
    return C""")
    assert gate(short, np.ones(3000)).nnz == 3


def test_a_reduction_stops_at_its_annihilator(compiled):
    anywhere = nest("C[i] |= A[i, j] & B[j]", declared="False")
    A, x = random((9, 9)).astype(bool), np.arange(9) % 2 == 0
    assert_same(anywhere(A, x).to_numpy(), A @ x)
    assert "break" in str(anywhere.compile(A, x).assembly)


def test_runs_stay_runs(compiled):
    runs = fl.asarray(np.repeat([0, 1, 1, 2, 0, 3], 1000), format=fl.Format("runs"))
    result = nest("C[i] = min(A[i], 2)", "i")(runs, 0)
    assert (runs.nnz, result.nnz, result.format) == (3, 3, runs.format)
    assert int(nest("C[()] += A[i]", "i")(result, 0)) == 6000


def test_patterns(compiled):
    A = random((9, 9))
    pattern = fl.asarray(A, format=fl.Format("dense", "list", pattern=True))
    assert (pattern.dtype, len(pattern.storage.buffers)) == (bool, 2)
    assert_same(matmul(pattern, A).to_numpy(), (A.toarray() != 0) @ A.toarray())


def test_what_a_format_forbids():
    A = random((9, 9))
    pattern = fl.asarray(A, format=fl.Format("dense", "list", pattern=True))
    with pytest.raises(fl.UnsupportedError, match="cannot be updated in place"):
        fl.kernel("def f(A):\n for i, j in fl.loops(): A[i, j] *= True")(pattern)
    with pytest.raises(fl.ScheduleError, match="merges the sparse entries of A and B"):
        nest("C[()] += A[i, j] * B[i, j]").vectorize("j")(A, A)
    with pytest.raises(fl.ScheduleError, match="format of C"):
        nest("C[i, j] = A[i, j]").parallelize("j")(A, 0)
    with pytest.raises(fl.BoundsError, match="index 9 is outside axis 1 of A"):
        nest("C[i, j] = A[i, j + 1] * B[i, j]")(A, np.ones((9, 9)))


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_canonical_scipy_goes_in_and_out_without_a_copy(format, index):
    A = random((9, 7), format=format)
    A.indices, A.indptr = A.indices.astype(index), A.indptr.astype(index)
    back = fl.asarray(A, copy=False).to_scipy()
    assert back.format == format
    assert all(
        np.shares_memory(getattr(A, x), getattr(back, x)) for x in ("data", "indices", "indptr")
    )
    assert not np.shares_memory(fl.asarray(A, copy=True).to_scipy().data, A.data)
    with pytest.raises(ValueError, match="needs a copy"):
        fl.asarray(A, dtype=np.float32, copy=False)
    with pytest.raises(fl.FinchError, match="to_numpy"):
        np.asarray(fl.asarray(A))


@pytest.mark.parametrize("format", ["coo", "bsr", "dia", "dok", "lil"])
def test_other_scipy_formats(format):
    A = random((6, 8), format=format)
    assert_same(matmul(A, np.eye(8)).to_numpy(), A.toarray())


def test_unsorted_and_repeated_indices_are_not_modified():
    A = sp.csr_array(([1.0, 2, 3], [2, 0, 2], [0, 3, 3]), (2, 3))
    A.has_canonical_format = True
    assert (fl.asarray(A).format, fl.asarray(A).to_numpy().tolist()) == (
        "csr",
        [[2, 0, 4], [0, 0, 0]],
    )
    assert A.indices.tolist() == [2, 0, 2]


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("indices", [0, 1, 50_000_000]),
        ("indices", [0, -1, 2]),
        ("indptr", [0, 1, 2, 9]),
        ("indptr", [0, 2, 1, 3]),
        ("indptr", [0, 3]),
        ("data", [1.0]),
    ],
)
def test_bad_storage(field, values):
    A = sp.eye_array(3, format="csr")
    setattr(A, field, np.array(values))
    with pytest.raises(fl.FormatError, match="argument A"):
        matmul(A, np.eye(3))


def test_bad_coordinates_and_formats():
    for coords, values in [([[3]], [1]), ([[0, 1]], [1]), ([[0.5]], [1]), ([[0], [0]], [1])]:
        with pytest.raises(fl.FormatError):
            fl.from_coords(coords, values, (3,))
    for make in (
        lambda: fl.Format("tree"),
        lambda: fl.Format("list", order=(1,)),
        lambda: fl.Format("dense", pattern=True),
        lambda: fl.asarray([1], format="csr"),
    ):
        with pytest.raises(fl.FormatError):
            make()
    assert fl.from_coords([[2, 0, 2]], [1, 2, 3], (3,)).to_numpy().tolist() == [2, 0, 4]


def test_padding_beside_a_row_that_is_not_stored(compiled):
    A = fl.asarray([[0, 0], [3, 0]], format="dcsr")
    shifted = nest("C[i, j] = fl.padded(A, 7)[i, j + 1] + B[i, j]")
    assert shifted(A, np.zeros((2, 2), int)).to_numpy().tolist() == [[0, 7], [0, 7]]


@pytest.mark.parametrize(
    "value", ["A[i, j] + a", "A[j, i] / a", "A[i, j] > a", "A[i, j] - 1 / A.shape[0]"]
)
def test_a_scalar_argument_gives_the_fill(backend, value):
    A, kernel = random((9, 9)), nest(f"C[i, j] = {value}", parameters="A, a")
    for a in (2, np.array(0.5)):
        for schedule in (kernel, kernel.reorder("j", "i")) if backend == "assembly" else (kernel,):
            C = schedule(A, a)
            assert_same(C.to_numpy(), kernel(A.toarray(), a))
            assert C.nnz <= A.nnz
            assert C.fill_value == kernel(np.zeros((9, 9)), a)[0, 0]


def test_a_computed_fill_is_read_back(compiled):
    kernel = fl.kernel("""
def f(A, a):
    T = fl.declare(a, format="csr")
    for i, j in fl.loops():
        if A[i, j] != 0:
            T[i, j] = A[i, j]
    y = fl.declare(0)
    for j, i in fl.loops():
        y[j] += T[i, j]
    return y, T
""")
    A = random((6, 7))
    y, T = kernel(A, 3.0)
    assert_same(y.to_numpy(), np.where(A.toarray(), A.toarray(), 3).sum(0))
    assert (T.nnz, T.fill_value) == (A.nnz, 3)


@pytest.mark.parametrize(
    "format", ["csr", "coo", "csc", fl.Format("list", "band"), fl.Format("runs", "blocks")], ids=str
)
def test_indices_widen_before_they_overflow(monkeypatch, format):
    monkeypatch.setattr(indices, "INT32_LIMIT", 40)
    double = nest(
        "C[i, j] = 2 * A[i, j]",
        parameters="A",
        declared=f"0, format={'fl.' * (format.__class__ is fl.Format)}{format!r}",
    )
    with fl.options(backend="numba" if format == "csr" else "assembly"):
        for shape, density, width in [
            ((9, 9), 0.1, 4),
            ((9, 9), 0.9, 8),
            ((9, 9), 0.9, 8),
            ((2, 50), 0.1, 8),
        ]:
            A = random(shape, density)
            C = double(A)
            assert C.ftype.index_type.itemsize == width
            assert_same(C.to_numpy(), 2 * A.toarray())


def test_shares_hold_equally_many_entries():
    A = sp.vstack([np.ones((40, 500)), sp.csr_array((3960, 500))], format="csr")
    compiled = nest("C[i] += A[i, j]", parameters="A").compile(A)
    text = str(compiled.assembly)
    edited = compiled.with_assembly(text.replace("C[i] += C_part", "C[i] = float64(share)"))
    shares = edited(A).to_numpy().astype(int)
    entries = np.bincount(shares, np.diff(A.indptr))
    assert len(entries) > 1
    assert entries.max() < 1.4 * A.nnz / len(entries)


def test_a_fixed_fiber_is_probed(compiled):
    A, B, M = (random((40, 40), seed=seed) for seed in range(3))
    B.data[0] = np.inf  # only where the mask has an entry may it show
    masked = nest("C[i, j] += M[i, j] * A[i, k] * B[k, j]", "i, k, j", "A, B, M")
    assert "bytemap" in str(masked.compile(A, B, M).notation).split("M[i, j]")[0]
    np.testing.assert_array_equal(
        masked(A, B, M).to_numpy(), np.where(M.toarray(), (A @ B).toarray(), 0) * M.toarray()
    )


def test_a_transpose_counts_instead_of_sorting(compiled):
    A, add = random((30, 30)), nest("C[i, j] = A[i, j] + A[j, i]", parameters="A")
    assert "hash" not in str(add.compile(A).notation)
    assert_same(add(A).to_numpy(), (A + A.T).toarray())
    assert_same(fl.asarray(A, format="csc").to_scipy().indices, A.tocsc().indices)


def program(lines, parameters="A, B, x, p, a"):
    return fl.kernel(f"def f({parameters}):\n " + "\n ".join(lines) + "\n return C")


@pytest.mark.parametrize(
    "body",
    [
        [
            "C = fl.declare(0, shape=A.shape)",
            "s = 0.0",
            "for i in range(a):",
            " for j in fl.loops():",
            "  C[i, j] = A[i, j]",
            "  s += A[i, j]",
        ],
        [
            "C = fl.declare(0)",
            "for i in fl.loops():",
            " w = fl.declare(0)",
            " for k, j in fl.loops(): w[j] += A[i, k] * B[k, j]",
            " for j in fl.loops(): C[i, j] = w[j]",
        ],
        [
            "C = fl.declare(0)",
            "for i in fl.loops():",
            " w = fl.declare(0, format='csf')",
            " for k, j in fl.loops(): w[j] += A[i, k] * B[k, j]",
            " for j in fl.loops(): C[i, j] = w[j]",
        ],
        [
            "C = fl.declare(0)",
            "for i, j in fl.loops():",
            " s = 0.0",
            " for k in fl.loops(): s += A[i, k] * B[j, k]",
            " C[i, j] = s",
        ],
        [
            "C = fl.declare(0)",
            "for i, j in fl.loops(): C[i, j] = A[i, j]",
            "for i, j in fl.loops(): C[i, j] += B[i, j]",
        ],
        ["C = fl.declare(0)", "for i, j in fl.loops():", " t = A[i, j]", " C[i, j] = t + 1"],
        ["C = fl.declare(0)", "for i, j in fl.loops(): C[i, j] = A[i, j] if j <= i else 0"],
        ["C = fl.declare(False)", "for i, j in fl.loops():", " if A[i, j] > a / 4: C[i, j] = True"],
        ["C = fl.declare(0)", "for i, j in fl.loops(): C[i, j] = A[i, j] / x[i]"],
        ["C = fl.declare(0)", "for i, j in fl.loops(): C[i, j] = A[p[i], j]"],
        ["C = fl.declare(0, shape=(13, 13))", "for i, j in fl.loops(): C[i + 1, j + 1] = A[i, j]"],
    ],
)
def test_results_that_stay_sparse(compiled, body):
    A, B, kernel = random((12, 12), 0.1), random((12, 12), 0.1, seed=1), program(body)
    rest = np.arange(12.0), np.arange(12)[::-1], 9
    C = kernel(A, B, *rest)
    assert_same(C.to_numpy(), fl.asarray(kernel(A.toarray(), B.toarray(), *rest)).to_numpy())
    assert C.nnz < 50


def test_a_workspace_with_another_fill(compiled):
    kernel = program(
        [
            "C = fl.declare(1, format='csr')",
            "for i in fl.loops():",
            " w = fl.declare(0)",
            " for k, j in fl.loops(): w[j] += A[i, k] * B[k, j]",
            " for j in fl.loops(): C[i, j] = w[j]",
        ],
        "A, B",
    )
    A, B = random((9, 9)), random((9, 9), seed=1)
    assert_same(kernel(A, B).to_numpy(), (A @ B).toarray())


@pytest.mark.parametrize(
    ("body", "total"),
    [
        (["for i, j in fl.loops(): C[()] += A[p[i], j]"], 3),
        (["for i, j in fl.loops():", " if A[i, j] > a: C[()] += 1"], 1),
        (["for i, j in fl.loops(): C[()] += A[i, j] / a"], 1.5),
    ],
)
def test_no_loop_over_the_gaps(compiled, body, total):
    A = fl.from_coords([[0, 7], [HUGE - 1, 5]], [1.0, 2.0], (HUGE, HUGE), format="dcsr")
    assert (
        float(
            program(["C = fl.declare(0.0)", *body], "A, p, a")(
                A, np.array([7, 0, 3]), 1.5 if total == 1 else 2
            )
        )
        == total
    )


@pytest.mark.parametrize("format", ["csr", "lil", "bsr"])
def test_explicit_zeros_survive_a_new_fill(format):
    A = sp.csr_array(([1, 0], [1, 0], [0, 2]), shape=(1, 3))
    A = A if format == "csr" else A.sorted_indices().asformat(format)
    assert fl.asarray(A, dtype=np.float64, fill_value=np.inf).to_numpy().tolist() == [
        [0, 1, np.inf]
    ]


@pytest.mark.parametrize("seed", seeds(3))
def test_a_kernel_checks_a_large_scipy_matrix_as_numpy_does(seed, monkeypatch):
    def outcome(check, matrix):
        try:
            return fl.asarray(check(matrix)).to_numpy().tolist()
        except fl.FormatError as error:
            return str(error)

    monkeypatch.setattr(borrowing, "MIN_ENTRIES", 2)
    rng = np.random.default_rng(seed)
    for _ in range(100):
        A = sp.random_array((9, 7), density=0.25, format=pick(rng, ["csr", "csc"]), rng=rng)
        for _ in range(rng.integers(3)):
            changed = pick(rng, [A.indptr, A.indices])
            changed[rng.integers(len(changed))] = rng.integers(-1, 10)
        assert outcome(borrowing.for_one_call, A) == outcome(borrowing.as_storage, A)
    monkeypatch.delattr(borrowing, "as_storage")
    assert borrowing.for_one_call(
        sp.random_array((9, 7), density=0.3, format="csr", rng=0)
    ).is_borrowed
