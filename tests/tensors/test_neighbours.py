"""The sparse arrays of pydata's `sparse` and of PyTorch, as operands."""

import ml_dtypes
import numpy as np
import pytest
import sparse

import finchlite as fl
from finchlite.errors import DTypeError, FinchError, FormatError, UnsupportedError
from tests.helpers import assert_same, run_python

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .*:UserWarning")
HUGE = 2**30
MATRIX = np.array([[0.0, 2, 0, 0], [3, 0, 0, 4], [0, 0, 0, 0], [0, 5, 6, 0]])


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["sparse", "torch"])
def coo(request):
    """Makes a COO array of each package."""
    if request.param == "sparse":
        return lambda coords, values, shape: sparse.COO(np.array(coords), np.array(values), shape)
    torch = pytest.importorskip("torch")
    return lambda coords, values, shape: torch.sparse_coo_tensor(
        torch.tensor(np.array(coords)), torch.tensor(np.array(values)), shape
    )


def sample(shape, fill=0):
    rng = np.random.default_rng(0)
    return np.where(rng.random(shape) < 0.4, rng.integers(1, 7, shape), fill).astype(float)


def matrix_in(coo):
    return coo(MATRIX.nonzero(), MATRIX[MATRIX != 0], MATRIX.shape)


@pytest.mark.parametrize("kind", ["coo", "gcxs", "dok"])
@pytest.mark.parametrize("shape", [(), (7,), (4, 5), (0, 3), (2, 3, 4)])
@pytest.mark.parametrize("fill", [0, np.nan])
def test_pydata(kind, shape, fill):
    dense = sample(shape, fill)
    given = sparse.COO.from_numpy(dense, fill_value=fill).asformat(kind)
    array = fl.asarray(given)
    assert_same(array.to_numpy(), dense)
    if shape:
        assert array.nnz == given.nnz
        assert_same(array.fill_value, np.float64(fill))


@pytest.mark.parametrize(
    ("shape", "axes", "format"),
    [((4, 5), (0,), "csr"), ((4, 5), (1,), "csc"), ((2, 3, 4, 5), (1, 3), "coo")],
)
@pytest.mark.parametrize("index_type", [np.uint8, np.int32, np.uint64])
def test_compressed_axes(shape, axes, format, index_type):
    given = sparse.GCXS.from_numpy(dense := sample(shape), compressed_axes=axes)
    given.indices, given.indptr = (x.astype(index_type) for x in (given.indices, given.indptr))
    array = fl.asarray(given)
    given.data[:] = 0
    assert array.format == format
    assert_same(array.to_numpy(), dense)


@pytest.mark.parametrize(
    ("kind", "name", "value", "cause"),
    [
        ("coo", "coords", np.full((2, 5), 4), "at least 0 and less than"),
        ("coo", "data", np.ones(2), "2 values"),
        ("gcxs", "indptr", np.array([0, 3, 1, 3, 5]), "ascend"),
        ("gcxs", "indptr", np.array([0, 1, 3, 3, 9]), "describe 9"),
        ("gcxs", "indices", np.full(5, -1), "at least 0 and less than"),
        ("gcxs", "data", np.ones(6), "6 values"),
        ("dok", "data", {(0, 9): 1.0}, "at least 0 and less than"),
        ("dok", "data", {(0,): 1.0}, "2 indices"),
    ],
)
def test_bad_pydata_storage(kind, name, value, cause):
    given = sparse.COO.from_numpy(MATRIX).asformat(kind)
    setattr(given, name, value)
    with pytest.raises(FormatError, match=cause):
        fl.asarray(given)


@pytest.mark.parametrize("layout", ["csr", "csc", "bsr", "bsc"])
@pytest.mark.parametrize("batch", [(), (2, 3)])
@pytest.mark.parametrize("trailing", [(), (2,)])
@pytest.mark.parametrize("scale", [1, 0])
def test_compressed_torch(torch, layout, batch, trailing, scale):
    # Each matrix of a batch must have as many entries as the others.
    mask = (sample((4, 6)) != 0).reshape(4, 6, *[1] * len(trailing))
    dense = scale * mask * (sample((*batch, 4, 6, *trailing)) + 1)
    given = torch.tensor(dense).to_sparse(
        layout=getattr(torch, f"sparse_{layout}"),
        blocksize=(2, 3) if layout[0] == "b" else None,
        dense_dim=len(trailing),
    )
    array = fl.asarray(given)
    assert array.nnz == given.values().numel()
    if dense.ndim == 2:
        assert array.format == (layout if layout[0] == "c" else "coo")
    assert_same(array.to_numpy(), dense)


@pytest.mark.parametrize("sparse_rank", [0, 1, 2, 3])
@pytest.mark.parametrize("count", [0, 9])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
def test_hybrid_torch_with_duplicates(torch, sparse_rank, count, dtype):
    shape, rng = (2, 3, 2), np.random.default_rng(0)
    coords = torch.tensor(rng.integers(0, 2, (sparse_rank, count)))
    values = torch.tensor(sample((count, *shape[sparse_rank:])))
    expected = torch.sparse_coo_tensor(coords, values, shape).to_dense().numpy()
    array = fl.asarray(torch.sparse_coo_tensor(coords, values.to(getattr(torch, dtype)), shape))
    assert_same(array.to_numpy(), expected.astype(getattr(ml_dtypes, dtype, dtype)))


@pytest.mark.parametrize(
    ("pointers", "indices", "cause"),
    [
        ([0, 2, 1], [0, 1], "ascend"),
        ([0, 1, 3], [0, 1], "describe"),
        ([0, 1, 2], [0, 7], "but one is 7"),
    ],
)
@pytest.mark.parametrize("block", [(), (1, 1)])
def test_bad_torch_storage(torch, pointers, indices, cause, block):
    make = torch.sparse_bsr_tensor if block else torch.sparse_csr_tensor
    given = make(pointers, indices, torch.ones(2, *block), (2, 2), check_invariants=False)
    with pytest.raises(FormatError, match=cause):
        fl.asarray(given)


def test_a_gradient_is_refused_as_for_a_dense_tensor(torch):
    dense = torch.tensor(MATRIX)
    for given in (dense.clone(), dense.to_sparse(), dense.to_sparse_csr()):
        given.requires_grad_()
        with pytest.raises(DTypeError, match="as_torch"):
            fl.asarray(given)
        with pytest.raises(FinchError):
            fl.jit(lambda A: fl.sum(A))(given)
        assert fl.asarray(given.detach()).to_numpy().sum() == 20


def test_array_functions_stay_sparse(coo):
    A = coo([[5, HUGE - 1], [7, 0]], [2.0, 3.0], (HUGE, HUGE))
    assert fl.sum(A).item() == 5
    assert (fl.asarray(A) * A).to_coords()[1].tolist() == [4, 9]
    with pytest.raises(FormatError, match="needs a copy"):
        fl.asarray(A, copy=False)


def test_kernels(coo):
    @fl.kernel
    def total(A):
        s = 0.0
        for i, j in fl.loops():
            s += A[i, j]
        return s

    @fl.kernel
    def double(A):
        for i, j in fl.loops():
            A[i, j] *= 2

    assert total(coo([[5], [7]], [2.0], (HUGE, HUGE))) == 2
    assert total(coo([[5], [7]], [3.0], (HUGE, HUGE))) == 3
    with pytest.raises(FormatError, match="updated in place"):
        double(matrix_in(coo))


def test_jit_stays_sparse_and_sees_new_values(coo, traces):
    square = fl.jit(lambda A: (A * A, fl.sum(A)))
    for value in (2.0, 3.0):
        result, total = square(coo([[5], [7]], [value], (HUGE, HUGE)))
        assert (result.to_coords()[1].tolist(), total.item()) == ([value**2], value)
    assert len(traces) == 1


def test_jit_with_a_loop(coo):
    @fl.jit
    def power(A, x, steps):
        B = A * 2
        for _ in range(steps):
            x = B @ x
        return x

    expected = np.linalg.matrix_power(2 * MATRIX, 3) @ np.ones(4)
    assert_same(np.asarray(power(matrix_in(coo), np.ones(4), 3)), expected)


def test_jit_tells_dense_tensors_from_sparse_ones(torch):
    double, dense = fl.jit(lambda A: A * 2), torch.tensor(MATRIX)
    for given in (dense.to_sparse(), dense, dense.to_sparse_csr(), dense.to_sparse()):
        result = fl.asarray(double(given))
        assert result.format.is_dense == (given is dense)
        assert_same(result.to_numpy(), 2 * MATRIX)


def test_jit_refuses_an_update(coo):
    @fl.jit
    def double(A):
        A *= 2

    with pytest.raises(FinchError, match="cannot be updated in place"):
        double(matrix_in(coo))


def test_neither_package_is_imported():
    code = (
        "import sys, finchlite as fl; fl.asarray([1]); print({'torch', 'sparse'} & {*sys.modules})"
    )
    assert run_python(code).strip() == "set()"


def test_a_refusal_names_to_scipy_where_it_works():
    with pytest.raises(UnsupportedError, match=r"to_scipy\(\).*to_numpy\(\)"):
        np.asarray(fl.asarray(MATRIX, format="csr"))
    for options in ({"fill_value": 2}, {"dtype": ml_dtypes.bfloat16}):
        with pytest.raises(UnsupportedError, match=r"csr; call to_numpy\(\)"):
            np.asarray(fl.asarray(MATRIX, format="csr", **options))
