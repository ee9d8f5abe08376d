"""Turn the accesses and index comparisons in a loop's body into looplets over its index."""

from collections.abc import Collection

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64
from finchlite.lowering import affine
from finchlite.lowering.builder import Builder
from finchlite.lowering.looplets import Fiber, Jumper, Looplet, Sequence, Stepper, Thunk
from finchlite.lowering.places import OUTSIDE, Mask, Place, Unchecked
from finchlite.notation.nodes import Loop
from finchlite.notation.queries import bound_names
from finchlite.symbolic.expressions import Body, Call, Cast, Expression, Literal, Variable
from finchlite.symbolic.facts import Facts
from finchlite.symbolic.linear import affine_in
from finchlite.symbolic.node import Node, rewrite, walk

#: Each mask can double the code for a body. Past this many at one loop, the rest are tested.
MAX_MASKS = 4
_MIRRORED = {
    ops.less: ops.greater,
    ops.less_equal: ops.greater_equal,
    ops.greater: ops.less,
    ops.greater_equal: ops.less_equal,
}


class Unfurler:
    def __init__(self, code: Builder, loop: Loop, *, splits: bool, small: bool) -> None:
        self.code = code
        self.index = loop.index
        self.step = loop.extent.step if loop.extent else 1
        self.changing = bound_names(loop.body)
        #: Whether the loop may be cut into pieces.
        self.splits = splits
        #: Whether its bounds are small. If not, a clamped offset could still fall between them.
        self.small = small
        #: Each padded access as it was before it was unfurled.
        self.origins: dict[Looplet, Place] = {}

    def affine(self, expression: Expression) -> tuple[int, Expression] | None:
        """`scale * index + offset`, for an offset that can be computed before the loop."""
        if expression.type != INT64 or not all(map(is_arithmetic, walk(expression))):
            return None
        found = affine_in(expression, self.index, self.changing)
        return found and (found[0], found[1].expression())

    def accesses(self, body: Body, inside: Facts) -> Body:
        """Unfurl each fiber whose next index is known to be in range, or is padded."""
        shared: dict[object, Looplet | None] = {}

        def rule(node: Node) -> Node | None:
            if not (isinstance(node, Place) and isinstance(node.part, Fiber)) or node.pointwise:
                return None
            key = node.part, node.indices[0], node.padding is None, node.gallop
            if key not in shared:
                shared[key] = self._access(node, inside)
            return node.replace(part=shared[key], indices=node.indices[1:]) if shared[key] else None

        return rewrite(body, rule)

    def _access(self, place: Place, inside: Facts) -> Looplet | None:
        # An index that the program has checked may be in range only where it is used.
        if place.is_in_range or (found := self.affine(place.indices[0])) is None:
            return None
        scale, offset = found
        code, index, is_dense = self.code, place.indices[0], place.view.is_dense
        if not is_dense and scale and (scale != 1 or self.step != 1):
            return None  # against the order of storage, only random access will do
        # A fixed index is followed before the loop, even if that never runs.
        if (inside if scale else code.facts).within(index, place.size):
            looplet = affine.unfurled(code, place.part, scale, offset)
        elif place.padding is not None and self._splits_at(offset):
            looplet = affine.bounded(code, place.part, place.size, scale, offset, OUTSIDE)
            self.origins[looplet] = place
        elif not is_dense and place.padding is None and self._splits_at(offset):
            looplet = affine.bounded(
                code, place.part, place.size, scale, offset, Unchecked(place.part, index)
            )
        else:
            return None
        return _jumping(looplet) if place.axis in (place.gallop or ()) else looplet

    def _splits_at(self, *offsets: Expression) -> bool:
        wild = [offset for offset in offsets if not self.code.facts.is_small(offset)]
        return self.splits and len(wild) <= self.small

    def pointwise(self, body: Body, looplets: Collection[Looplet]) -> Body:
        """Take back padded looplets, and test all padding in the body element by element."""

        def rule(node: Node) -> Node | None:
            if isinstance(node, Loop):
                return node.replace(vectorized=False)
            if not isinstance(node, Place) or node.padding is None:
                return None
            if node.part in looplets:
                origin = self.origins[node.part]
                node = node.replace(part=origin.part, indices=(origin.indices[0], *node.indices))
            return node.replace(pointwise=True)

        return rewrite(body, rule)

    def masks(self, body: Body) -> Body:
        shared: dict[Node, Looplet] = {}

        def rule(node: Node) -> Node | None:
            if not (isinstance(node, Call) and node.op in ops.COMPARISONS):
                return None
            if node not in shared and len(shared) < MAX_MASKS and (mask := self._mask(node)):
                shared[node] = mask
            return Mask(shared[node]) if node in shared else None

        return rewrite(body, rule)

    def _mask(self, test: Call) -> Looplet | None:
        left, right = map(self.affine, test.operands)
        if left is None or right is None or left[0] == right[0]:
            return None
        op = test.op
        if not left[0]:
            op, left, right = _MIRRORED.get(op, op), right, left
        if not self._splits_at(left[1], right[1]):
            return None
        truth = affine.compared(op, affine.tamed(right[1], self.code.facts))
        return affine.reindex(self.code, truth, left[0] - right[0], left[1])


def _jumping(looplet: Looplet) -> Looplet:
    match looplet:
        case Stepper():
            return Jumper(**vars(looplet))
        case Thunk(make):
            return Thunk(lambda code: _jumping(make(code)))
        case Sequence(head, split, tail):
            return Sequence(_jumping(head), split, _jumping(tail))
    return looplet


def is_arithmetic(node: Node) -> bool:
    """Whether a node is the same in assembly, and needs no check."""
    if isinstance(node, Call):
        return ops.TABLE.get(node.op.name) is node.op and node.op is not ops.pow
    return type(node) in (Literal, Variable, Cast)
