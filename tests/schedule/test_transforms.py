import numpy as np
import pytest

import finchlite as fl
from tests.helpers import MATMUL, assert_same

matmul = fl.kernel(MATMUL)


def nest(statement, inner="range(1, 7)"):
    return fl.kernel(f"""
    def f(A, p):
        s = 0
        for i in range(1, 7):
            for j in {inner}:
                {statement}
        return s
    """)


TRANSFORMS = {
    "reorder": lambda k: k.reorder("j", "i"),
    "tile": lambda k: k.tile(i=2, j=4),
    "outer": lambda k: k.parallelize("i"),
    "inner": lambda k: k.vectorize("j"),
}


@pytest.mark.parametrize(
    ("statement", "legal"),
    [
        ("A[i, j] *= 2", "reorder tile outer inner"),
        ("A[i, j] += A[i - 1, j]", "reorder tile inner"),
        ("A[i, j] += A[i, j - 1]", "reorder tile outer"),
        ("A[i, j] += A[i - 1, j + 1]", "inner"),
        ("A[i, j] = A[j, i]", ""),
        ("A[0, 2 * j] = A[0, 2 * j + 1] + i", "reorder tile inner"),
        ("A[0, p[j]] += 1", "reorder tile"),
        ("A[i, p[j]] = j", "reorder tile outer"),
        ("s += A[i, j]", "reorder tile outer inner"),
        ("A[0, 0] -= i * j", "reorder tile outer inner"),
        ("s = A[i, j]", ""),
        ("s = 2 * s + A[i, j]", ""),
        ("s += A[i, j]; A[i, j] = s", ""),
        ("s += A[i, j]; s *= 2", ""),
        ("t = A[i, j]; A[i, j] = t * t", "reorder tile outer inner"),
    ],
)
def test_exactly_the_legal_transforms_are_accepted(statement, legal):
    kernel, p = nest(statement), np.arange(16) % 3
    expected = np.arange(256).reshape(16, 16)
    result = fl.notation.interpret(kernel.notation, expected, p)
    for name, transform in TRANSFORMS.items():
        if name in legal.split():
            A = np.arange(256).reshape(16, 16)
            with fl.options(backend="assembly"):
                assert transform(kernel)(A, p) == result
            assert_same(A, expected)
        else:
            with pytest.raises(fl.ScheduleError, match="dependence") as caught:
                transform(kernel)
            assert statement in str(caught.value)


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (lambda: matmul.reorder("i", "z"), "no loop 'z'"),
        (lambda: matmul.reorder("i", "i"), "none twice"),
        (lambda: matmul.tile(i=0), "needs an integer"),
        (lambda: matmul.unroll(i=2.5), "needs an integer"),
        (lambda: matmul.unroll(i=64, j=64), "copies"),
        (lambda: matmul.parallelize("k"), "dependence"),
        (lambda: matmul.vectorize("j").vectorize("i"), "inner loop j is already vectorized"),
        (lambda: matmul.tile(i=4).reorder("i", "i_tile"), "depends on i_tile"),
        (lambda: nest("s += 1", "range(i)").reorder("j", "i"), "range of j depends on i"),
        (lambda: nest("s += 1", "range(s)").reorder("j", "i"), "range of j depends on s"),
        (lambda: nest("w = fl.declare(0)").vectorize("j"), "its own copy of w"),
        (lambda: nest("A[i, j] += A[i, j - 1]", "fl.parallel(range(1, 7))"), "dependence"),
    ],
)
def test_refusals(schedule, message):
    with pytest.raises(fl.ScheduleError, match=message):
        schedule()


def test_an_update_that_narrows_keeps_its_order():
    kernel = nest("A[0, 0] = max(A[0, 0], p[j] * 100)")
    A, p = np.zeros((1, 1), np.int8), np.arange(8)
    with pytest.raises(fl.ScheduleError, match="dependence"):
        kernel.vectorize("j")(A, p)
    kernel(A, p)
    assert np.int64(600).astype(np.int8) == A


def test_a_scheduled_kernel_runs_as_scheduled():
    A, B = np.arange(300.0).reshape(15, 20), np.arange(380.0).reshape(20, 19)
    kernel = matmul.reorder("i", "j", "k").tile(i=8, j=16).parallelize("i_tile").unroll(k=2)
    assert_same(kernel(A, B), A @ B)
    loops = [x.strip() for x in str(kernel.compile(A, B).notation).splitlines() if "for " in x]
    assert [line.split()[1] for line in loops] == ["i_tile", "j_tile", "i", "j", "k"]
    assert "fl.parallel" in loops[0]
    assert "fl.unrolled" in loops[-1]
    assert "for i, k, j in fl.loops()" in str(matmul.notation)


def test_a_parallel_sum_does_not_depend_on_the_threads():
    total = fl.kernel("def f(x):\n s = 0.0\n for i in fl.loops(): s += x[i]\n return s")
    x = np.random.default_rng(0).random(1_000_003, np.float32)
    results = set()
    for threads in (1, 2, 7):
        with fl.options(threads=threads):
            results.add(total(x))
    assert len(results) == 1
    np.testing.assert_allclose(results.pop(), x.sum(dtype=np.float64), rtol=1e-6)
