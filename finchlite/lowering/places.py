"""Accesses on their way down a tensor, as they stand in the notation that is being lowered."""

from typing import Any

from finchlite.algebra.ftypes import BOOL
from finchlite.lowering.looplets import Leaf, Looplet
from finchlite.notation.nodes import Access, Padded
from finchlite.symbolic.expressions import FALSE, Expression, cast
from finchlite.symbolic.node import Node, Tree, rewrite

#: The child at an index outside a padded tensor.
OUTSIDE = Leaf(FALSE)


class Place(Access):
    """An access that has come as far as `part`: a fiber, a looplet or a leaf.

    `indices` are those still to be applied. A looplet has taken its index already.
    """

    part: Any = None
    view: Any = None
    #: Test the padding at each element, instead of splitting loops at it.
    pointwise: bool = False

    @property
    def padding(self) -> Expression | None:
        return self.tensor.value if isinstance(self.tensor, Padded) else None

    @property
    def axis(self) -> int:
        return self.base.type.ndim - len(self.indices)

    @property
    def size(self) -> Expression:
        return self.view.shape[self.axis]

    def at(self, part: Any) -> Expression:
        if part is OUTSIDE:
            assert self.padding is not None
            return self.padding
        if not isinstance(part, Leaf):
            return self.replace(part=part)
        if part.assign is None and not part.value.children:
            return cast(part.value, self.type)
        return self.replace(part=part, indices=())


class Mask(Expression):
    """A comparison with the loop's index, as a looplet of truth values."""

    part: Any
    type = BOOL

    def at(self, part: Any) -> Expression:
        return part.value if isinstance(part, Leaf) else self.replace(part=part)


def advance(tree: Tree, parts: dict[Any, Any]) -> Tree:
    """Move each place and mask that is at a key of `parts` on to its value."""

    def rule(node: Node) -> Node | None:
        if isinstance(node, Place | Mask) and node.part in parts:
            return node.at(parts[node.part])
        return None

    return rewrite(tree, rule)


def looplets_in(nodes: Any) -> list[Looplet]:
    parts = (node.part for node in nodes if isinstance(node, Place | Mask))
    return list(dict.fromkeys(part for part in parts if isinstance(part, Looplet)))
