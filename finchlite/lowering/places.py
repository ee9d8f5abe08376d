"""Accesses on their way down a tensor, as they stand in the notation that is being lowered."""

from dataclasses import dataclass, field
from typing import Any

from finchlite.algebra.ftypes import BOOL
from finchlite.lowering.builder import Builder
from finchlite.lowering.looplets import Fiber, Leaf, Looplet, Run
from finchlite.notation.nodes import Access, Padded
from finchlite.symbolic.expressions import FALSE, Cast, Expression, Literal, Variable
from finchlite.symbolic.node import Node, Tree, rewrite

#: The child at an index outside a padded tensor.
OUTSIDE = Leaf(FALSE)


class Unstored(Literal):
    """The fill, where nothing is stored. An unstored zero times anything, even NaN, is zero."""


@dataclass(frozen=True, eq=False)
class Unchecked:
    """The child at an index that may be out of range: go back to `fiber`, and check it there."""

    fiber: Fiber
    index: Expression


class Place(Access):
    """An access that has come as far as `part`: a fiber, a looplet or a leaf.

    `indices` are those still to be applied. A looplet has taken its index already.
    """

    part: Any = None
    view: Any = None
    #: Test the padding at each element, instead of splitting loops at it.
    pointwise: bool = False
    #: Whether it is the target of an update, which stays a place even where nothing is stored.
    is_target: bool = field(default=False, compare=False)
    #: For an update, spellings of the element's first value, if writing that again does nothing.
    init: tuple[Expression, ...] = field(default=(), compare=False)

    @property
    def padding(self) -> Expression | None:
        return self.tensor.value if isinstance(self.tensor, Padded) else None

    @property
    def axis(self) -> int:
        """The axis that the next index is on."""
        return self.axes[0]

    @property
    def axes(self) -> tuple[int, ...]:
        return self.view.order[len(self.view.order) - len(self.indices) :]

    @property
    def size(self) -> Expression:
        return self.view.shape[self.axis]

    def at(self, part: Any) -> Expression:
        if part is OUTSIDE:
            assert self.padding is not None
            return self.padding
        if isinstance(part, Unchecked):
            return self.replace(
                part=part.fiber, indices=(part.index, *self.indices), pointwise=True
            )
        if isinstance(part, Leaf) and self.indices and self._pads_unlike(part):
            part = _Uniform(part)
        if not isinstance(part, Leaf):
            return self.replace(part=part)
        if not (part.increment or self.is_target) and isinstance(part.value, Literal | Variable):
            return part.value if part.value.type == self.type else Cast(part.value, self.type)
        return self.replace(part=part, indices=())

    def _pads_unlike(self, leaf: Leaf) -> bool:
        """Whether it matters, for a subtensor of one value, if the other indices are in range."""
        padding, value = self.padding, leaf.value
        is_same = (
            isinstance(padding, Literal)
            and isinstance(value, Literal)
            and padding.value == value.value
        )
        return padding is not None and not is_same


@dataclass(frozen=True, eq=False)
class _Uniform(Fiber):
    leaf: Leaf

    def unfurl(self, code: Builder) -> Looplet:
        return Run(self.leaf)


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
