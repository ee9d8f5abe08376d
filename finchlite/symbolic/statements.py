"""Ways through the statements of either IR. A statement that is not an `If` may have a `body`."""

from collections.abc import Callable, Iterable, Iterator

from finchlite.symbolic.expressions import Body, If, Statement
from finchlite.symbolic.node import Node


def blocks(statement: Statement) -> tuple[Body, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return () if (body := getattr(statement, "body", None)) is None else (body,)


def map_blocks(statement: Statement, change: Callable[[Body], Body]) -> Statement:
    if isinstance(statement, If):
        return statement.replace(then=change(statement.then), otherwise=change(statement.otherwise))
    return statement.replace(body=change(*inner)) if (inner := blocks(statement)) else statement


def statements(body: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement, at any depth, in program order."""
    stack = list(body)[::-1]
    while stack:
        yield (statement := stack.pop())
        for inner in reversed(blocks(statement)):
            stack += inner[::-1]


def own_parts(statement: Statement) -> list[Node]:
    """Its children, but for the statements inside it."""
    return [child for child in statement.children if not isinstance(child, Statement)]
