"""Einsum and array expressions: small inputs that others get wrong, and what a plan promises."""

import dataclasses
import operator
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from finchlite.driver import program
from finchlite.driver.specializer import Specializer
from finchlite.execution import evaluate as execution
from tests.helpers import assert_same, small_values
from tests.test_generated_arrays import assert_agrees

rng = np.random.default_rng(0)
HUGE = 2**40


@pytest.fixture
def interpreted():
    with fl.options(backend="assembly"):
        yield


@pytest.fixture
def kernels(monkeypatch):
    """The scheduled notation of each kernel that is planned from here on."""
    seen, compiled = [], Specializer.program

    def spy(*arguments):
        found = compiled(*arguments)
        if found.request.written.name in ("fused", "contraction"):
            seen.append(str(found.stages.scheduled))
        return found

    monkeypatch.setattr(Specializer, "program", spy)
    monkeypatch.setattr(execution, "_bound", {})
    return seen


def sparse(shape, density=0.2, seed=0):
    return sp.random_array(shape, density=density, format="csr", rng=seed)


def softmax(x, xp=fl):
    e = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return e / xp.sum(e, axis=-1, keepdims=True)


def test_small_einsums(backend):
    A = np.array([[1, 2], [3, 4]])
    assert_same(fl.einsum("ii->", A), np.int64(5))
    assert np.shares_memory(diagonal := fl.einsum("ii->i", A), A) and diagonal.tolist() == [1, 4]
    assert fl.einsum("ti,ti->t", np.ones((3, 2)), np.ones((1, 2))).tolist() == [2, 2, 2]
    x, w = small_values(rng, (5, 2, 3), "f4"), small_values(rng, (2, 3, 4), "f4")
    assert_same(fl.einsum("...ab,abh->...h", x, w), np.einsum("...ab,abh->...h", x, w))
    hundreds = np.array([100, 100], np.int8)
    assert_same(fl.einsum("i,i", hundreds, hundreds, dtype=np.int32), np.int32(20000))
    assert_same(fl.einsum(",ij", 2.0, A), 2.0 * A)


def test_sublists_and_more_than_52_labels(interpreted):
    chain = [np.array([[1.0, n % 2], [0, 1]]) for n in range(60)]
    arguments = [x for n, matrix in enumerate(chain) for x in (matrix, [n, n + 1])]
    assert_same(fl.einsum(*arguments), np.linalg.multi_dot(chain))
    assert_same(fl.einsum(*arguments[:4], [2, ..., 0]), (chain[0] @ chain[1]).T)


def test_the_options_of_einsum(interpreted):
    A, B, C = (small_values(rng, (3, 3), "f8") for _ in range(3))
    assert fl.einsum("ij,jk", A, B, order="F").flags.f_contiguous
    assert fl.einsum("ij->ji", A, order="C").flags.c_contiguous
    assert fl.einsum("ij,jk", A.T, B.T, order="A").flags.f_contiguous
    for optimize in (
        False,
        "greedy",
        ("optimal", 10**6),
        ["einsum_path", (1, 2), (0, 1)],
        [(0, 2), (0, 1)],
    ):
        assert_same(fl.einsum("ij,jk,kl", A, B, C, optimize=optimize), A @ B @ C)
    assert_same(fl.einsum("ij->i", A, dtype=np.int8, casting="unsafe"), A.sum(1).astype(np.int8))
    assert fl.einsum("ij,jk", A, B, format="csr").format == "csr"
    assert fl.einsum("ij,jk", sp.csr_array(A), sp.csr_array(B), format="dense").format == "dense"
    expected = A @ B
    assert fl.einsum("ij,jk", A, B, out=A) is A
    assert_same(A, expected)


def test_semirings(backend):
    @fl.operator(identity=0, associative=True, commutative=True)
    def larger(a, b):
        return max(abs(a), abs(b))

    D = small_values(rng, (5, 5), "f8")
    sums = D[:, :, None] + D
    for reduce in ("min", fl.minimum, fl.min, np.minimum):
        assert_same(fl.einsum("ik,kj->ij", D, D, reduce=reduce, combine="add"), sums.min(1))
    assert_same(fl.einsum("ik,kj->ij", D, D, reduce=larger, combine=fl.add), abs(sums).max(1))
    assert_same(fl.einsum("ik,kj->ij", D, D, reduce="or", combine="and"), (D != 0) @ (D != 0))
    graph = fl.asarray(np.where(D > 0, D, np.inf), format="csr", fill_value=np.inf)
    paths = fl.einsum("ik,kj->ij", graph, graph, reduce="min", combine="add")
    assert (paths.format, paths.fill_value) == ("csr", np.inf)
    assert_same(paths.to_numpy(), (graph.to_numpy()[:, :, None] + graph.to_numpy()).min(1))


M = np.ones((2, 3))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: fl.einsum("i->i", M), fl.ShapeError, r"operand 0 .*\(2, 3\).*'i'"),
        (
            lambda: fl.einsum("ij,jk", M, M),
            fl.ShapeError,
            "'j' has size 3 in operand 0.*2 in operand 1",
        ),
        (lambda: fl.einsum("ii", M), fl.ShapeError, "'i' has both the sizes 2 and 3"),
        (
            lambda: fl.einsum("ij->k", M),
            fl.ShapeError,
            "'k' of the output does not appear in any operand",
        ),
        (lambda: fl.einsum("ij->ii", M), fl.ShapeError, "twice"),
        (lambda: fl.einsum("...j->j", M), fl.ShapeError, "no '...'"),
        (lambda: fl.einsum("i.j", M), ValueError, "not a label"),
        (lambda: fl.einsum("ij,jk", M), ValueError, "2 operands, but 1"),
        (
            lambda: fl.einsum("ij", M, dtype=np.int8),
            fl.DTypeError,
            "operand 0 from float64 to int8",
        ),
        (lambda: fl.einsum("ij->i", M, out=np.ones(3)), fl.ShapeError, "out has"),
        (lambda: fl.einsum("ij->i", M, reduce="subtract"), ValueError, "associative"),
        (lambda: fl.einsum("ij,ij", M, M, optimize=[(0, 5)]), ValueError, "path"),
        (lambda: fl.add(M, M.T), fl.ShapeError, r"\(2, 3\) and \(3, 2\)"),
        (lambda: fl.matmul(M, M), fl.ShapeError, "3 is not 2"),
        (lambda: fl.sum(M, axis=2), fl.ShapeError, "axis 2"),
        (lambda: fl.max(M[:0]), ValueError, "empty"),
        (lambda: fl.reshape(M, (4, -1)), fl.ShapeError, "reshape"),
        (lambda: fl.reshape(M.T, 6, copy=False), ValueError, "needs a copy"),
        (lambda: fl.asarray(M)[0, 7], fl.BoundsError, "index 7"),
        (lambda: fl.bitwise_and(M, M), fl.DTypeError, "cannot take"),
        (lambda: fl.add(M.astype(np.uint8), 300), OverflowError, "300 does not fit"),
        (
            lambda: fl.einsum("i,j", *[np.broadcast_to(1.0, 10**7)] * 2),
            MemoryError,
            r"\(10000000, 10000000\)",
        ),
    ],
)
def test_errors(interpreted, call, error, words):
    with pytest.raises(error, match=words) as caught:
        call()
    assert isinstance(caught.value, fl.FinchError)


def test_small_expressions(backend):
    assert_same(fl.sum([1, 2, 3]), np.int64(6))
    assert_same(fl.sum(np.array([True, True])), np.int64(2))
    hundred = fl.lazy(np.array([100], np.int8))
    assert fl.compute((hundred + hundred) // 2).tolist() == [-28]
    product = fl.lazy(np.ones((1, 3, 1))) * np.ones((2, 3, 5))
    assert product.shape == fl.compute(product).shape == (2, 3, 5)
    x = np.array([[1, np.nan, 3, np.nan], [2, 2, -1, -1]])
    assert_same(fl.argmax(x, axis=1), np.argmax(x, 1))
    assert_same(fl.argmin(x.T), np.argmin(x.T))


def test_long_chains_and_shared_terms(backend):
    x = total = doubled = fl.lazy(np.arange(3.0))
    for _ in range(300):
        total = total + x
    for _ in range(200):
        doubled = doubled + doubled
    assert [y.tolist() for y in fl.compute((total, doubled))] == [
        [0, 301, 602],
        [0, 2.0**200, 2.0**201],
    ]


@pytest.mark.parametrize("dtype", ["f4", "i2", "c16", "bool"])
@pytest.mark.parametrize("axis", [None, 0, (0, 2), -1])
def test_statistics_and_products(interpreted, dtype, axis):
    x = small_values(rng, (3, 4, 5), dtype)
    for name, options in [
        ("mean", {}),
        ("var", {"correction": 1}),
        ("std", {"keepdims": True}),
        ("prod", {}),
    ]:
        assert_agrees(
            getattr(fl, name)(x, axis=axis, **options), getattr(np, name)(x, axis=axis, **options)
        )
    if isinstance(axis, int):
        assert_agrees(fl.vecdot(x, x, axis=axis), np.vecdot(x, x, axis=axis))
        assert_agrees(
            fl.tensordot(x, x, axes=([axis], [axis])), np.tensordot(x, x, ([axis], [axis]))
        )


def test_long_float32_sums_are_accurate():
    x = np.full(2**23 + 5, 0.1, np.float32)
    exact = np.float64(x[0]) * len(x)
    kernel = fl.kernel("def f(x):\n s = 0.0\n for i in fl.loops(): s += x[i]\n return s")
    for total in (
        fl.sum(x),
        fl.vecdot(x, np.ones_like(x)),
        2 * fl.sum(x[5::2]) + 0.5,
        fl.sum(x[5:].reshape(-1, 2), axis=0).sum() + 0.5,
        kernel(x),
    ):
        assert total.dtype == np.float32
        assert abs(total - exact) <= 1e-6 * exact


def test_numpy_in_numpy_out(interpreted):
    x = np.arange(6.0).reshape(2, 3)
    assert type(fl.exp(x)) is np.ndarray and type(fl.sum(x)) is np.float64
    assert all(
        type(y) is fl.Array
        for y in (fl.asarray(x) + x, x + fl.asarray(x), fl.sum(sparse((3, 3))), fl.compute(x))
    )
    a = fl.asarray(x)
    for view in (
        a.T,
        a[::-1, 1:],
        a.reshape(3, 2),
        fl.broadcast_to(a, (2, 2, 3)),
        a[None, 0],
        fl.flip(a),
    ):
        assert np.shares_memory(view.to_numpy(), x)
    a += 1
    assert x[0, 0] == 1
    assert type(np.sum(a)) is type(np.exp(a)) is type(x.T @ a) is type(np.add.reduce(a)) is fl.Array
    assert np.allclose(a, x) and np.concatenate([a, a]).shape == (4, 3)
    assert pickle.loads(pickle.dumps(fl.lazy(x) * 2)).tolist() == (2 * x).tolist()


def test_jit(interpreted):
    W, calls = small_values(rng, (3, 3), "f4"), []

    @fl.jit
    def layer(params, x, scale, axis=0, name="sum"):
        calls.append(axis)
        y = np.abs(x @ W) * scale + params["b"]
        return {"y": y, "total": (getattr(fl, name)(y, axis=axis), x.shape[0])}

    x, b = small_values(rng, (2, 3), "f4"), small_values(rng, 3, "f4")
    for scale, axis in [(2.0, 1), (3.0, 1), (3.0, 0), (4.0, 1)]:
        W += 1
        result, y = layer({"b": b}, x, scale, axis=axis), abs(x @ W) * scale + b
        assert_same(result["y"], y)
        assert_same(result["total"][0], y.sum(axis))
        assert result["total"][1] == 2
    assert calls == [1, 1, 0, 1]
    subtract = fl.jit(lambda a, b: a - b)
    assert not subtract(x, x).any()
    assert_same(subtract(x, 2 * x), -x)
    assert_same(fl.jit(lambda a: subtract(a, 1) * 2)(x), (x - 1) * 2)
    assert_same(fl.compute(subtract(fl.lazy(x), 1)).to_numpy(), x - 1)


def test_a_repeated_call_neither_plans_nor_compiles(monkeypatch):
    A, function = sparse((50, 50)), fl.jit(softmax)

    def work(n, scale):
        x = rng.random((n, n + 1))
        return (
            function(x),
            fl.einsum("ij,kj", x, x),
            fl.compute(fl.lazy(x) * scale + 1),
            fl.divide(A, scale),
            fl.var(x, axis=0),
        )

    work(40, 2.5)
    monkeypatch.setattr(program, "translate", None)
    monkeypatch.setattr(execution.planner, "optimize", None)
    work(57, 3.5)
    monkeypatch.setattr(execution, "bind", None)
    work(57, 4.5)


def test_what_is_fused(kernels):
    x, w = rng.random((70, 90), np.float32), rng.random((90, 50), np.float32)
    np.testing.assert_allclose(fl.jit(softmax)(x), softmax(x, np), rtol=1e-5)
    assert len(kernels) == 1 and kernels.pop().count("fl.exp") == 1
    np.testing.assert_allclose(
        fl.jit(lambda x, w: fl.tanh(x @ w / 30 + w[0]))(x, w), np.tanh(x @ w / 30 + w[0]), rtol=1e-5
    )
    assert len(kernels) == 1 and "_panels" in kernels.pop()
    np.testing.assert_allclose(fl.jit(lambda x, w: fl.sum(x @ w))(x, w), (x @ w).sum(), rtol=1e-5)
    assert "_panels" not in "".join(kernels)


@pytest.mark.parametrize(
    ("spec", "sizes"),
    [
        ("akb,jk->jba", {"a": 70, "k": 30, "b": 90, "j": 24}),
        ("lki,kjl->ji", {"l": 90, "k": 75, "i": 29, "j": 31}),
        ("ik,jk->ij", {"i": 7, "k": 800, "j": 801}),
        ("kli,jlk->ji", {"k": 70, "l": 61, "i": 45, "j": 2}),
        ("kli,jlk->ij", {"k": 70, "l": 61, "i": 45, "j": 2}),
        ("bki,bkj->bij", {"b": 140, "k": 33, "i": 35, "j": 27}),
    ],
)
def test_each_size_class(spec, sizes):
    x, y = (
        small_values(rng, [sizes[label] for label in word], "f4")
        for word in spec[: spec.index("-")].split(",")
    )
    assert_same(fl.einsum(spec, x, y), np.einsum(spec, x, y))


def test_a_broadcast_is_never_formed():
    x = rng.random((300, 40))
    distances = fl.jit(lambda x: fl.sqrt(fl.sum((x[:, None] - x) ** 2, axis=-1)))
    np.testing.assert_allclose(result := distances(x), np.sqrt(((x[:, None] - x) ** 2).sum(-1)))
    tracemalloc.start()
    distances(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * result.nbytes


def test_small_sparse_cases(interpreted):
    lists = fl.asarray([[1], [2]], format="dcsr")
    assert fl.einsum("ij,ik->jk", lists, lists).to_coords()[1].tolist() == [5]
    eye, A = fl.asarray(sp.eye_array(3, format="csr")), fl.asarray(sparse((6, 6)))
    assert float(fl.sum(eye + 1)) == 12
    assert (fl.exp(A).format, fl.exp(A).fill_value, fl.exp(A).nnz) == ("csr", 1, A.nnz)
    holed = fl.asarray([[1, 2], [3, np.nan]], format="csr", fill_value=np.nan)
    assert_same(fl.sum(holed, axis=1).to_numpy(), np.array([3, np.nan]))
    for result in (
        -A,
        A - A,
        A * np.arange(6),
        A / 3,
        A + 2.5,
        A > 0.5,
        A / np.arange(1, 7),
        A[1:5],
        A[::2, ::-1],
        A.astype("f4"),
    ):
        assert result.format == "csr" and result.nnz <= A.nnz
    with np.errstate(all="ignore"):
        assert_same((A / np.arange(6)).to_numpy(), A.to_numpy() / np.arange(6))
    for result in (A + np.ones(6), A @ np.ones((6, 2)), fl.sum(A, axis=0)):
        assert result.format == "dense"
    assert A.T.format == "csc" and A.T.storage.buffers is A.storage.buffers
    corner = fl.asarray(sp.csr_array(([1.0], ([99_999], [99_999])), shape=(100_000, 100_000)))
    assert corner.reshape(10**7, 1000).to_coords()[0].tolist() == [[10**7 - 1], [999]]


def test_a_fill_that_changes_between_calls(interpreted):
    A, function = sparse((5, 5)), fl.jit(lambda A, a, x: (A + a) @ x)
    for a in (0.0, 2.0, 0.0):
        assert_agrees(function(A, a, np.arange(5.0)), (A.toarray() + a) @ np.arange(5.0))


def test_no_time_or_memory_grows_with_an_axis(interpreted):
    x = fl.from_coords([[0, 5, HUGE - 1], [5, HUGE - 1, 0]], [1.0, -2.0, 3.0], (HUGE, HUGE))
    assert float(fl.sum(x * x)) == 14
    assert (x + x.T).nnz == 6 and (x @ x).nnz == 3 and x[5].nnz == 1 and x[1:, ::2].nnz == 1
    assert fl.max(x, axis=1).to_coords()[1].tolist() == [1, 3]
    assert fl.argmin(x, axis=1)[5].item() == HUGE - 1
    rows = fl.sum(x + 1, axis=1)
    assert (rows.fill_value, rows.nnz) == (HUGE, 3)
    assert float(fl.compute(fl.sum(fl.lazy(x) @ x @ x))) == -18


def test_masks_come_before_the_work(kernels):
    n = 200_000
    S, U = fl.asarray(sparse((n, n), 1e-7)), rng.random((n, 3))
    rows, columns = S.to_coords()[0]
    masked = fl.jit(lambda S, U: S * fl.exp(U @ U.T))(S, U)
    np.testing.assert_allclose(
        masked.to_scipy().data, S.to_scipy().data * np.exp(np.vecdot(U[rows], U[columns]))
    )
    A = sparse((300, 300), 0.05)
    np.testing.assert_allclose(float(fl.jit(lambda A: fl.sum(A * (A @ A)))(A)), (A * (A @ A)).sum())
    assert len(kernels) == 2


def test_a_sum_of_many_sparse_operands(interpreted):
    parts = [sparse((7, 7), seed=seed) for seed in range(12)]
    total = fl.jit(lambda parts: sum(parts[1:], parts[0]))(parts)
    assert total.format == "csr"
    assert_agrees(total, sum(parts).toarray())


def test_the_diagonal_of_a_pending_product(interpreted):
    A, B = small_values(rng, (30, 20), "f8"), small_values(rng, (20, 30), "f8")
    assert_same(fl.jit(lambda A, B: np.einsum("ii->i", A @ B + 1))(A, B), np.diag(A @ B) + 1)


def test_equal_results_have_memory_of_their_own(interpreted):
    assert not np.shares_memory(*fl.jit(lambda a: (a * 0, a * 0))(np.ones(3)))


def test_a_captured_matrix_that_is_copied(interpreted):
    S = sp.coo_array(np.eye(3))
    product = fl.jit(lambda x: fl.matmul(S, x))
    for value in (1, 2):
        S.data[:] = value
        assert product(np.ones(3)).tolist() == [value] * 3


@pytest.mark.parametrize("read", [np.median, float, lambda a: a.tolist()[0]])
def test_a_trace_follows_a_captured_array_whose_values_it_read(interpreted, read):
    scale = fl.asarray(np.ones(1))
    scaled = fl.jit(lambda x: x * read(scale))
    for value in (2, 3):
        scale[0] = value
        assert scaled(np.ones(2)).tolist() == [value] * 2


@pytest.mark.parametrize("spread", [np.var, np.std, np.nanvar])
def test_a_variance_never_drops_imaginary_parts(interpreted, spread):
    z = np.array([1j, 3j, 2])
    assert np.isclose(float(spread(fl.asarray(z), dtype=np.complex64)), spread(z))
    with pytest.raises(fl.DTypeError, match="imaginary"):
        spread(fl.asarray(z), dtype=np.float64)


def test_an_update_of_a_traced_array_keeps_its_type(interpreted):
    update = fl.jit(operator.iadd)
    assert_same(update(np.ones(2, "f4"), np.ones(2)), np.full(2, 2, "f4"))
    with pytest.raises(fl.DTypeError):
        update(np.ones(2, "u1"), 0.5)
    with pytest.raises(fl.ShapeError):
        update(np.ones(2), np.ones((3, 2)))


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda a, k: a * 1.0 * (k * k), [3, 2**32]),
        (lambda a, k: a * 10**-k, [4]),
        (lambda a, k: np.clip(a, 0, k), [3, 300]),
        (lambda a, k: a.astype("u8") + k, [1, 2**63 + 1]),
        (lambda a, k: a[:-k].var(ddof=k), [1, 2]),
        (lambda a, k: a[k], [np.int64(2)]),
        (lambda a, k: a < k, [2, 2**70]),
    ],
)
def test_integer_arguments_mean_what_they_do_in_python(interpreted, function, values):
    a, traced = np.arange(7, dtype=np.uint8), fl.jit(function)
    for k in values:
        assert_agrees(traced(a, k), function(a, k))


def test_dataclasses(interpreted):
    Record = dataclasses.make_dataclass("Record", ["w"], frozen=True)
    scaled = fl.jit(lambda a, b: Record(a.w * b.w))
    a = np.array([200], np.uint8)
    for k in (2, 2.0):
        assert_same(scaled(Record(a), Record(k)).w, a * k)


def test_sparse_statistics_and_shared_masks(interpreted):
    x = fl.from_coords([[0, 5, 5], [5, 0, HUGE - 1]], [1.0, 2.0, -3.0], (HUGE, HUGE))
    assert x.var(0).nnz == 3 and x.std(1)[5].item() == pytest.approx((13 / HUGE) ** 0.5)
    U = np.broadcast_to(np.ones(3), (HUGE, 3))
    masked = fl.jit(lambda S, U: (S * (P := U @ U.T), S.T * P))(x, U)
    assert [float(y.sum()) for y in masked] == [0, 0] and masked[1][5, 0].item() == 3


def test_a_long_sparse_row_sums_accurately():
    row = fl.asarray(np.full((2, 10**6), 0.1, np.float32), format="csr")
    np.testing.assert_allclose(row.sum(1).to_numpy(), 1e5, rtol=1e-6)
