"""The loops of a large call are grouped by its strides, in kernels as in plans."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import finchlite as fl
from finchlite.schedule.regroup import arrange
from tests.helpers import assert_same, laid_out, pick, seeds, small_values

CONVOLUTION = """
def convolve(X, W):
    Y = fl.declare(0, shape=(X.shape[0], W.shape[0], (X.shape[2] - 3) // {0} + 1, X.shape[3] - 2))
    for n, f, c, r, s in fl.loops():
        for h in range(Y.shape[2]):
            for w in range(Y.shape[3]):
                Y[n, f, h, w] += X[n, c, {0} * h + r, w + s] * W[f, c, r, s]
    return Y"""


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(arrange, "MIN_STEPS", 1)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution_is_one_product(native, stride):
    rng = np.random.default_rng(0)
    X, W = small_values(rng, (2, 8, 17, 14), "f4"), small_values(rng, (16, 8, 3, 3), "f4")
    windows = sliding_window_view(X, (3, 3), (2, 3))[:, :, ::stride]
    kernel = fl.kernel(CONVOLUTION.format(stride))
    for _ in range(2):
        assert_same(kernel(X, W), np.einsum("nchwrs,fcrs->nfhw", windows, W))
    report = fl.explain(kernel, X, W)
    assert "for c_r_s_block in" in report.stages["notation"]
    assert any(x.startswith("Loops: ") for x in report.remarks)


def test_a_subscript_out_of_range_is_still_an_error(any_size):
    X, W = np.ones((1, 2, 5, 5)), np.ones((6, 2, 4, 3))
    with fl.options(backend="assembly"), pytest.raises(fl.BoundsError, match="X"):
        fl.kernel(CONVOLUTION.format(1))(X, W)


def test_sizes_that_disagree_are_still_an_error(any_size):
    kernel = fl.kernel("def f(A, B):\n for i, j in fl.loops(): A[i, j] += B[i, j]")
    with fl.options(backend="assembly"), pytest.raises(fl.ShapeError, match="on index i"):
        kernel(np.ones((2, 6)), np.ones((3, 4)))


def any_kernel(rng):
    """One nest with affine subscripts, and the shapes of its arguments."""
    sizes = dict(zip("ijkl", rng.integers(1, 6, rng.integers(2, 5)).tolist(), strict=False))
    starts = {x: pick(rng, [0, 0, 0, 1]) for x in sizes}
    shapes = {}

    def access(name, is_bare=False):
        axes = list(rng.permutation(list(sizes))[: rng.integers(1, len(sizes) + 1)])
        axes = sorted(axes) if rng.random() < 0.6 else axes
        other = pick(rng, list(sizes))
        forms = ["{}"] * 6 + ([] if is_bare else ["{} + 1", "2 * {}", f"{{}} + {other}", "6 - {}"])
        texts = [pick(rng, forms).format(x) for x in axes]
        own = [
            sizes[x] + starts[x] if text == x else 13 for x, text in zip(axes, texts, strict=True)
        ]
        shapes[name] = own
        return f"{name}[{', '.join(texts)}]"

    value = f"{access('A')} {pick(rng, '**+')} {access('B')}"
    target = access("C", is_bare=rng.random() < 0.8)
    value += pick(rng, ["", "", "", " * a", f" + {pick(rng, list(sizes))}", f" - {target}"])
    loops = [
        f"for {x} in range({starts[x]}, {starts[x] + sizes[x]}):"
        for x in rng.permutation(list(sizes))
    ]
    lines = [*loops, f"{target} {pick(rng, ['+=', '+=', '='])} {value}"]
    start = pick(rng, ["", "", " C[...] = 1\n"])
    body = "\n".join(" " * depth + line for depth, line in enumerate(lines, 1))
    return f"def f(A, B, C, a):\n{start}{body}", shapes


def check_kernel(seed, backend):
    rng = np.random.default_rng(seed)
    text, shapes = any_kernel(rng)
    kernel, layouts = fl.kernel(text), ["C", "C", "C", "F", "reversed", "stepped"]
    A, B, C = (laid_out(small_values(rng, shapes[x], "i8"), pick(rng, layouts)) for x in "ABC")
    expected = C.copy()
    for a in (2, 3):
        with fl.options(backend="notation"):
            kernel.as_written()(A, B, expected, a)
        with fl.options(backend=backend):
            kernel(A, B, C, a)
        np.testing.assert_array_equal(C, expected, text)


@pytest.mark.parametrize("seed", seeds(100))
def test_generated_kernels(seed, any_size):
    check_kernel(seed, "assembly" if seed % 5 else "notation")


@pytest.mark.parametrize("seed", seeds(4))
def test_generated_kernels_in_machine_code(seed, any_size, native):
    check_kernel(seed, native)
