"""Compute before a loop what does not change inside it.

    for j in range(n):                    A_at = A_offset + i * n
        s += A[A_offset + i * n + j]      for j in range(n):
                                              s += A[A_at + j]

Only arithmetic moves: it cannot trap, whereas a load may be safe only where it stands.
"""

from collections import Counter

from finchlite.algebra.ftypes import BOOL, INT64
from finchlite.assembly.nodes import Assign, Broadcast, Check, For, Function, Load, Store
from finchlite.assembly.queries import assigned, map_operands, reads_memory, rewrite_loops
from finchlite.symbolic.expressions import Body, Call, Expression, Statement, Variable
from finchlite.symbolic.linear import Linear, atom, linearize
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node
from finchlite.symbolic.statements import map_blocks, statements


def hoist_invariants(function: Function) -> Function:
    names = Namespace(function.names)
    counts = Counter(s.variable.name for s in statements(function.body) if isinstance(s, Assign))
    own = {name for name, count in counts.items() if count == 1} - {
        p.name for p in function.parameters
    }

    def rule(loop: For, defined: frozenset[str]) -> Body | None:
        if loop.grain is not None:
            return None  # each value would only become one more argument of the threads
        hoister = _Hoister(loop, names, own)
        loop = loop.replace(body=hoister.block(loop.body))
        return (*hoister.before, loop)

    return rewrite_loops(function, rule)


class _Hoister:
    def __init__(self, loop: For, names: Namespace, own: set[str]) -> None:
        self.loop = loop
        self.names = names
        #: The variables that are assigned once, so that the assignment can move whole.
        self.own = own
        self.changing = assigned((loop,))
        self.before: list[Statement] = []
        self.held: dict[Expression, Variable] = {}

    def block(self, body: Body) -> Body:
        kept = []
        for node in body:
            if (
                isinstance(node, Assign)
                and node.variable.name in self.own
                and self.steady(node.value)
            ):
                self.before.append(node)
                self.held.setdefault(node.value, node.variable)
                self.changing.discard(node.variable.name)
            else:
                kept.append(self.statement(node))
        return tuple(kept)

    def statement(self, node: Statement) -> Statement:
        if isinstance(node, Check):
            return node
        hint = "fixed"
        if isinstance(node, For | Assign | Store):
            hint = f"{node.children[0]}_{'end' if isinstance(node, For) else 'base'}"
        if isinstance(node, Store):
            node = node.replace(index=self.expression(node.index, f"{node.buffer.name}_at"))
        return map_blocks(map_operands(node, lambda x: self.expression(x, hint)), self.block)

    def steady(self, node: Node) -> bool:
        return self.changing.isdisjoint(node.names) and not reads_memory(node)

    def expression(self, node: Node, hint: str) -> Node:
        if not isinstance(node, Expression) or not node.children or not node.names:
            return node
        if self.steady(node) and node.type != BOOL:
            if isinstance(node, Broadcast) and isinstance(node.value, Variable):
                hint = f"{node.value.name}_lanes"
            return node if _is_offset(node) else self.hold(node, hint)
        if isinstance(node, Load):
            hint = f"{node.buffer.name}_at"
        if (
            isinstance(node, Call)
            and node.type == INT64
            and node not in (form := linearize(node)).terms
        ):
            fixed = Linear({a: c for a, c in form.terms.items() if self.steady(a)})
            total = linearize(self.expression(fixed.expression(), hint)) + form.constant  # type: ignore[arg-type]
            for term, coefficient in (form - fixed).terms.items():
                total += atom(self.expression(term, hint)) * coefficient  # type: ignore[arg-type]
            return total.expression()
        return node.with_children([self.expression(child, hint) for child in node.children])

    def hold(self, value: Expression, hint: str) -> Variable:
        if value not in self.held:
            self.held[value] = variable = self.names.variable(hint, value.type)
            self.own.add(variable.name)
            self.before.append(Assign(variable, value, position=self.loop.position))
        return self.held[value]


def _is_offset(node: Expression) -> bool:
    """Whether an expression is a variable plus a constant, which is not worth a name."""
    terms = linearize(node).terms
    return len(terms) == 1 and all(isinstance(a, Variable) and c == 1 for a, c in terms.items())
