"""What is known at a statement of a program, and a way to rewrite loops with it at hand."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import Function, Loop
from finchlite.notation.queries import (
    bound_names,
    defined_after,
    facts_after,
    is_stable,
    mutable_scalars,
    size_facts,
)
from finchlite.symbolic.expressions import Body, If, Statement, substitute
from finchlite.symbolic.facts import Facts
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, find, splice
from finchlite.symbolic.statements import map_blocks


@dataclass(frozen=True)
class Context:
    facts: Facts
    #: The names that have a value here.
    defined: frozenset[str]
    mutable: set[str]
    names: Namespace
    #: None until there are arguments. What depends on types is then checked when they come.
    typing: Typing | None
    #: Whether it is inside no loop and no branch.
    is_top: bool = True
    #: How many loops it is inside, and whether any of them is parallel.
    depth: int = 0
    is_threaded: bool = False
    #: Whether a nest beside it goes through a sparse matrix, so that a launch costs little more.
    has_large_neighbour: bool = False

    @classmethod
    def of(cls, function: Function, typing: Typing | None = None) -> "Context":
        parameters = frozenset(p.name for p in function.parameters)
        return cls(
            size_facts(function),
            parameters,
            mutable_scalars(function),
            Namespace(function.names),
            typing,
        )

    def is_stable(self, expression: Node) -> bool:
        return is_stable(expression, self.mutable)

    def after(self, statement: Statement) -> "Context":
        facts = facts_after(statement, self.facts, self.mutable)
        return replace(self, facts=facts, defined=defined_after(statement, self.defined))

    def inside(self, *loops: Loop) -> "Context":
        facts = self.facts
        for loop in loops:
            facts = with_loop(facts, loop, self.mutable)
        return replace(
            self,
            is_top=self.is_top and not loops,
            depth=self.depth + len(loops),
            is_threaded=self.is_threaded or any(loop.grain is not None for loop in loops),
            has_large_neighbour=False,
            facts=facts,
            defined=self.defined | {loop.index.name for loop in loops},
        )

    def copy_of(self, loop: Loop) -> Loop:
        """With new names for the scalars and workspaces that are its own, so that both can stay."""
        assert self.typing is not None
        typing, indices = self.typing, {x.index.name for x in find(loop, Loop)}
        new = {
            x: self.names.variable(x)
            for x in sorted(bound_names(loop.body) - self.defined - indices)
        }
        for old, own in new.items():
            typing.add_like(own.name, old)
            self.mutable.update([own.name] * (old in self.mutable))
        return substitute(loop, new)

    def along(self, body: Body) -> Iterator[tuple[Statement, "Context"]]:
        context = self
        for statement in body:
            yield statement, context
            context = context.after(statement)


def with_loop(facts: Facts, loop: Loop, mutable: set[str]) -> Facts:
    extent = loop.extent
    if extent is None or not is_stable(extent, mutable):
        return facts.with_small(loop.index)
    return facts.with_range(loop.index, extent.start, extent.stop, extent.step)


def rewrite_blocks(body: Body, context: Context, rule: Callable[[Body, Context], Body]) -> Body:
    """Rewrite every block, from the inside out."""

    def statement(node: Statement, here: Context) -> Statement:
        inside = here.inside(node) if isinstance(node, Loop) else replace(here, is_top=False)
        return map_blocks(node, lambda inner: rewrite_blocks(inner, inside, rule))

    return rule(tuple(statement(*pair) for pair in context.along(body)), context)


def rewrite_loops(
    body: Body, context: Context, rule: Callable[[Loop, Context], Body | None]
) -> Body:
    """Rewrite loops from the outside in. Where the rule gives None, go on inside the loop."""

    def statement(node: Statement, here: Context) -> Statement | Body:
        if isinstance(node, If):
            here = replace(here, is_top=False)
            return node.replace(
                then=rewrite_loops(node.then, here, rule),
                otherwise=rewrite_loops(node.otherwise, here, rule),
            )
        if not isinstance(node, Loop):
            return node
        result = rule(node, here)
        return (
            node.replace(body=rewrite_loops(node.body, here.inside(node), rule))
            if result is None
            else result
        )

    return splice(statement(*pair) for pair in context.along(body))
