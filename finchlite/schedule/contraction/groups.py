"""What makes a sum a contraction, and the role that each of its indices has in it.

    Y[n, f, h] += X[n, c, h + r] * W[f, c, r]        rows: f    depth: c, r    columns: n, h

Loop nests and the planner's array expressions are both described by sets of indices, so this one
test serves both.
"""

from collections.abc import Collection, Iterable, Sequence, Set
from typing import Generic, NamedTuple, TypeVar

from finchlite.notation.nodes import Access
from finchlite.symbolic.expressions import Expression
from finchlite.symbolic.node import Node

T = TypeVar("T")


class Groups(NamedTuple, Generic[T]):
    batch: list[T]
    rows: list[T]
    depth: list[T]
    columns: list[T]


class Summand(NamedTuple, Generic[T]):
    """The indices that the parts of a summed expression depend on."""

    #: For each operand that it reads, and for each subexpression, operands included.
    operands: Collection[Set[T]]
    parts: Collection[Set[T]]

    def groups(self, kept: Sequence[T], summed: Sequence[T]) -> Groups[T] | None:
        """`kept` has the result's indices, outermost first. The last that can be is a column."""
        deep = [part for part in self.parts if not part.isdisjoint(summed)]

        def separate(a: T, b: T) -> bool:
            """Whether values that vary with one can be packed, and reused for all of the other."""
            return not any(a in x and b in x for x in self.operands) and all(
                any(one in x and other not in x for x in deep) for one, other in ((a, b), (b, a))
            )

        for column in reversed(kept):
            if rows := [x for x in kept if separate(x, column)]:
                columns = [x for x in kept if all(separate(row, x) for row in rows)]
                batch = [x for x in kept if x not in rows and x not in columns]
                return Groups(batch, rows, list(summed), columns)
        return None


def summand_of(value: Expression) -> Summand[str]:
    def parts(node: Node) -> Iterable[Node]:
        yield node
        for child in () if isinstance(node, Access) else node.children:
            yield from parts(child)

    found = list(parts(value))
    operands = {x.names for x in found if isinstance(x, Access) or not x.children}
    return Summand(operands, {x.names for x in found})
