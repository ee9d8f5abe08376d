"""An update of a sparse or pending array reaches every name and view."""

import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from tests.helpers import assert_same, pick, seeds

M = np.array([[0.0, 1, 2, 0], [3, 0, 0, 0], [0, 0, 4, 1], [1, 0, 0, 5]])
VIEWS = ["", ".T", "[::-1]", "[:, ::-1]", "[...]", ".copy()", ".reshape(2, 8).reshape(4, 4)"]
VIEWS += [".ravel().reshape(4, 4)", "[[1, 0, 3, 2]]", "[None][0]"]
UPDATES = [" *= 2", " += {}", "[1][0] = 7", "[1:] *= 3", "[0] += 1", "[[0, 2], [1, 1]] += 1"]
UPDATES += ["[2] = {}[:, 1]", "[0, 1] += {}[1, 0]", ".T[0, 1] = 9"]


@pytest.fixture(autouse=True)
def interpreted():
    with fl.options(backend="assembly"):
        yield


@pytest.mark.parametrize("seed", seeds(40))
def test_generated_updates(seed):
    rng = np.random.default_rng(seed)
    format = pick(rng, ["csr", "csc", "coo", "dense", "pending"])
    array = fl.lazy(M) * 1 if format == "pending" else fl.asarray(M, format=format, copy=True)
    ours, numpys = {"v0": array}, {"v0": M.copy()}
    for step in range(1, 7):
        names = [name for name in ours if name[0] == "v"]
        line = f"v{step} = {pick(rng, names)}{pick(rng, VIEWS)}"
        if rng.random() < 0.5:
            line = pick(rng, names) + pick(rng, UPDATES).format(pick(rng, names))
        print(format, line)
        exec(line, ours)
        exec(line, numpys)
    for name in names:
        assert_same(ours[name].to_numpy(), numpys[name])
    assert M.sum() == 17


def test_a_function_updates_its_argument():
    def scale(m):
        m *= 2

    A = fl.asarray(M, format="csr")
    same, doubled, row = fl.asarray(A), fl.lazy(A) * 2, fl.jit(lambda a: a[1])(A)
    scale(A)
    row[1] = 8
    expected = 2 * M + 8 * (np.arange(16) == 5).reshape(4, 4)
    assert A.format == "csr"
    assert_same(same.to_numpy(), expected)
    assert_same(doubled.to_numpy(), 2 * expected)
    with pytest.raises(fl.FormatError, match="broadcast"):
        fl.broadcast_to(A, (2, 4, 4))[0, 0, 0] = 1


def test_elements_are_copies_and_parts_are_views():
    a, z = fl.asarray([1, 2]), fl.asarray([1j, 2j])
    a[0], a[1] = a[1], a[0]
    z.real[0] = 5
    assert a.tolist() == [2, 1] and z.tolist() == [5 + 1j, 2j]


def scramble(S):
    S.indices[:] = 10**9


def prune(S):
    S.data[0] = 0
    S.eliminate_zeros()


def reorder(S):
    S.indices[:2], S.has_sorted_indices = S.indices[1::-1].copy(), False
    S.sort_indices()


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize(
    "change", [scramble, prune, reorder, lambda S: S.resize(2, 2), lambda S: S.setdiag(9)]
)
@pytest.mark.parametrize(
    "wrap",
    [
        fl.asarray,
        fl.lazy,
        lambda S: fl.asarray(S, copy=False),
        lambda S: fl.asarray(S, copy=False).T.T,
        lambda S: fl.compute(fl.lazy(S)),
        lambda S: fl.matrix_transpose(S).T,
        fl.jit(lambda S: S),
        fl.jit(lambda S: S.T.T),
    ],
)
def test_changing_a_matrix_after_wrapping_it(wrap, change):
    S = sp.csr_array(M)
    A = wrap(S)
    change(S)
    try:
        found = (A @ np.arange(A.shape[1])).to_numpy().tolist()
    except (fl.FormatError, fl.ShapeError):
        assert change is scramble or S.shape != M.shape
        return
    allowed = [M] if change is scramble else [M, S.toarray()]
    assert found in [(x @ np.arange(x.shape[1])).tolist() for x in allowed]


def test_changing_the_result_of_to_scipy():
    A = fl.asarray(M, format="csr")
    scramble(A.to_scipy())
    assert_same(A.to_numpy(), M)
