"""How a loop nest walks through memory, and so which order and which vectors suit it."""

from collections.abc import Sequence

from finchlite.lowering.protocol import StorageFType
from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import Access, Loop
from finchlite.notation.queries import bound_names, written_tensors
from finchlite.symbolic.expressions import Variable
from finchlite.symbolic.linear import affine_in
from finchlite.symbolic.node import Node, find

#: How much dearer a step along an axis is than one along the next axis inwards.
STRIDE_COST = 16


def storage_of(access: Access, typing: Typing) -> StorageFType:
    return typing.variable(access.base).type


def levels_along(loop: Loop, access: Access, typing: Typing) -> list[str]:
    """The levels of an access that a loop moves through."""
    format = storage_of(access, typing).format
    pairs = zip(format.levels, format.order, strict=True)
    return [level for level, axis in pairs if loop.index.name in access.indices[axis].names]


def stride_cost(index: Variable, tree: Node | Sequence[Node], typing: Typing) -> int:
    """The cost of one step of an index, over all the accesses in a tree."""
    return sum(
        STRIDE_COST**depth
        for access in dict.fromkeys(find(tree, Access))
        for depth, axis in enumerate(reversed(storage_of(access, typing).axes))
        if index.name in access.indices[axis].names
    )


def by_strides(nest: Sequence[Loop], typing: Typing) -> list[Loop]:
    """The loops, with the dearest steps outermost."""
    return sorted(nest, key=lambda loop: -stride_cost(loop.index, nest[-1].body, typing))


def why_not_consecutive(loop: Loop, typing: Typing) -> str | None:
    """None if each access either stands still in the loop, or moves on to the next element."""
    changing = bound_names(loop.body)
    for access in find(loop.body, Access):
        if not _is_reached(access, loop, typing):
            return f"{access} is searched for or appended"
        for axis, index in enumerate(access.indices):
            if (affine := affine_in(index, loop.index, changing)) is None:
                return f"{access} has an index that is computed"
            if affine[0] not in (0, int(axis == storage_of(access, typing).unit_axis)):
                is_listed = set(levels_along(loop, access, typing)) - {"dense"}
                problem = "has only some entries" if is_listed else "is not contiguous"
                return f"{access} {problem} along it"
    return None if loop.extent is not None and loop.extent.step == 1 else "its step is not 1"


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
