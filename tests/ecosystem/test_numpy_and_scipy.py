"""NumPy's functions reach finchlite, and SciPy's solvers take an `Array`."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as solvers

import finchlite as fl
from finchlite.functions.numpy_functions import FUNCTIONS

M = np.array([[0, 2.26, 0, -1], [0, 0, 0, 0], [3, 0, 2, 0.5]])
GAPS = np.where(M == 0, np.nan, M)
CALLS = """
sum(x, 1); prod(x + 1); min(x); max(x, axis=0, keepdims=True); amin(x, 0); amax(x); any(x, 1)
all(x); mean(x, 0); var(x, ddof=1); std(x, 1); argmin(x); argmax(x, 1); count_nonzero(x, 0)
einsum('ij,kj', x, x); dot(M.T, x); inner(x, M); outer(x[0], M); vdot(x, M); tensordot(x, M, 2)
matmul(M, x.T); add.reduce(x); exp(x); linalg.norm(x); linalg.norm(x, axis=1)
trace(x, 1); diagonal(x, -2); transpose(x); matrix_transpose(x); swapaxes(x, 0, 1); ravel(x)
moveaxis(x, 0, 1); flip(x, 0); squeeze(x[:1]); expand_dims(x, 0); reshape(x, (2, 6)); copy(x)
broadcast_to(x, (2, 3, 4)); broadcast_arrays(x, M)[0]; astype(x, 'i1'); real(x); imag(x)
concatenate([M, x], 1); stack([x, x], -1); vstack([x, x[0]]); hstack([x, x]); unstack(x)[2]
roll(x, 1, 0); repeat(x, 2, 1); tile(x, 2); take(x, [1, 8]); diff(x, 1, 0); tril(x); triu(x, 1)
take_along_axis(x, M.argsort(1), 1); where(x > 0, x, 0); clip(x, 0, 2); round(x, 1); around(x)
zeros_like(x); ones_like(x, int, shape=(2,)); full_like(x, 3); empty_like(x) * 0; isclose(x, 2)
atleast_1d(x); atleast_2d(x[0]); meshgrid(x[0], x[2])[1]; nan_to_num(gaps, nan=3)
pad(x, 1); pad(x, (0, 2), constant_values=(1, 2))
tile(x, reps=2); sum(a=x); reshape(x, 12, order='C'); dot(x.astype('i1'), 100)
nansum(gaps, 1); nanprod(gaps); nanmin(gaps, 1); nanmax(gaps, 0); nanmean(gaps, 1)
nanvar(gaps, 0, ddof=1); nanstd(gaps); diag(x, 1); kron(x, x); linalg.matrix_power(x[:, :3], 2)
linalg.norm(x, 1); linalg.norm(x, -inf, (1, 0), True); linalg.norm(x, 3, 0); isin(x, [2, 3])
linalg.vector_norm(x, ord=1); linalg.matrix_norm(x, ord=inf); linalg.cross(x[:, :3], M[2, 1:])
linalg.vecdot(x, M); linalg.matmul(x, M.T); linalg.tensordot(x, M); linalg.matrix_transpose(x)
"""
NOT_TRACED = """
nonzero(x)[1]; where(x)[0]; unique(gaps); unique(x, return_counts=True)[1]; unique_counts(x)[1]
sort(unique_values(x)); nanargmin(gaps, 0); nanargmax(gaps); allclose(x, M); array_equal(x, x + 1)
shape(x); ndim(x); size(x, 1); iscomplexobj(x); isrealobj(x); result_type(x, 1j).itemsize
can_cast(x, 'f4')
"""
DENSE_ONLY = """
sort(x, None); argsort(x, 0, kind='stable'); cumsum(x); cumprod(x, 1); searchsorted([0, 1], x)
cumulative_sum(x, axis=0); cumulative_prod(x, axis=1); unique_all(x)[1]; unique_inverse(x)[1]
nancumsum(where(x, x, nan), 1); nancumprod(x); lib.stride_tricks.sliding_window_view(x, 2, 1)
"""


def each(*texts):
    return [call.strip() for call in "".join(texts).replace("\n", ";").split(";") if call]


def run(call, x, gaps):
    return eval(call, vars(np) | {"x": x, "gaps": gaps, "M": M})


def test_every_function_is_tried():
    tried = set(re.findall(r"(\w+)\(", CALLS + NOT_TRACED + DENSE_ONLY))
    assert not {function.__name__ for function in FUNCTIONS} - tried


@pytest.mark.filterwarnings("ignore:(All-NaN|Mean of empty|Degrees of freedom):RuntimeWarning")
@pytest.mark.parametrize("call", each(CALLS, NOT_TRACED, DENSE_ONLY))
def test_numpy_reaches_finchlite(call):
    """NumPy itself could read neither a sparse array nor a traced one."""
    expected, results = np.asarray(run(call, M, GAPS)), []
    with fl.options(backend="assembly"):
        if call not in each(DENSE_ONLY):
            x, gaps = fl.asarray(M, format="csr"), fl.asarray(GAPS, format="csr", fill_value=np.nan)
            results.append(run(call, x, gaps))
        if call not in each(NOT_TRACED) and "unique" not in call:
            results.append(fl.jit(lambda x, gaps: run(call, x, gaps))(M, GAPS))
        for result in results or [run(call, fl.asarray(M), None)]:
            result = result.to_numpy() if isinstance(result, fl.Array) else np.asarray(result)
            np.testing.assert_allclose(result, expected, rtol=1e-12, strict=True)


def test_operators_of_numpy_give_way():
    with fl.options(backend="assembly"):
        A = fl.asarray(M.T, format="csr")
        np.testing.assert_allclose((M @ A).to_numpy(), M @ M.T)
        assert (M.T * A).format == "csr"
    with pytest.raises(fl.UnsupportedError, match="to_numpy"):
        np.linalg.svd(A)
    assert np.median(fl.asarray(M)) == 0


def test_scipy_solvers():
    S = sp.diags_array([-1.0, 4, -1], offsets=[-1, 0, 1], shape=(40, 40), format="csr")
    A, b = fl.asarray(S), np.arange(40.0)
    for solve in (solvers.cg, solvers.gmres, solvers.bicgstab, solvers.minres, solvers.bicg):
        x, status = solve(A, b, rtol=1e-12)
        assert status == 0
        np.testing.assert_allclose(S @ x, b, atol=1e-6)
    np.testing.assert_allclose(S @ solvers.lsqr(A, b, atol=0, btol=0)[0], b, atol=1e-6)
    operator = solvers.LinearOperator(A.shape, A.matvec, A.rmatvec)
    np.testing.assert_allclose(operator.H @ np.eye(40, 2), S[:, :2].toarray())
    np.testing.assert_allclose(solvers.eigsh(A, 2)[0], np.linalg.eigvalsh(S.toarray())[-2:])
    with fl.options(backend="assembly"):
        operator = solvers.aslinearoperator(fl.asarray(Z := M + 1j * M[::-1], format="csc"))
        np.testing.assert_allclose(operator.H @ Z, Z.conj().T @ Z)
