"""Terms for contractions over labelled axes: einsum's core, and the products of linear algebra."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce as fold
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.ftypes import promote
from finchlite.algebra.operator import Operator
from finchlite.errors import ShapeError
from finchlite.logic import shapes
from finchlite.logic.elementwise import broadcast_shape, convert, elementwise
from finchlite.logic.reductions import reduce
from finchlite.logic.sizes import agree
from finchlite.logic.terms import Origin, Term

Labels = tuple[Hashable, ...]
#: An operand, with a label for each axis. One of size 1 may have None.
Factor = tuple[Term, Labels]


#: A product with more labels keeps no letters, so that its many kernels can be the same one.
MAX_LETTERS = 8


class Letter(str):
    """A label that the user wrote."""

    @property
    def letter(self) -> str | None:
        return str(self) if self.isascii() else None


@dataclass(frozen=True)
class Semiring:
    sum: Operator = ops.add
    product: Operator = ops.multiply


def summed_labels(factors: Sequence[Factor], output: Labels) -> list[Hashable]:
    labels = dict.fromkeys(x for _, own in factors for x in own)
    return [x for x in labels if x is not None and x not in output]


def contract(
    factors: Sequence[Factor],
    output: Labels,
    sizes: Mapping[Any, int],
    ring: Semiring,
    search: str | None = "auto",
) -> Term:
    """The sum, over the labels that are not in the output, of the product of the factors."""
    summed = summed_labels(factors, output)
    every = [*output, *summed]
    shape = tuple(1 if label is None else sizes[label] for label in every)
    aligned = []
    for term, labels in factors:
        axes = [
            None if x is None or (size == 1 and sizes[x] != 1) else every.index(x)
            for x, size in zip(labels, term.shape, strict=True)
        ]
        own = tuple(size if a in axes else 1 for a, size in enumerate(shape))
        aligned.append(shapes.align(term, axes, own) if labels else term)
    product = fold(lambda a, b: elementwise(ring.product, a, b), aligned)
    product = shapes.align(product, range(len(shape) - product.ndim, len(shape)), shape)
    if summed:
        product = reduce(ring.sum, product, range(len(output), len(every)), search=search)
    if (summed or len(factors) > 1) and len(sizes) <= MAX_LETTERS:
        product.origin = Origin(None, tuple(getattr(x, "letter", None) for x in every))
    return product


def along_path(
    factors: Sequence[Factor],
    output: Labels,
    sizes: Mapping[Any, int],
    ring: Semiring,
    path: Sequence[Sequence[int]],
) -> Term:
    """Contract a few factors at a time. Each step takes some from the list, and appends one."""
    rest = list(factors)
    for step in path:
        taken = [rest[number] for number in sorted(step)]
        rest = [factor for number, factor in enumerate(rest) if number not in step]
        needed = {*output, *(x for _, labels in rest for x in labels)} - {None}
        kept = (
            tuple(x for x in dict.fromkeys(x for _, labels in taken for x in labels) if x in needed)
            if rest
            else output
        )
        rest.append((contract(taken, kept, sizes, ring, None), kept))
    return (
        rest[0][0]
        if len(rest) == 1 and rest[0][1] == output
        else contract(rest, output, sizes, ring, None)
    )


def _product(a: Term, left: Labels, b: Term, right: Labels, output: Labels) -> Term:
    sizes: dict[Any, int] = {}
    for label, size in zip(left + right, a.shape + b.shape, strict=True):
        if sizes.get(label, 1) == 1:
            sizes[label] = size
        elif size != 1:
            agree(size, sizes[label])  # only late sizes can still differ
    ftype = promote(a.type, b.type).strong
    ftype = ftype if ftype.kind == "f" else ftype.widened
    return contract(
        [(convert(a, ftype), left), (convert(b, ftype), right)], output, sizes, Semiring()
    )


def _require_equal(name: str, a: Term, first: int, b: Term, second: int) -> None:
    if not agree(a.shape[first], b.shape[second]):
        raise ShapeError(
            f"{name} sums over axis {first} of the shape {a.shape} and axis {second} of {b.shape}, "
            f"but {a.shape[first]} is not {b.shape[second]}"
        )


def _batch(shape: Sequence[int]) -> Labels:
    return tuple(range(-len(shape), 0))


def matmul(a: Term, b: Term) -> Term:
    if not (a.ndim and b.ndim):
        raise ShapeError(
            f"matmul needs operands with at least one axis, but the shapes are {a.shape} and "
            f"{b.shape}"
        )
    _require_equal("matmul", a, a.ndim - 1, b, max(b.ndim - 2, 0))
    batch = broadcast_shape([a.shape[:-2], b.shape[:-2]])
    rows, columns = ("row",) * (a.ndim > 1), ("column",) * (b.ndim > 1)
    left, right = (*_batch(a.shape[:-2]), *rows, "k"), (*_batch(b.shape[:-2]), "k", *columns)
    return _product(a, left, b, right, _batch(batch) + rows + columns)


def tensordot(a: Term, b: Term, axes: Any = 2) -> Term:
    if not isinstance(axes, Sequence):
        (count,) = shapes.integers(axes, "axes")
        if not 0 <= count <= min(a.ndim, b.ndim):
            raise ShapeError(f"cannot sum over {count} axes of the shapes {a.shape} and {b.shape}")
        axes = range(-count, 0), range(count)
    if len(axes) != 2 or len(first := shapes.axes_of(axes[0], a.ndim)) != len(
        second := shapes.axes_of(axes[1], b.ndim)
    ):
        raise ShapeError(f"axes must name equally many axes of each operand, not {axes}")
    for x, y in zip(first, second, strict=True):
        _require_equal("tensordot", a, x, b, y)
    left = tuple(range(a.ndim))
    right = tuple(first[second.index(y)] if y in second else a.ndim + y for y in range(b.ndim))
    return _product(a, left, b, right, tuple(x for x in left + right if x not in first))


def dot(a: Term, b: Term) -> Term:
    a, b = (convert(x, x.type.strong) for x in (a, b))
    return tensordot(a, b, (-1, max(b.ndim - 2, 0)) if a.ndim and b.ndim else 0)


def vecdot(a: Term, b: Term, axis: int = -1) -> Term:
    a, b = shapes.moveaxis(a, axis, -1), shapes.moveaxis(b, axis, -1)
    _require_equal("vecdot", a, a.ndim - 1, b, b.ndim - 1)
    batch = broadcast_shape([a.shape[:-1], b.shape[:-1]])
    a = elementwise(ops.conj, a) if a.type.kind == "c" else a
    return _product(a, (*_batch(a.shape[:-1]), "k"), b, (*_batch(b.shape[:-1]), "k"), _batch(batch))
