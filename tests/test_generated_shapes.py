"""Generated kernels whose shapes and ranges are computed from several operands.

They are convolutions of several kinds, so the scheduler has to reason about such sizes.
"""

import numpy as np
import pytest

import finchlite as fl
from tests.helpers import any_layout, any_schedule, assert_same, pick, seeds, small_values


def case(rng, longest):
    """The text of a kernel, its arguments, and its result."""
    rank, batch, channels, outputs = rng.integers(1, 3), *rng.integers(1, 12, 3)
    window = rng.integers(1, 4, rank)
    strides, gaps = (rng.choice([1, 1, 2, 3], rank) for _ in range(2))
    spans = gaps * (window - 1) + 1
    sizes = spans + rng.integers(0, longest ** (1 / rank), rank)
    dtype = pick(rng, ["f4", "f8", "i4"])
    X = small_values(rng, (batch, *sizes, channels), dtype)
    W = small_values(rng, (*window, channels, outputs), dtype)
    counts = (sizes - spans) // strides + 1
    expected = np.zeros((batch, *counts, outputs), dtype)
    for offsets in np.ndindex(*window):
        starts = gaps * offsets
        ends = starts + strides * (counts - 1) + 1
        expected += X[:, *map(slice, starts, ends, strides)] @ W[offsets]

    lines, shape, places, points, taps = [], [], [], "yx"[:rank], "rs"[:rank]
    for axis, (stride, gap) in enumerate(zip(strides, gaps, strict=True)):
        room = f"X.shape[{axis + 1}] - {gap} * (W.shape[{axis}] - 1) - 1"
        spellings = [f"({room}) // {stride} + 1", f"max(({room}) // {stride} + 1, 0)"]
        if stride == gap == 1:
            spellings += [f"X.shape[{axis + 1}] - W.shape[{axis}] + 1"] * 2
        shape.append(pick(rng, spellings))
        if rng.random() < 0.4:
            lines.append(f"n{axis} = {shape[-1]}")
            shape[-1] = f"n{axis}"
        places.append(f"{stride} * {points[axis]} + {gap} * {taps[axis]}")
    lines.append(f"Y = fl.declare(0, shape=(len(X), {', '.join(shape)}, W.shape[{rank + 1}]))")
    for depth, index in enumerate(rng.permutation(list(f"b{points}{taps}co"))):
        is_explicit = index in points and rng.random() < 0.5
        extent = f"range({shape[points.index(index)]})" if is_explicit else "fl.loops()"
        lines.append(" " * depth + f"for {index} in {extent}:")
    product = f"X[b, {', '.join(places)}, c] * W[{', '.join(taps)}, c, o]"
    lines += [" " * (depth + 1) + f"Y[b, {', '.join(points)}, o] += {product}", "return Y"]
    text = "\n    ".join(["def generated(X, W):", *lines])
    return text, [any_layout(rng, X), any_layout(rng, W)], expected


def check(seed, backend, longest):
    text, arguments, expected = case(rng := np.random.default_rng(seed), longest)
    print(text)
    kernel = fl.kernel(text)
    with fl.options(backend=backend):
        assert_same((any_schedule(rng, kernel) if seed % 3 == 2 else kernel)(*arguments), expected)


@pytest.mark.parametrize("seed", seeds(18))
def test_interpreters(seed):
    check(seed, ["assembly", "notation"][seed % 2], longest=4)


@pytest.mark.parametrize("seed", seeds(3))
def test_native(seed, native):
    check(seed + 100, native, longest=200)
