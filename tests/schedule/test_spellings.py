"""The many ways to write a contraction get one schedule, and near misses keep their values."""

import numpy as np
import pytest

import finchlite as fl
from finchlite.driver.pipeline import analyse
from finchlite.schedule.analysis.size_classes import SizeClass
from tests.helpers import assert_same, small_values

HEAD = """
def f(A, B):
    m, depth = A.shape
    n = B.shape[1]
    C = fl.declare(1, shape=(m, n))
"""
CELLS = "    for i in range(m):\n        for j in range(n):\n"
TERMS = "for k in range(depth):"


def kernel_text(*lines, loops=CELLS):
    return HEAD + loops + "".join(f"{12 * ' '}{line}\n" for line in lines) + "    return C"


SPELLINGS = {
    "ranges": (kernel_text(TERMS, " C[i, j] += A[i, k] * B[k, j]"), lambda a, b: 1 + a @ b),
    "a scalar sum": (
        kernel_text("s = 0.0", TERMS, " s += A[i, k] * B[k, j]", "C[i, j] = s"),
        np.matmul,
    ),
    "a first value": (
        kernel_text("C[i, j] = 2 * j", TERMS, " C[i, j] += A[i, k] * B[k, j]"),
        lambda a, b: a @ b + 2 * np.arange(b.shape[1]),
    ),
    "named terms": (
        kernel_text("s = 0.0", TERMS, " d = A[i, k] - B[k, j]", " s += d * d", "C[i, j] = s"),
        lambda a, b: ((a[:, :, None] - b) ** 2).sum(1),
    ),
    "a hoisted read": (
        kernel_text(
            "a = A[i, k]",
            "for j in range(n): C[i, j] += a * B[k, j]",
            loops=f"    for i in range(m):\n        {TERMS}\n",
        ),
        lambda a, b: 1 + a @ b,
    ),
}


def operands(depth=7):
    rng = np.random.default_rng(0)
    return small_values(rng, (11, 7), "f8"), small_values(rng, (depth, 13), "f8")


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_gets_the_recipe_and_its_size_classes(name):
    (text, expected), (A, B) = SPELLINGS[name], operands(depth=9)
    with fl.options(backend="assembly"):
        compiled = fl.kernel(text).compile(A, B)
    assert_same(compiled(A, B), expected(A, B[:7]))
    assert "_panels" in str(compiled.notation)
    with pytest.raises(fl.BoundsError, match="B"):
        compiled(A, B[:6].copy())
    assert compiled(A, B[:6, :0].copy()).shape == (11, 0)

    deep = [fl.BufferizedNDArray.from_numpy(np.empty(s)) for s in ((8, 2**16), (2**16, 8))]
    variants = analyse(fl.notation.parse(text), [x.ftype for x in deep], None, None).variants
    ((_, size_class),) = variants.choose(deep, any_size=False)[0].size_classes
    assert size_class == SizeClass("depth", 8, is_deep=True)


def test_sizes_that_do_not_fit_are_no_error_if_nothing_is_read():
    text = kernel_text("for k in range(B.shape[0]):", " C[i, j] += A[i, k] * B[k, j + 1]")
    with fl.options(backend="assembly"):
        assert_same(fl.kernel(text)(operands()[0], np.ones((0, 13))), np.ones((11, 13)))


@pytest.mark.parametrize(
    "lines",
    [
        ("C[i, j] = C[i, 0]", TERMS, " C[i, j] += A[i, k] * B[k, j]"),
        ("C[i, 0] = 3", TERMS, " C[i, 0] += A[i, k] * B[k, j]"),
        ("C[i, j] = 3", TERMS, " C[i, n - 1 - j] += A[i, k] * B[k, j]"),
        ("c = C[i, j]", TERMS, " C[i, j] += c * A[i, k] * B[k, j]"),
        ("a = 1.0", TERMS, " C[i, j] += a * B[k, j]", " a = A[i, k]"),
        ("for k in range(9):", " C[i, j] += A[i, k] * B[k, j] if k < depth else 1"),
    ],
)
def test_near_misses(lines):
    kernel, arrays = fl.kernel(kernel_text(*lines)), operands()
    with fl.options(backend="notation"):
        expected = kernel.as_written()(*arrays)
    with fl.options(backend="assembly"):
        assert_same(kernel(*arrays), expected)
