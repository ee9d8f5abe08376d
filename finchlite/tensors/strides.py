"""Arithmetic on shapes and strides, which are counted in elements."""

from collections.abc import Sequence

#: Layout classes, each a special case of the next: no gaps at all; no gaps along the innermost
#: axis; any strides.
LAYOUTS = ("contiguous", "rows", "strided")


def packed(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """The strides that leave no gaps, with the axes in `order` from the outermost."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


def reach(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """The least position, and one past the greatest, from that of the first element."""
    if 0 in shape:
        return 0, 0
    spans = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum(span for span in spans if span < 0), sum(span for span in spans if span > 0) + 1


def has_layout(
    shape: Sequence[int], strides: Sequence[int], order: Sequence[int], layout: str
) -> bool:
    fixed = {"contiguous": order, "rows": order[-1:], "strided": ()}[layout]
    wanted = packed(shape, order)
    return 0 in shape or all(shape[axis] == 1 or strides[axis] == wanted[axis] for axis in fixed)


def classify(shape: Sequence[int], strides: Sequence[int]) -> tuple[tuple[int, ...], str]:
    """The order of the axes in memory, and the narrowest layout class that fits."""
    natural = tuple(range(len(shape)))
    for order in (natural, natural[::-1]):
        if has_layout(shape, strides, order, "contiguous"):
            return order, "contiguous"
    # Axes that do not move through memory go outermost.
    order = tuple(
        sorted(
            natural,
            key=lambda a: (shape[a] > 1 and strides[a] != 0, -abs(strides[a]) * (shape[a] > 1)),
        )
    )
    return order, next(name for name in LAYOUTS if has_layout(shape, strides, order, name))


def may_overlap_itself(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether two indices may share an element. Slices and transposes never do."""
    span = 0
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if size > 1 and stride <= span:
            return 0 not in shape
        span += (size - 1) * stride
    return False
