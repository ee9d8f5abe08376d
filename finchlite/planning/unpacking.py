"""Sum over weights that are unpacked from a smaller array, without ever storing them.

(q * s[:, :, None]).reshape(n, k) @ x     sum(q * s[:, :, None] * x.reshape(g, k // g), (1, 2))
stack([q & 15, q >> 4], -1).ravel() @ x   (q & 15) @ x[0::2] + (q >> 4) @ x[1::2]
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial, reduce
from itertools import accumulate, pairwise
from typing import Any

from finchlite.algebra import ops
from finchlite.logic import shapes
from finchlite.logic.elementwise import convert, elementwise, stored
from finchlite.logic.graph import Rewriter, along, ordered
from finchlite.logic.pushing import Marks, pushed
from finchlite.logic.terms import (
    POINTWISE,
    Align,
    Input,
    Map,
    Reduce,
    Reshape,
    Routine,
    Shape,
    Term,
)
from finchlite.planning.estimates import Estimates
from finchlite.planning.sizes import Extent
from finchlite.schedule.analysis.cost import is_costly

#: A byte has at most so many fields.
MAX_PARTS = 8
#: For each axis, the sizes of the axes that it is split into.
Splits = tuple[Shape, ...]


def fuse_unpacking(graph: Rewriter, estimates: Estimates) -> list[Term]:
    def summed(term: Term) -> Term:
        (x,) = term.operands
        for leaf, axes in _leaves(x, tuple(range(x.ndim))):
            if not _is_unpacked(leaf):
                continue
            if isinstance(leaf, Reshape) and (splits := _splits(leaf, axes, x.shape)):
                return shapes.reshaped(summed(_split_sum(term, splits)), term.shape)
            own, parts = _parts(leaf)
            if parts and axes[own] in term.detail.axes:
                sums = (_part_sum(term, axes[own], leaf, n) for n in range(len(parts)))
                return reduce(partial(elementwise, ops.add), map(summed, sums))
        return term

    def rule(term: Term) -> Term | None:
        is_sum = isinstance(term, Reduce) and term.detail.op is ops.add and not term.has_sparse
        if not is_sum or any(isinstance(x, Extent) for x in term.operands[0].shape):
            return None
        return summed(term)

    return graph.apply(rule)


def _leaves(root: Term, axes: tuple[int | None, ...]) -> Iterator[tuple[Term, Any]]:
    """What a pointwise term is computed from, with the axis that each of their own lies along."""
    found = [(root, axes)]
    for term, own in found:
        if isinstance(term, POINTWISE):
            found += [pair for pair in along(term, own) if pair not in found]
        else:
            yield term, own


def _is_joined(term: Term) -> bool:
    is_named = isinstance(term, Routine) and term.detail.name in ("stack", "concat")
    return is_named and len(term.operands) <= MAX_PARTS


def _parts(term: Term) -> tuple[int, list[Term]]:
    """The axis along which a term is joined, and its parts, each with that axis. Or no parts."""
    if _is_joined(term):
        axis, is_stack = dict(term.detail.options)["axis"], term.detail.name == "stack"
        return axis, [shapes.expand_dims(x, axis) if is_stack else x for x in term.operands]
    if isinstance(term, Reshape):
        old, (axis, parts) = term.operands[0].shape, _parts(term.operands[0])
        for a, size in enumerate(term.shape if parts else ()):
            if size == old[axis] and math.prod(term.shape[:a]) == math.prod(old[:axis]):
                return a, [
                    shapes.reshaped(x, shapes.resized(term.shape, a, x.shape[axis])) for x in parts
                ]
    return 0, []


def _is_unpacked(root: Term) -> bool:
    """Whether it is reshaped or joined, and cheaply computed from inputs of under half its size."""
    if not (isinstance(root, Reshape) or _is_joined(root)):
        return False
    terms = ordered([root])
    is_cheap = not any(
        isinstance(x, Reduce)
        or (isinstance(x, Routine) and not _is_joined(x))
        or (isinstance(x, Map) and is_costly(x.detail))
        for x in terms
    )
    inputs = (x.size * x.type.dtype.itemsize for x in terms if isinstance(x, Input))
    is_computed = not isinstance(root.operands[0], Input)
    return is_cheap and is_computed and 2 * max(inputs, default=0) <= root.size * 4


def _refined(old: Shape, new: Shape) -> tuple[Splits, Splits] | None:
    """How to split the axes of two shapes so that they are the same, if that can be done."""
    sizes = [*old], [*new]
    splits: tuple[list[Shape], ...] = [()] * len(old), [()] * len(new)
    while all(pending := [[a for a, n in enumerate(own) if n != 1] for own in sizes]):
        size = min(own[axes[-1]] for own, axes in zip(sizes, pending, strict=True))
        for own, split, (*_, axis) in zip(sizes, splits, pending, strict=True):
            if (
                size == 0
                or (rest := 1 if own[axis] == size else own[axis] // size) * size != own[axis]
            ):
                return None
            own[axis], split[axis] = rest, (size, *split[axis])
    return tuple(x or (1,) for x in splits[0]), tuple(x or (1,) for x in splits[1])


def _splits(reshape: Term, axes: Sequence[int | None], shape: Shape) -> Splits | None:
    """Those of a shape that undo a reshape, whose axes lie along the given ones of it."""
    named = [a for a in axes if a is not None]
    if len({*named}) < len(named) or not (
        both := _refined(reshape.operands[0].shape, reshape.shape)
    ):
        return None
    own = dict(zip(axes, both[1], strict=True))
    splits = tuple(own.get(a, (size,)) for a, size in enumerate(shape))
    is_pushed = isinstance(reshape.operands[0], POINTWISE)
    return splits if is_pushed or any(len(x) > 1 for x in splits) else None


def _split_sum(term: Term, splits: Splits) -> Term:
    @cache
    def split(x: Term, splits: Splits) -> Term:
        shape = sum(splits, ())
        if not x.ndim:
            return x
        if (
            isinstance(x, Reshape)
            and _is_unpacked(x)
            and (both := _refined(x.operands[0].shape, shape))
        ):
            return shapes.reshaped(split(x.operands[0], both[0]), shape)
        if not isinstance(x, POINTWISE):
            return shapes.reshaped(x, shape)
        operands = []
        for operand, axes in along(x, range(x.ndim)):
            own = split(operand, tuple((1,) if a is None else splits[a] for a in axes))
            places = [b for a in axes for b in ([None] if a is None else _places(splits)[a])]
            moved = tuple(size if a in places else 1 for a, size in enumerate(shape))
            operands.append(
                shapes.align(own, places, shape if isinstance(x, Align) else moved)
                if own.ndim or isinstance(x, Align)
                else own
            )
        return (
            operands[0]
            if isinstance(x, Align)
            else type(x)(tuple(operands), x.detail, shape, x.type)
        )

    x = split(term.operands[0], splits)
    axes = tuple(b for a in term.detail.axes for b in _places(splits)[a])
    shape = tuple(size for a, size in enumerate(x.shape) if a not in axes)
    return Reduce((x,), term.detail._replace(axes=axes), shape, term.type)


def _places(splits: Splits) -> list[range]:
    return [range(*ends) for ends in pairwise(accumulate(map(len, splits), initial=0))]


def _part_sum(term: Term, axis: int, joined: Term, number: int) -> Term:
    """The sum over the stretch of an axis along which one of the joined parts lies."""
    (x,), (own, parts) = term.operands, _parts(joined)
    start, length = sum(x.shape[own] for x in parts[:number]), parts[number].shape[own]

    def leaf(x: Term, marks: Marks) -> tuple[Term, Marks]:
        if x is joined and marks[own] is ...:
            return convert(parts[number], x.type), marks
        steps = tuple((start if mark is ... else 0, 1) for mark in marks)
        shape = tuple(length if mark is ... else n for mark, n in zip(marks, x.shape, strict=True))
        part = shapes.window(x, steps, shape)
        is_strided = length == 1 and marks[-1] is ... and math.prod(shape) < parts[number].size
        return stored(part, "dense") if is_strided else part, marks

    marks = tuple(... if a == axis else a for a in range(x.ndim))
    shape = shapes.resized(x.shape, axis, length)
    part = pushed(x, marks, shape, _is_pointwise, leaf, lambda a: axis if a is ... else a)  # type: ignore[arg-type,return-value]
    return Reduce((part,), term.detail, term.shape, term.type)


def _is_pointwise(term: Term) -> bool:
    return isinstance(term, POINTWISE)
