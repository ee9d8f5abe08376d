"""The array API standard: names and signatures against array-api-strict, values against NumPy."""

import inspect

import array_api_strict as strict
import ml_dtypes
import numpy as np
import pytest

import finchlite as fl
from tests.helpers import DTYPES, any_layout, assert_same, pick, seeds, small_values
from tests.test_generated_sparse import any_format, holey

#: array-api-strict's own.
LEFT_OUT = {"Device", "__version__"}
M = np.array([[0, 2, 0, -1], [0, 0, 0, 0], [3, 0, 2, 0.5]])


@pytest.fixture(autouse=True)
def interpreted():
    with fl.options(backend="assembly"):
        yield


def values(x):
    return x.to_numpy() if isinstance(x, fl.Array) else np.asarray(x)


def test_every_name_and_parameter():
    for name in set(strict.__all__) - LEFT_OUT:
        if "strict" in name.lower():
            continue
        assert name in fl.__all__
        if inspect.isfunction(standard := getattr(strict, name)):
            own = inspect.signature(getattr(fl, name)).parameters
            for p in inspect.signature(standard).parameters.values():
                if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD):
                    assert own[p.name].kind in (p.kind, p.POSITIONAL_OR_KEYWORD), (name, p)
    x = fl.ones(1)
    members = set(dir(strict.ones(1))) - {"__buffer__", "__weakref__", "__dict__"}
    assert not [n for n in members if (n[0] != "_" or n[1] == "_") and not hasattr(fl.Array, n)]
    assert x.__array_namespace__(api_version="2024.12") is fl
    assert x.__array_namespace__(api_version="2025.12") is fl
    assert fl.__array_api_version__ == "2025.12"
    own, standard = (inspect.signature(y.__dlpack__).parameters for y in (x, strict.ones(1)))
    assert [(p.name, p.kind) for p in own.values()] == [(p.name, p.kind) for p in standard.values()]


def test_several_results_are_a_tuple():
    x = fl.ones(2)
    results = fl.meshgrid(x, x), fl.meshgrid(), fl.broadcast_arrays(x, 1), fl.broadcast_arrays()
    assert [(type(y), len(y)) for y in results] == [(tuple, 2), (tuple, 0)] * 2


def test_broadcast_shapes():
    for shapes in ([], [()], [(2, 1), (3,)], [(1, 0), (4, 1), ()], [[5, 1, 1], (np.int8(2), 1)]):
        assert fl.broadcast_shapes(*shapes) == np.broadcast_shapes(*shapes)
    traced = fl.jit(lambda x, y: np.zeros(fl.broadcast_shapes(x.shape, y.shape)))
    assert [traced(np.ones((n, 1)), np.ones(3)).shape for n in (2, 4)] == [(2, 3), (4, 3)]
    for shapes in ([(2,), (3,)], [(-1,)]):
        with pytest.raises(fl.ShapeError):
            fl.broadcast_shapes(*shapes)


def test_isin():
    n = 2**40
    A = fl.from_coords([[1, 5], [2, 7]], [3, -4], (n, n))
    assert fl.isin(A, [3, 9]).to_coords()[0].tolist() == [[1], [2]]
    assert np.isin(A, [0, 3]).to_coords()[0].tolist() == [[5], [7]]
    assert fl.isin([0, 1, -4], A).tolist() == [True, False, True]
    for x in (M, fl.asarray(M, format="csr")):
        assert_same(values(fl.isin(x, M[2], invert=True)), np.isin(M, M[2], invert=True))
    assert not fl.isin(0, fl.asarray([1, 2], format="coo"))
    assert fl.compute(fl.isin(fl.lazy(M) * 2, 4)).tolist() == (M == 2).tolist()
    assert fl.isin(M.astype(fl.bfloat16), [0.5]).tolist() == (M == 0.5).tolist()

    def count(x):
        total = 0
        for shift in range(len(x)):
            total += fl.isin(x + shift, x[2]).sum()
        return total

    assert fl.jit(count)(M) == sum(np.isin(M + shift, M[2]).sum() for shift in range(3))


#: Each is run in both namespaces. `x` is M, and `v` its last row.
STAY_SPARSE = [
    "xp.concat([x, x[:1, :], x])",
    "xp.concat((x, xp.astype(x, xp.float32)), axis=-1)",
    "xp.concat([x, v], axis=None)",
    "xp.stack([x, -x], axis=1)",
    "xp.unstack(xp.stack([x, x]))[1]",
    "xp.roll(x, -5)",
    "xp.roll(x, (1, 6), axis=(0, 1))",
    "xp.roll(x, 1, axis=(0, 1))",
    "xp.tile(x, (2,))",
    "xp.tile(x, (2, 0, 3))",
    "xp.repeat(x, 2)",
    "xp.repeat(x, xp.asarray([2, 0, 3]), axis=0)",
    "xp.take(x, xp.asarray([3, -4, 3]), axis=1)",
    "xp.take_along_axis(x, xp.asarray([[1], [0], [-1]]), axis=1)",
    "xp.isin(xp.astype(x, xp.int8), xp.asarray([[2], [-1]]))",
    "xp.isin(xp.astype(x, xp.int8), xp.astype(v, xp.int16))",
    "xp.isin(xp.astype(x, xp.int8), 0)",
    "xp.expand_dims(x, axis=(0, -1))",
    "xp.permute_dims(x, (-1, 0))",
    "xp.tril(x, k=1)",
    "xp.triu(x, k=-1)",
    "xp.diff(x, n=2)",
    "xp.diff(x, axis=0, prepend=x, append=x[:1, :])",
    "xp.zeros_like(x, dtype=xp.int8)",
    "xp.ones_like(x)",
    "xp.full_like(x, 2.5)",
    "x[x > 0]",
    "x[xp.asarray([True, False, True])]",
    "x[xp.asarray([2, 0]), xp.asarray([[0], [3]])]",
]
GIVE_DENSE = [
    "xp.count_nonzero(x, axis=1, keepdims=True)",
    "xp.count_nonzero(x)",
    "xp.isin(3, xp.astype(x, xp.int8))",
    "xp.searchsorted(xp.asarray([0.0, 1, 2]), 1.5)",
    "xp.nonzero(x)",
    "xp.unique_counts(x)",
    "xp.sort(xp.unique_values(x))",
]
REFUSE_SPARSE = [
    "xp.sort(x)",
    "xp.sort(x, axis=0, descending=True)",
    "xp.argsort(x, descending=True)",
    "xp.argsort(x, axis=0)",
    "xp.cumulative_sum(x, axis=1, include_initial=True)",
    "xp.cumulative_prod(xp.astype(x, xp.int8), axis=0)",
    "xp.searchsorted(xp.asarray([2.0, -1, 0]), x, side='right', sorter=xp.asarray([1, 2, 0]))",
    "xp.unique_all(x)",
    "xp.unique_inverse(x)",
    "xp.nonzero(x + 1)",
    "xp.tril(x + 1)",
    "xp.concat([x, x + 1])",
]
NEW = [
    "xp.arange(5)",
    "xp.arange(7, 1, -2, dtype=xp.uint8)",
    "xp.arange(0.5, 3)",
    "xp.arange(3, 1)",
    "xp.linspace(0, 1, 4, endpoint=False)",
    "xp.linspace(0, 1j, num=3, dtype=xp.complex64)",
    "xp.eye(2, 4, k=1, dtype=xp.bool)",
    "xp.eye(3)",
    "xp.full((2, 1), True)",
    "xp.full(2, -0.0, dtype=xp.float32)",
    "xp.full((), 2**63, dtype=xp.uint64)",
    "xp.ones((0, 2))",
    "xp.zeros(3, dtype=xp.int16)",
    "xp.asarray(2**64 - 1, dtype=xp.uint64)",
    "xp.asarray([xp.e, xp.pi, xp.inf])[xp.newaxis, ...]",
    "xp.meshgrid(xp.arange(2), xp.arange(3), xp.arange(4))",
    "xp.meshgrid(xp.arange(2), xp.arange(3), indexing='ij')",
]


def run(text, xp, x):
    result = eval(text, {"xp": xp, "x": x, "v": x[2, :]})
    return list(result) if isinstance(result, tuple | list) else [result]


def check(text, results):
    for actual, expected in zip(results, run(text, strict, strict.asarray(M)), strict=True):
        assert isinstance(actual, fl.Array)
        assert_same(values(actual), np.from_dlpack(expected))


@pytest.mark.parametrize("text", STAY_SPARSE + GIVE_DENSE + REFUSE_SPARSE + NEW)
def test_dense(text):
    check(text, run(text, fl, fl.asarray(M)))
    if not any(word in text for word in ("unique", "xp.nonzero", "x[x", "repeat(x, xp")):
        traced = fl.jit(lambda x: run(text, fl, x * 1))
        traced(fl.asarray(M[::-1].copy()))
        check(text, traced(fl.asarray(M)))


@pytest.mark.parametrize("text", STAY_SPARSE + GIVE_DENSE)
def test_sparse(text):
    check(text, results := run(text, fl, fl.asarray(M, format="csr")))
    if text in STAY_SPARSE:
        assert not results[0].format.is_dense


@pytest.mark.parametrize("text", REFUSE_SPARSE)
def test_what_would_be_dense_is_refused(text):
    with pytest.raises(fl.UnsupportedError, match="to_numpy"):
        run(text, fl, fl.asarray(M, format="csr"))


def test_sparse_work_goes_by_entries():
    n = 2**40
    A = fl.from_coords([[0, n - 1], [5, n - 2]], [1.0, 2.0], (n, n))
    A[7, [1, 9]] = [3, 4]
    A[:, 9] = 0
    B = fl.triu(fl.roll(fl.concat([A, fl.zeros_like(A)]), 1, axis=0), k=-n)
    assert [x.tolist() for x in fl.nonzero(B)] == [[1, 8, n], [5, 1, n - 2]]
    assert values(A[[n - 1, 7], [n - 2, 1]]).tolist() == [2, 3]
    assert fl.unique_counts(A[:8]).counts.tolist() == [8 * n - 2, 1, 1]
    assert fl.full((n, n), 7, format="dcsr").fill_value == 7
    assert_same(values(fl.eye(3, 5, k=-1, format="csc")), np.eye(3, 5, -1))


def any_key(rng, shape):
    key, axis, length = [], 0, int(rng.integers(4))
    while axis < len(shape) and rng.random() < 0.9:
        size = shape[axis]
        match rng.integers(9):
            case 0 if size:
                key.append(int(rng.integers(-size, size)))
            case 1 | 2 | 3 if size:
                form = pick(rng, [(length,), (length,), (2, 1), (1,), ()])
                key.append(rng.integers(-size, size, form).astype(pick(rng, ["i1", "i8"])))
            case 4:
                key.append(mask := rng.random(shape[axis : axis + rng.integers(3)]) < 0.6)
                axis += np.ndim(mask) - 1
            case 5:
                key.append(None)
                axis -= 1
            case 6 if not any(item is ... for item in key):
                key.append(...)
                axis += rng.integers(len(shape) - axis + 1) - 1
            case _:
                ends = (pick(rng, [None, None, 0, 1, -1, 9]) for _ in range(2))
                key.append(slice(*ends, pick(rng, [None, None, 2, -1])))
        axis += 1
    return tuple(key)


@pytest.mark.parametrize("seed", seeds(30))
def test_generated_subscripts(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(rng.random() > 0.05, 5, rng.integers(1, 4)))
    dtype = pick(rng, DTYPES)
    expected = small_values(rng, shape, dtype) * (rng.random(shape) < 0.5)
    way, fill = pick(rng, ["dense", "dense", "traced", "coo", "coo"]), pick(rng, [0, 0, 1])
    x = fl.asarray(any_layout(rng, expected))
    x = fl.asarray(x, format="coo", fill_value=fill) if way == "coo" else x
    for _ in range(4):
        print(way, shape, key := any_key(rng, shape))
        try:
            part = expected[key]
        except IndexError:
            with pytest.raises(fl.BoundsError):
                x[key]
            continue
        value = small_values(rng, part.shape[rng.integers(part.ndim + 1) :], dtype)

        def change(x, value, key=key):
            part, x = x[key].copy(), x.copy() if way == "traced" else x
            x[key] = value
            return part, x

        found, x = (fl.jit(change) if way == "traced" else change)(x, value)
        assert_same(values(found).astype(dtype), part)
        expected[key] = value
        assert_same(values(x).astype(dtype), expected)
        assert x.format.is_dense == (way != "coo")


def test_assignment():
    base = M.copy()
    x = fl.asarray(base)
    x[1:][0, 0] = 9
    x[x < 0] = fl.asarray(5)
    x[2] = fl.asarray(M[0], format="coo")
    x[:, 1:] += x[:, :-1]
    assert base.tolist() == [[0, 2, 2, 5], [9, 9, 0, 0], [0, 2, 2, -1]]
    A = fl.asarray(np.where(M == 0, np.nan, M), format="csc", fill_value=np.nan)
    copied = fl.asarray(A, copy=True)
    A[fl.isnan(A)] = 0
    assert (A.format, A.fill_value, A.nnz) == ("csc", 0, 5) and np.isnan(copied.fill_value)

    scaled = fl.jit(lambda x: A * x)
    for value in (7, 8):  # a captured array is held by reference
        A[1, 1] = value
        assert scaled(2.0)[1, 1] == 2 * value

    @fl.jit
    def clamped(x):
        y = fl.zeros_like(x)
        y[1:] = x[:-1]
        y[y > 1] = -7
        return y[:, fl.argmax(x[2])]

    assert clamped(M + np.array([[2], [1], [0]])).tolist() == [0, -7, 1]
    assert clamped(M[::-1].copy()).tolist() == [0, 0, 0]


def assign(x, key, value):
    x[key] = value


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: x[[0, 3]], fl.BoundsError),
        (lambda x: x[np.array([2**64 - 1], np.uint64)], fl.BoundsError),
        (lambda x: x[[0.5]], fl.BoundsError),
        (lambda x: x[[True, False]], fl.BoundsError),
        (lambda x: x[[0, 1], [0, 1, 2]], fl.BoundsError),
        (lambda x: assign(x, [0, 3], 1), fl.BoundsError),
        (lambda x: assign(x, 0, [1, 2]), fl.ShapeError),
        (lambda x: assign(x, 0, 1j), fl.DTypeError),
        (lambda x: assign(x.astype(np.int8), 0, 300), OverflowError),
        (lambda x: assign(x.astype(np.int8), 0, np.nan), ValueError),
        (lambda x: assign(fl.broadcast_to(fl.ones(2), (2, 2)), 0, 1), fl.FormatError),
        (fl.jit(lambda x: assign(x, 3, 1)), fl.BoundsError),
        (lambda x: fl.concat([x, x.T]), fl.ShapeError),
        (lambda x: fl.stack([]), fl.ShapeError),
        (lambda x: fl.repeat(x, -1), ValueError),
        (lambda x: fl.take(x, [12]), fl.BoundsError),
        (lambda x: fl.cumulative_sum(x), fl.ShapeError),
        (lambda x: fl.arange(0, 1, 0), ValueError),
        (lambda x: fl.zeros((2**40, 2**40)), MemoryError),
        (lambda x: fl.zeros(-1), fl.ShapeError),
        (lambda x: fl.ones(2, device="gpu"), ValueError),
        (lambda x: x.__dlpack__(stream=1), ValueError),
        (lambda x: fl.finfo(fl.int8), ValueError),
        (lambda x: x.__array_namespace__(api_version="1999.12"), ValueError),
    ],
)
@pytest.mark.parametrize("format", ["dense", "coo"])
def test_errors_change_nothing(call, error, format):
    x = fl.asarray(M, format=format, copy=True)
    with pytest.raises(error) as caught:
        call(x)
    assert isinstance(caught.value, fl.FinchError)
    assert_same(values(x), M)


def test_numpy_in_numpy_out():
    results = fl.sort(M), fl.concat([M, M]), *fl.nonzero(M), *fl.unique_all(M), fl.take(M, [1])
    assert {type(x) for x in results} == {np.ndarray}


def test_order_among_equals():
    x = np.array([0.0, np.nan, -0.0, 1, np.nan, 0.0])
    assert fl.argsort(x, descending=True).tolist() == [1, 4, 3, 0, 2, 5]
    assert np.signbit(fl.sort(x)).tolist() == [False, True, False, False, False, False]
    assert fl.unique_counts(x).counts.tolist() == [3, 1, 1, 1]
    narrow = x.astype(ml_dtypes.bfloat16)
    assert_same(fl.sort(narrow).astype(float), np.sort(x))
    assert fl.cumulative_sum(np.ones(1000, narrow.dtype))[-1] == 1000


def test_questions_about_types():
    info, theirs = fl.__array_namespace_info__(), strict.__array_namespace_info__()
    for kind in (None, "integral", "numeric", ("bool", "real floating"), "unsigned integer"):
        assert info.dtypes(kind=kind).keys() == theirs.dtypes(kind=kind).keys()
    assert info.default_dtypes().keys() == theirs.default_dtypes().keys()
    assert info.capabilities() == theirs.capabilities()
    assert info.devices() == (fl.ones(1).to_device(info.default_device()).device,)
    for a in DTYPES:
        for b in DTYPES:
            assert fl.result_type(fl.zeros(1, dtype=a), b, 1) == np.result_type(a, b, 1)
            assert fl.can_cast(a, b) == np.can_cast(a, b)
    assert fl.result_type(fl.int8, fl.uint16, fl.float32) == np.float32
    assert type(eps := fl.finfo(fl.complex64).eps) is float and eps == 2**-23
    assert (fl.finfo(fl.bfloat16).bits, fl.iinfo(fl.asarray([1])).min) == (16, -(2**63))
    assert fl.isdtype(fl.bfloat16, ("real floating", fl.int8))


@pytest.mark.parametrize("dtype", ["bool", "complex64", "bfloat16", "float8_e4m3fn"])
def test_dlpack_shares_memory(dtype):
    array = M.astype(dtype)[::-1, ::2]
    back = fl.from_dlpack(fl.asarray(array)).to_numpy()
    assert back.dtype == dtype and np.shares_memory(back, array) and (back == array).all()
    assert not np.shares_memory(fl.from_dlpack(fl.asarray(array), copy=True).to_numpy(), array)
    with pytest.raises(BufferError, match="csr"):
        np.from_dlpack(fl.asarray(M, format="csr"))


def test_an_array_from_dlpack_is_writable():
    fl.from_dlpack(array := np.zeros(3))[1] = 5
    assert array.tolist() == [0, 5, 0]


class OnAnotherDevice:
    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, dl_device=None, copy=None, **options):
        self.copy = copy
        if dl_device != (1, 0) or copy is False:
            raise BufferError("it is not in main memory")
        return M.copy().__dlpack__(**options)


@pytest.mark.parametrize("copy", [None, True])
def test_dlpack_passes_its_options_to_the_producer(copy):
    tensor = OnAnotherDevice()
    assert_same(values(fl.from_dlpack(tensor, device="cpu", copy=copy)), M)
    assert tensor.copy is copy
    for options in ({"copy": copy}, {"device": "cpu", "copy": False}):
        with pytest.raises(BufferError, match="main memory"):
            fl.from_dlpack(tensor, **options)


@pytest.mark.parametrize("copy", [None, False, True])
def test_a_dlpack_producer_that_takes_no_options(copy):
    class Old:
        def __dlpack__(self, stream=None):
            return M.__dlpack__()

    result = fl.from_dlpack(Old(), device="cpu", copy=copy).to_numpy()
    assert (result == M).all() and np.shares_memory(result, M) == (not copy)


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x, c: x[c > 1],
        lambda xp, x, c: x[c[1, ...]],
        lambda xp, x, c: xp.repeat(x, c),
        lambda xp, x, c: x[xp.nonzero(c)[0]],
        lambda xp, x, c: x * xp.asarray(c, dtype=np.float32),
    ],
)
def test_jit_follows_captured_values(function):
    x, captured = np.arange(3.0), np.array([2, 0, 1])
    traced = fl.jit(lambda x: function(fl, x, fl.asarray(captured)))
    for captured[:] in ([2, 0, 1], [0, 2, 2]):
        assert_same(values(traced(x)), function(np, x, captured))


def test_jit_follows_each_captured_sparse_array():
    a = fl.asarray(M, format="csr")
    b = a.copy()
    traced = fl.jit(lambda x: ((fl.asarray(a) - 2 * b) @ x, b))
    traced(np.ones(4))
    b[1, 1] = 50
    product, same = traced(np.ones(4))
    assert (values(product)[1], same[1, 1]) == (-100, 50)


def test_jit_assigns_through_a_whole_view():
    def function(x):
        y = x * 1
        z, y[:][0] = y.astype(float), 5
        return y, z

    assert [y.tolist() for y in fl.jit(function)(np.ones(2))] == [[5, 1], [1, 1]]
    state = fl.zeros(1)
    fl.jit(lambda x: assign(state, 0, 1))(M)
    assert state.tolist() == [1]


def test_more_elements_than_int64_counts():
    n = 2**40
    A = fl.from_coords([[1, 5], [2, n // 2]], [3.0, -4.0], (n, n))
    assert float(np.nanmean(A)) == -1 / n**2
    assert fl.unique_values(A).tolist() == [-4, 0, 3]
    assert (A / fl.max(A, keepdims=True))[1, 2] == (A / fl.max(A))[1, 2] == 1
    assert (fl.prod(A), fl.prod(A[1] - 1), fl.prod(A[1] / 4 + 1)) == (0, -2, 1.75)
    for call in (lambda: fl.roll(A, 3), lambda: fl.take(A, [0]), lambda: fl.tile(A, (2**20, 1))):
        with pytest.raises(fl.UnsupportedError):
            call()


def test_python_numbers_have_to_fit_their_place():
    A = fl.asarray(M, dtype=np.int8, format="csr")
    with pytest.raises(OverflowError):
        A[A > 2] = 300
    assert fl.full(1, 10**20, dtype=fl.float64).tolist() == [1e20]
    assert not np.isclose(A + np.int8(-128), 127, atol=2)[0, 0]


@pytest.mark.parametrize("seed", seeds(12))
def test_parts_of_any_format(seed):
    rng = np.random.default_rng(seed)
    array, format = holey(rng, (5, 4), "f4", fill := pick(rng, [0, 0, 1])), any_format(rng, 2)
    A, axis = fl.asarray(array, format=format, fill_value=fill), format.order[0]
    assert_same(values(fl.take(A, [3, 0, -1, 3], axis=axis)), np.take(array, [3, 0, -1, 3], axis))
    if not fill:
        assert_same(values(fl.triu(A, k=seed % 3 - 1)), np.triu(array, seed % 3 - 1))
