"""Write a program with loops and branches as one notation function.

    for t in range(steps):                for t in range(steps):
        u[1:] = u[:-1] / 2                    t_2 = fl.declare(None, shape=(n - 1,), ...)
                                              for i in range(n - 1): t_2[i] = u[i] / 2
                                              for i in range(n - 1): u[i + 1] = t_2[i]

Each statement on arrays is planned like any other expression. Its stages become nests, its views
become subscripts, and a right side goes through memory only if it may overlap its target.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.formats import Format
from finchlite.errors import Position
from finchlite.logic import shapes
from finchlite.logic.graph import ordered, substituted
from finchlite.logic.instances import is_stretch
from finchlite.logic.positions import Indices, in_operand
from finchlite.logic.statements import Compute, Work
from finchlite.logic.terms import Constant, Input, Keep, Procedure, Routine, Term
from finchlite.notation.nests import length_of, loops_over
from finchlite.notation.nodes import ZERO, Access, Declare, Loop, Update, Wrapped, assign
from finchlite.notation.queries import facts_after
from finchlite.planning.block_writer import BlockWriter
from finchlite.planning.estimates import Estimates
from finchlite.planning.fusion import Stage
from finchlite.planning.planner import optimize
from finchlite.planning.rounding import stored_type
from finchlite.planning.row_blocks import RowBlocks, parts_of
from finchlite.planning.sizes import Symbol, concrete
from finchlite.planning.writer import Writer, identity, loops_of
from finchlite.schedule.analysis.context import with_loop
from finchlite.schedule.regroup.rewrite import index_names
from finchlite.symbolic.expressions import (
    Body,
    Cast,
    Expression,
    If,
    Literal,
    Statement,
    Variable,
    call,
    chain,
    substitute,
)
from finchlite.symbolic.facts import Facts
from finchlite.symbolic.linear import tidy
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, contains, find, names_in, rewrite, splice
from finchlite.symbolic.statements import map_blocks

#: The routines that need no Python here.
NATIVE_ROUTINES = "gather", "stretch", "full", "empty", "compress"
#: `x[mask]`, for a mask on the first axes.
COMPRESS = Procedure("compress", operator.getitem, None, ())
#: An array whose elements are not set.
EMPTY = Procedure("empty", np.empty, None, ())
#: The element at some indices.
Reader = Callable[[Indices], Expression]


@dataclass
class ProgramWriter:
    names: Namespace
    #: The expression for the name in each `Extent`.
    extents: Mapping[str, Expression]
    #: The scalars that are assigned more than once.
    mutable: set[str]
    #: Tensors that may share memory have the same entry here.
    memories: Mapping[str, str]

    def block(self, body: Body, facts: Facts) -> Body:
        done: list[Statement] = []
        for node in body:
            if isinstance(node, Compute):
                new = _positioned(self.work(node.work, facts), node.position)
            else:
                inside = with_loop(facts, node, self.mutable) if isinstance(node, Loop) else facts
                new = (map_blocks(node, partial(self.block, facts=inside)),)
            done += new
            facts = facts_after(node, facts, self.mutable)
        return tuple(done)

    def size(self, size: Any) -> Expression:
        return tidy(concrete(size, self.extents)) if isinstance(size, Symbol) else Literal(size)

    def work(self, work: Work, facts: Facts) -> Body:
        known: dict[Term, Term] = {}
        done: list[Body] = []
        for target, value in work.defined.items():
            own = self.assignment(target, substituted([value], known)[0], facts, is_new=True)
            done.append(_positioned(own, value.origin.position))
            known[value] = target
        if work.store:
            view, value = work.store
            done.append(self.assignment(view, substituted([value], known)[0], facts))
        return splice(done)

    def assignment(self, target: Term, value: Term, facts: Facts, *, is_new: bool = False) -> Body:
        """A late size may be 1 or not. That is tested once, so that the usual case is fast."""
        stretches = list(filter(is_stretch, ordered([value])))
        plan = partial(_Assignment, self, facts, target)
        if not stretches:
            return plan(value).statements(is_new=is_new)
        pairs = (x for y in stretches for x in zip(y.shape, y.operands[0].shape, strict=True))
        tests = dict.fromkeys(
            call(ops.equal, self.size(a), self.size(b)) for a, b in pairs if a != b
        )
        if not tests:
            return plan(_unstretched(value)).statements(is_new=is_new)
        fast, general = (plan(x).statements(is_new=False) for x in (_unstretched(value), value))
        start = (self.declaration(target, None),) if is_new and not _is_scalar(target) else ()
        return *start, If(chain(ops.bitwise_and, list(tests)), fast, general)

    def declaration(self, tensor: Any, init: Expression | None) -> Declare:
        order = sorted(range(tensor.ndim), key=lambda axis: -tensor.strides[axis])
        format, shape = Format(*["dense"] * tensor.ndim, order=order), map(self.size, tensor.shape)
        return Declare(Variable(tensor.token), init, tuple(shape), tensor.type, format)


def _positioned(body: Body, position: Position | None) -> Body:
    """With this line on the statements that have none."""

    def rule(node: Node) -> Node | None:
        is_bare = isinstance(node, Statement) and not node.position
        return node.replace(position=position) if is_bare else None

    return rewrite(body, rule)


def _reading(reads: dict[Node, Node], node: Node) -> Node | None:
    return (
        node.replace(value=rewrite(node.value, before=reads.get))
        if isinstance(node, Update)
        else None
    )


def _is_scalar(term: Term) -> bool:
    """A tensor, even of rank 0, has a tuple as its detail."""
    return isinstance(term, Input) and not term.has_sparse and not isinstance(term.detail, tuple)


def _unstretched(value: Term) -> Term:
    new: dict[Term, Term] = {}
    for term in ordered([value]):
        own = term.over(*(new[x] for x in term.operands))
        new[term] = (
            shapes.align(own.operands[0], range(own.ndim), own.shape) if is_stretch(own) else own
        )
    return new[value]


class _Assignment:
    """The statements that give a view, or a new tensor, the elements of a term."""

    def __init__(self, program: ProgramWriter, facts: Facts, target: Term, value: Term) -> None:
        self.program, self.facts, self.target, self.value = program, facts, target, value
        self.estimates = Estimates()
        self.readers: dict[Term, Reader] = {}

    def statements(self, *, is_new: bool) -> Body:
        program, target, value = self.program, self.target, self.value
        if is_new and isinstance(value, Routine) and not _is_scalar(target):
            if value.detail.name == "empty":
                return (program.declaration(target, None),)
            if (
                value.detail.name == "full"
                and not value.operands[0].operands + value.operands[0].shape
            ):
                return (program.declaration(target, self.element(value, (ZERO,) * value.ndim)),)
            if value.detail is COMPRESS and all(isinstance(x, Input) for x in value.operands):
                return self.compressed(value, target)
        whole = Keep((value,), None, value.shape, value.type.strong)
        *before, last = parts_of(optimize([whole], self.estimates, False), self.estimates)
        done = list(map(self.part, before))
        if isinstance(last, Stage) and (nest := self.in_place(last, is_new)) is not None:
            return splice([*done, nest])
        if not isinstance(last, Term):
            done.append(self.part(last))
        result = last if isinstance(last, Term) else last.term
        start = (program.declaration(target, None),) if is_new and not _is_scalar(target) else ()
        return splice([*done, start, self.everywhere(partial(self.element, result))])

    def part(self, part: RowBlocks | Stage | Term) -> Body:
        if isinstance(part, Term):
            return self.compressed(part) if part.detail is COMPRESS else ()
        term, name = part.term, self.program.names.variable("temporary")
        self.readers[term] = lambda at: Access(name, at, is_in_range=True) if at else name
        if isinstance(part, RowBlocks):
            writer = BlockWriter(part, self.program.names, self.program.size, self.element)
            first, body, position = None, writer.body(), part.stages[0].position
        else:
            first = next((identity(x) for x, _ in part.nest.sums), None)
            body, position = self.nest(part, self.readers[term])[0], part.position
        if not term.ndim:
            return _positioned((assign(name, first), *body) if first else body, position)
        is_given = isinstance(term, Keep) and term.detail
        order = term.detail.order if is_given else self.estimates.layout(term)
        shape, format = (
            map(self.program.size, term.shape),
            Format(*["dense"] * term.ndim, order=order),
        )
        declare = Declare(name, first, tuple(shape), stored_type(term), format)
        return _positioned((declare, *body), position)

    def everywhere(self, value: Reader) -> Body:
        """Loops that set each element of the target."""
        indices = self.indices(self.target.ndim)
        element: Any = self.element(self.target, indices)
        extents = zip(indices, map(self.program.size, self.target.shape), strict=True)
        return loops_over(extents, assign(element, value(indices)))

    def element(self, term: Term, indices: Indices) -> Expression:
        if term in self.readers:
            return self.readers[term](indices)
        if isinstance(term, Constant):
            return term.detail
        if isinstance(term, Input) and term.value is not None and not term.has_sparse:
            is_size = isinstance(term.value, Symbol)
            return (
                Cast(self.program.size(term.value), term.type) if is_size else Literal(term.value)
            )
        if isinstance(term, Input):
            name = Variable(str(term.token))
            return (
                name if _is_scalar(term) else Access(name, indices, is_in_range=not term.has_sparse)
            )
        if isinstance(term, Routine):
            return self.of_routine(term, indices)
        return self.element(term.operands[0], in_operand(term, indices, self.program.size))

    def of_routine(self, term: Routine, indices: Indices) -> Expression:
        size = self.program.size
        if term.detail.name == "empty":
            return Literal(term.type.dtype.type(0))
        source, *others = term.operands
        if term.detail.name == "gather":
            first = dict(term.detail.options)["first"]
            middle, after = indices[first:][: others[0].ndim], indices[first + others[0].ndim :]
            pairs = zip(others, source.shape[first:], strict=False)
            picked = (Wrapped(self.element(x, middle), size(n)) for x, n in pairs)
            return self.element(source, (*indices[:first], *picked, *after))
        own = zip(
            indices[term.ndim - source.ndim :],
            source.shape,
            term.shape[term.ndim - source.ndim :],
            strict=True,
        )
        clipped = (
            x if a == b else ZERO if a == 1 else call(ops.minimum, x, size(a) - 1)
            for x, a, b in own
        )
        value = self.element(source, tuple(clipped))
        return value if source.type == term.type else Cast(value, term.type)

    def nest(self, stage: Stage, target: Reader) -> tuple[Body, Access | Variable]:
        is_sparse = any(self.estimates[x].is_sparse for x, _ in stage.reads)
        loops = loops_of(stage, self.estimates if is_sparse else None)
        writer = Writer(stage, loops, spells_out=is_sparse, names=self.program.names)
        writer.extents |= {x: self.program.size(x.size) for x in writer.variables}

        def spelled(indices: Sequence[Any]) -> Indices:
            return tuple(writer.variables[x] if x else ZERO for x in indices)

        for term, at in stage.reads:
            writer.read((term, at), self.element(term, spelled(at)))
        element: Any = target(spelled(stage.indices))
        return writer.nest(stage.nest, element), element

    def compressed(self, term: Term, target: Any = None) -> Body:
        """Loops that copy the selected elements to a new tensor."""
        program, (source, mask) = self.program, term.operands
        name = Variable(target.token) if target else program.names.variable("selected")
        count, indices = program.names.variable("count"), self.indices(source.ndim)
        self.readers[term] = lambda at: Access(name, at, is_in_range=True)
        extents, rank = list(zip(indices, map(program.size, source.shape), strict=True)), mask.ndim
        element: Any = self.element(term, (count, *indices[rank:]))
        copy = loops_over(extents[rank:], assign(element, self.element(source, indices)))
        step = If(self.element(mask, indices[:rank]), (*copy, Update(count, ops.add, Literal(1))))
        declare = Declare(name, None, tuple(map(program.size, term.shape)), term.type)
        start = program.declaration(target, None) if target else declare
        return start, assign(count, ZERO), *loops_over(extents[:rank], step)

    def indices(self, rank: int) -> tuple[Variable, ...]:
        return tuple(islice(index_names(self.program.names), rank))

    def in_place(self, stage: Stage, is_new: bool) -> Body | None:
        """The last stage, if it can write straight to the target."""
        first = next((identity(x) for x, _ in stage.nest.sums), None)
        if first and self.target.type.is_narrow:
            return None
        body, element = self.nest(stage, partial(self.element, self.target))
        if isinstance(element, Variable):
            return (assign(element, first), *body) if first else body
        if is_new:
            return self.program.declaration(self.target, first), *body
        if any(x.has_sparse for x, _ in stage.reads):
            return None
        if conflicts := self.overlaps(body, element, bool(first)):
            loops = {x.index: x for x in find(body, Loop)}
            axes = {x: [y for y in loops if y.name in x.names] for x in conflicts}
            if (
                first
                or contains(conflicts, Wrapped)
                or any(len(own) >= len(element.names & names_in(loops)) for own in axes.values())
            ):
                return None
            copies = {x: self.copied(x, [loops[y] for y in own]) for x, own in axes.items()}
            reads: dict[Node, Node] = {x: cell for x, (_, cell) in copies.items()}
            body = (
                *splice(x for x, _ in copies.values()),
                *rewrite(body, before=partial(_reading, reads)),
            )
        return (*self.everywhere(lambda _: first), *body) if first else body

    def copied(self, read: Access, loops: list[Loop]) -> tuple[Body, Access]:
        """A row or a column of the target is cheaper to copy than the whole right side."""
        name, indices = self.program.names.variable(f"{read.base}_old"), self.indices(len(loops))
        own = {x.index.name: y for x, y in zip(loops, indices, strict=True)}
        shape = tuple(map(length_of, loops))
        copy = assign(Access(name, indices, is_in_range=True), substitute(read, own))
        fill = loops_over(zip(indices, shape, strict=True), copy)
        cell = Access(name, tuple(x.index for x in loops), is_in_range=True)
        return (Declare(name, None, shape, read.base), *fill), cell

    def overlaps(self, body: Body, target: Access, accumulates: bool) -> list[Access]:
        """The reads of elements that another iteration may have written."""
        memory = self.program.memories.get(target.base.name, target.base.name)
        values = [x.value for x in find(body, Update)]
        reads = {
            x
            for x in find(values, Access)
            if self.program.memories.get(x.base.name, x.base.name) == memory
        }
        if not (reads := reads - ({target} if not accumulates else set())):
            return []
        loops, facts = find(body, Loop), self.facts
        primed = {x.index.name: Variable(f"{x.index.name}'") for x in loops}
        for loop in loops:
            facts = with_loop(facts, loop, self.program.mutable)
            facts = with_loop(
                facts, loop.replace(index=primed[loop.index.name]), self.program.mutable
            )

        def is_apart(read: Access) -> bool:
            pairs = zip(target.indices, substitute(read.indices, primed), strict=True)
            return any(facts.ordered(a, b, 1) or facts.ordered(b, a, 1) for a, b in pairs)

        return sorted((x for x in reads if x.base != target.base or not is_apart(x)), key=str)
