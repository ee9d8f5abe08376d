"""How a loop nest walks through memory, and so which order and which vectors suit it."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from finchlite.assembly.passes.gathers import BLOCK
from finchlite.lowering.protocol import StorageFType
from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import Access, Loop
from finchlite.notation.queries import bound_names, written_tensors
from finchlite.symbolic.expressions import Variable
from finchlite.symbolic.linear import affine_in, linearize
from finchlite.symbolic.node import Node, find

T = TypeVar("T")
#: The cost of a step along an axis, relative to one along the next axis inwards.
STRIDE_COST = 16


def storage_of(access: Access, typing: Typing) -> StorageFType:
    return typing.variable(access.base).type


def levels_along(loop: Loop, access: Access, typing: Typing) -> list[str]:
    """The levels of an access that a loop moves through."""
    format = storage_of(access, typing).format
    pairs = zip(format.levels, format.order, strict=True)
    return [level for level, axis in pairs if loop.index.name in access.indices[axis].names]


def is_listed(loop: Loop, access: Access, typing: Typing) -> bool:
    """Whether a loop moves through a level that has only some entries."""
    return any(level != "dense" for level in levels_along(loop, access, typing))


def stride_cost(index: Variable, tree: Node | Sequence[Node], typing: Typing) -> int:
    """The cost of one step of an index, over all the accesses in a tree."""
    return sum(
        STRIDE_COST**depth
        for access in dict.fromkeys(find(tree, Access))
        for depth, axis in enumerate(reversed(storage_of(access, typing).axes))
        if index.name in access.indices[axis].names
    )


def is_contiguous_in(part: Node, index: Variable, typing: Typing) -> bool:
    """Whether an expression only reads a tensor, whose contiguous rows run with an index."""
    return (
        isinstance(part, Access)
        and part.indices[-1] == index
        and storage_of(part, typing).unit_axis == len(part.indices) - 1
    )


def by_strides(nest: Sequence[Loop], tree: Sequence[Node], typing: Typing) -> list[Loop]:
    """The loops, sorted so that those with the largest strides are outermost."""
    return sorted(nest, key=lambda loop: -stride_cost(loop.index, tree, typing))


def why_not_consecutive(loop: Loop, typing: Typing) -> str | None:
    """None if each access either stands still in the loop, or moves on to the next element.

    A read may also cross memory among a block of its neighbours, which the vectorizer transposes.
    """
    jumps = {x: why for x in find(loop.body, Access) if (why := why_jumps(x, loop, typing))}
    blocks = Counter(_block(x, loop, typing) for x in jumps)
    for access, why in jumps.items():
        if (block := _block(access, loop, typing)) is None or blocks[block] != BLOCK:
            return f"{access} {why}"
    return None if loop.extent is not None and loop.extent.step == 1 else "its step is not 1"


def why_jumps(access: Access, loop: Loop, typing: Typing) -> str | None:
    if not _is_reached(access, loop, typing):
        return "is searched for or appended"
    varying = bound_names(loop.body) - {x.index.name for x in find(loop.body, Loop)}
    for axis, index in enumerate(access.indices):
        if (affine := affine_in(index, loop.index, varying)) is None:
            return "has an index that is computed"
        if affine[0] not in (0, int(axis == storage_of(access, typing).unit_axis)):
            listed = is_listed(loop, access, typing)
            return f"{'has only some entries' if listed else 'is not contiguous'} along it"
    return None


def _block(access: Access, loop: Loop, typing: Typing) -> Hashable:
    """A key that is equal for dense reads of adjacent elements, or None."""
    ftype, indices = storage_of(access, typing), list(access.indices)
    if (
        ftype.unit_axis is None
        or not ftype.format.is_dense
        or access.tensor is not access.base
        or access.base.name in written_tensors(loop.body)
    ):
        return None
    along = linearize(indices.pop(ftype.unit_axis))
    return (
        None if along.mentions(loop.index.names) else (access.base, *indices, *along.terms.items())
    )


def _is_reached(access: Access, loop: Loop, typing: Typing) -> bool:
    """Whether an access needs no search, and no append, inside the loop."""
    if storage_of(access, typing).format.is_dense:
        return True
    is_bare = access.tensor is access.base and all(isinstance(x, Variable) for x in access.indices)
    is_written = access.base.name in written_tensors(loop.body)
    return is_bare and not (is_written and loop.index.name in access.names)


def crossed(nest: Sequence[Loop], typing: Typing) -> Loop | None:
    """An outer loop that is innermost in memory for an access that the inner one crosses."""
    for access in find(nest[-1].body, Access):
        axes = storage_of(access, typing).axes
        if len(axes) > 1 and nest[-1].index.name in access.names - access.indices[axes[-1]].names:
            for loop in nest[:-1]:
                if loop.index.name in access.indices[axes[-1]].names:
                    return loop
    return None


def memory_order(axes: Iterable[T], operands: Sequence[Mapping[T, int]]) -> list[T]:
    """NumPy's order "K", outermost first. Where the strides disagree, the given order stands."""
    order: list[T] = []
    for axis in axes:
        position = len(order)
        for other in reversed(range(len(order))):
            votes = {
                abs(x[axis]) > abs(x[order[other]])
                for x in operands
                if x.get(axis) and x.get(order[other])
            }
            if False in votes:
                break
            position = other if votes else position
        order.insert(position, axis)
    return order
