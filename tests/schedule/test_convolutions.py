"""Convolutions in each spelling, against sums over windows."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import finchlite as fl
from finchlite.schedule.regroup import arrange
from tests.helpers import any_layout, assert_same, pick, seeds, small_values


@pytest.fixture
def any_size(monkeypatch, uncached):
    monkeypatch.setattr(arrange, "MIN_STEPS", 1)


def reference(X, W, step, dilation, margin, value=0):
    X = np.pad(X, [(0, 0)] * 3 + [(margin, margin)] * 2, constant_values=value)
    reach = [(n - 1) * dilation + 1 for n in W.shape[3:]]
    windows = sliding_window_view(X, reach, (3, 4))[..., ::step, ::step, ::dilation, ::dilation]
    return np.einsum("ngcyxrs,gfcrs->ngfyx", windows, W)


@pytest.mark.parametrize("seed", seeds(24))
def test_generated_loops(seed, any_size):
    rng = np.random.default_rng(seed)
    step, dilation, margin, value = *rng.integers(1, 3, 2), rng.integers(3), rng.integers(2)
    groups, filters, channels = pick(rng, [(1, 7, 3), (2, 6, 2), (3, 1, 1)])
    X = any_layout(rng, small_values(rng, (1, groups, channels, 6, 13), "f4"))
    W = any_layout(
        rng, small_values(rng, (groups, filters, channels, *rng.integers(2, 4, 2)), "f4")
    )
    image = f"fl.padded(X, {value})" if margin else "X"
    at = [f"{step} * {a} + {dilation} * {b} - {margin}" for a, b in ("yr", "xs")]
    print(
        text := f"""
def convolve(X, W, Y):
    for n, g, f, y, x, c, r, s in fl.loops():
        Y[n, g, f, y, x] += {image}[n, g, c, {at[0]}, {at[1]}] * W[g, f, c, r, s]
"""
    )
    expected = reference(X, W, step, dilation, margin, value) + 1
    kernel = fl.kernel(text)
    with fl.options(backend=["assembly", "notation", "assembly", "llvm"][seed % 4]):
        for _ in range(2):
            kernel(X, W, Y := np.ones_like(expected))
            assert_same(Y, expected)


def by_slices(X, W, step):
    rows, columns = ((a - b) // step + 1 for a, b in zip(X.shape[1:3], W.shape, strict=False))
    Y = np.zeros((len(X), rows, columns, W.shape[3]), X.dtype)
    for r in range(W.shape[0]):
        for s in range(W.shape[1]):
            Y += X[:, r : r + rows * step : step, s : s + columns * step : step] @ W[r, s]
    return Y


def by_pixels(X, W, _):
    rows, columns = (a - b + 1 for a, b in zip(X.shape[1:3], W.shape, strict=False))
    Y = np.empty((len(X), rows, columns, W.shape[3]), X.dtype)
    for y in range(rows):
        for x in range(columns):
            Y[:, y, x] = np.tensordot(X[:, y : y + W.shape[0], x : x + W.shape[1]], W, 3)
    return Y


@pytest.mark.parametrize("function", [by_slices, by_pixels])
def test_a_loop_over_slices_is_one_product(function):
    rng, compiled = np.random.default_rng(0), fl.jit(function)
    X, W = small_values(rng, (2, 31, 29, 8), "f4"), small_values(rng, (3, 2, 8, 24), "f4")
    for step in (2, 3, 2):
        assert_same(compiled(X, W, step), function(X, W, step))
    assert_same(compiled(X[:, :4, :4], W, 2), function(X[:, :4, :4], W, 2))
    text = fl.explain(compiled, X, W, 2).stages["notation"]
    assert any(x.count("_") >= 3 and "_block in" in x for x in text.splitlines())


@pytest.mark.parametrize("step", [1, 2])
def test_transposed(step, native):
    kernel = fl.kernel(f"""
def spread(X, W, Y):
    for n, c, y, x, f, r, s in fl.loops():
        Y[n, f, {step} * y + r, {step} * x + s] += X[n, c, y, x] * W[c, f, r, s]
""")
    rng = np.random.default_rng(0)
    X, W = small_values(rng, (2, 9, 5, 35), "f4"), small_values(rng, (9, 13, 3, 3), "f4")
    Y, expected = np.zeros((2, 2, 13, 4 * step + 3, 34 * step + 3), "f4")
    for r, s in np.ndindex(3, 3):
        part = expected[:, :, r : r + 5 * step : step, s : s + 35 * step : step]
        part += np.einsum("ncyx,cf->nfyx", X, W[:, :, r, s])
    kernel(X, W, Y)
    assert_same(Y, expected)
    assert "W_panels" in fl.explain(kernel, X, W, Y).stages["notation"]


@pytest.mark.parametrize(("outputs", "taps"), [(77, 3), (77, 40), (3, 200), (5, 0)])
def test_a_window_of_any_length(outputs, taps, backend):
    def filtered(x, w, n):
        y = np.ones(n)
        for k in range(len(w)):
            y += w[k] * x[k : k + n]
        return y

    rng = np.random.default_rng(0)
    x, w = small_values(rng, outputs + taps, "f8"), small_values(rng, taps, "f8")
    assert_same(fl.jit(filtered)(x, w, outputs), filtered(x, w, outputs))


@pytest.mark.parametrize(
    "widths", [[(0, 0), (1, 2), (0, 3), (0, 0)], [(1, 0), (0, 0), (2, 2), (1, 1)]]
)
def test_a_padded_depthwise_layer_is_two_kernels(widths, native):
    def layer(X, W):
        windows = sliding_window_view(np.pad(X, widths, constant_values=2), (3, 3), (1, 2))
        return np.maximum(np.einsum("nyxcrs,rsc->nyxc", windows[..., :35, :, :], W) + 1, 0)

    rng = np.random.default_rng(0)
    X, W = small_values(rng, (1, 50, 41, 35), "f4"), small_values(rng, (3, 3, 35), "f4")
    assert_same(fl.jit(layer)(X, W), layer(X, W))
    names = sorted(x.name.split(".")[-1] for x in fl.explain(fl.jit(layer), X, W).profile)
    assert names == ["fused", "pad"]
