"""`fl.tune`, with made-up times for its candidates."""

import importlib

import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from tests.helpers import MATMUL, assert_same, small_values

tuning = importlib.import_module("finchlite.inspection.tune")
rng = np.random.default_rng(0)
A = small_values(rng, (40, 40), "f8")
matmul = fl.kernel(MATMUL)


@pytest.fixture
def timed(monkeypatch):
    """Each candidate takes a second of the budget, and its calls take what `cost` says."""

    def install(cost):
        tried = []
        monkeypatch.setattr(tuning._Search, "elapsed", property(lambda _: len(tried)))
        monkeypatch.setattr(
            tuning._Search, "turn", lambda _, x: tried.append(text := str(x.notation)) or cost(text)
        )
        return tried

    with fl.options(backend="llvm"):
        yield install


def test_it_climbs_to_the_best(timed, capsys):
    tried = timed(
        lambda text: 1e-3 / (1 + sum(x in text for x in ("_tile", "parallel", "vectorized")))
    )
    best = fl.tune(matmul, A, A, seconds=16)
    source = str(best.notation)
    assert "_tile" in source and len(set(tried)) <= 16
    assert "tuning" in capsys.readouterr().err
    pasted = fl.kernel(source)
    assert pasted.compile(A, A).assembly == best.compile(A, A).assembly
    assert_same(pasted(A, A), A @ A)


@pytest.mark.parametrize("others", [2, 0.99])
def test_the_automatic_schedule_wins_unless_it_is_clearly_beaten(timed, others):
    timed(lambda text: 1e-3 * (1 if text == str(matmul.notation) else others))
    best = fl.tune(matmul.reorder("j", "i").parallelize("j"), A, A, seconds=6)
    assert best.compile(A, A).assembly == matmul.compile(A, A).assembly


def test_a_candidate_with_another_result_is_dropped(timed):
    """A sum that cancels depends on its order."""
    kernel = fl.kernel("def f(x):\n s = 0.0\n for i in fl.loops(): s += x[i]\n return s")
    x = np.tile([1e30, 1, -1e30, 1], 64)
    timed(lambda text: 1e-3 if "vectorized" in text or text == str(kernel.notation) else 1e-4)
    assert fl.tune(kernel, x, seconds=8)(x) == kernel(x)


total = np.zeros(40)


@fl.kernel
def recurrence(A, *, weight=0.5):
    for i in range(1, len(A)):
        for j in range(A.shape[1]):
            A[i, j] += weight * A[i - 1, j]
    for k in fl.loops():
        total[k] += A[0, k]


@pytest.mark.parametrize("wrap", [np.asarray, fl.asarray])
def test_arguments_and_captured_arrays_are_left_alone(timed, wrap):
    timed(lambda text: 1e-4 if "fl.vectorized" in text else 1e-3)
    total[:], mine, theirs = 0, A.copy(), A.copy()
    best = fl.tune(recurrence, wrap(mine), weight=2.0, seconds=7)
    assert (mine == A).all() and not total.any() and "fl.vectorized" in str(best.notation)
    best(mine, weight=2.0), recurrence(theirs, weight=2.0)
    assert_same(mine, theirs)


def test_sparse_operands(timed):
    timed(lambda text: 1e-4 if "parallel" in text else 1e-3)
    S = sp.csr_array(np.tril(A))
    assert_same(fl.tune(matmul, S, A, seconds=5)(S, A).to_numpy(), S @ A)


def test_no_time_and_no_loops():
    with fl.options(backend="assembly"):
        assert fl.tune(matmul, A[:2, :2], A[:2, :2], seconds=0) is matmul
        assert fl.tune(fl.kernel("def f(x): return x + 1"), 1, seconds=1)(1) == 2


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"made by fl\.kernel"):
        fl.tune(fl.jit(np.exp), A)
    with pytest.raises(ValueError, match="seconds"):
        fl.tune(matmul, A, A, seconds=float("nan"))
    with pytest.raises(fl.ShapeError):
        fl.tune(matmul, A, A[:3])
