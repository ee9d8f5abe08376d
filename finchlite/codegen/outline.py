"""Prepare assembly for a native backend, which has raw pointers and a thread pool.

Each parallel loop becomes a function of a range of iterations, and each `len(buffer)` a variable.
Before that come the statements that only machines have: products of blocks, prefetches and
polls for signals.
"""

from dataclasses import dataclass

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64, BufferFType
from finchlite.assembly.balance import spelled_out
from finchlite.assembly.nodes import (
    Allocate,
    Assign,
    Exchange,
    For,
    Function,
    Length,
    Resize,
    Return,
)
from finchlite.assembly.queries import exposed, iterations, rewrite_loops
from finchlite.codegen.blocks import with_block_products
from finchlite.codegen.polls import BatchedFor, with_polls
from finchlite.codegen.prefetch import with_prefetches
from finchlite.codegen.target import current_target
from finchlite.symbolic.expressions import Body, Expression, Statement, Variable, chain, constant
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, find, rewrite, splice
from finchlite.symbolic.simplify import simplify


class Launch(Statement):
    """Run a task, whose first two parameters are a range, over `count` iterations on the pool."""

    task: str
    count: Expression
    grain: Expression
    batch: Expression
    arguments: tuple[Variable, ...]


@dataclass(frozen=True)
class Outlined:
    #: A returned buffer is followed by its length.
    entry: Function
    #: Each comes before the function that launches it.
    tasks: tuple[Function, ...]
    #: The places of the buffer parameters whose lengths the entry takes, after all others.
    measured: tuple[int, ...]


def outline(function: Function, names: Namespace) -> Outlined:
    function = with_block_products(spelled_out(function, names))
    if current_target().needs_prefetches:
        function = with_prefetches(function)
    function, measured = _explicit_lengths(function, names)
    function = with_polls(function, names)
    first, last = names.variable("first", INT64), names.variable("last", INT64)
    tasks: list[Function] = []

    def rule(loop: For, defined: frozenset[str]) -> Body | None:
        if not isinstance(loop, BatchedFor):
            return None
        setup: Body = ()
        if (start := loop.start).children:
            setup = (
                Assign(start := names.variable(f"{loop.index.name}_start", INT64), loop.start),
            )
        low, high = (simplify(start + end * loop.step) for end in (first, last))
        part = For(loop.index, low, high, loop.body, loop.step, position=loop.position)
        read = (exposed((part,)) & defined) | start.names
        arguments = tuple(dict.fromkeys(v for v in find(part, Variable) if v.name in read))
        tasks.append(
            Function(
                names.fresh(f"{function.name}_{loop.index.name}"),
                (first, last, *arguments),
                (part,),
            )
        )
        sizes = iterations(loop), loop.grain, loop.batch
        return *setup, Launch(tasks[-1].name, *sizes, arguments, position=loop.position)

    entry = rewrite_loops(function, rule)
    return Outlined(entry, tuple(tasks), measured)


def _explicit_lengths(function: Function, names: Namespace) -> tuple[Function, tuple[int, ...]]:
    returned = [value for value in function.results if isinstance(value.type, BufferFType)]
    buffers = dict.fromkeys([*(length.buffer for length in find(function, Length)), *returned])
    for _ in (exchanges := find(function, Exchange)):  # a length follows its memory
        buffers |= {x: None for y in exchanges if buffers.keys() & y.children for x in y.children}
    lengths = {buffer: names.variable(f"{buffer}_length", INT64) for buffer in buffers}

    def rule(node: Node) -> Node | Body | None:
        match node:
            case Length(buffer):
                return lengths[buffer]
            case Allocate(buffer) | Resize(buffer):
                # A size may read the buffer itself, so it is taken before that changes.
                sizes = [
                    names.variable("size", INT64) if buffer.name in x.names else x
                    for x in node.children[1:]
                ]
                taken = (
                    Assign(v, x)
                    for v, x in zip(sizes, node.children[1:], strict=True)
                    if v is not x
                )
                body: Body = (*taken, node.with_children([buffer, *sizes]))
                if buffer in lengths:
                    body += (Assign(lengths[buffer], chain(ops.multiply, sizes or [constant(1)])),)
                return body
            case Exchange(first, second) if first in lengths:
                a, b, held = lengths[first], lengths[second], names.variable("length", INT64)
                return node, Assign(held, a), Assign(a, b), Assign(b, held)
            case Return(values):
                return node.replace(
                    values=splice((v, lengths[v]) if v in lengths else v for v in values)
                )
        return None

    measured = tuple(place for place, p in enumerate(function.parameters) if p in lengths)
    parameters = (
        *function.parameters,
        *(lengths[function.parameters[place]] for place in measured),
    )
    return rewrite(function, rule).replace(parameters=parameters), measured
