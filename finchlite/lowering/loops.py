"""Lower one loop: find the strongest looplet in its body, emit that looplet's control flow, put its
children in its place, and go on with a smaller extent, until only lookups are left.

    for j in range(n):                    j_split = min(i + 1, n)
        if j <= i:                        for j in range(j_split):
            s += A[i, j]                      s += A[i * n + j]
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Protocol

from finchlite.algebra import ops
from finchlite.assembly.nodes import Break, Reduction, Resize, TaggedFor, While
from finchlite.lowering import affine, stepping
from finchlite.lowering.builder import Builder
from finchlite.lowering.collapse import collapsed
from finchlite.lowering.looplets import (
    RANKED,
    AcceptRun,
    Leaf,
    Lookup,
    Looplet,
    Run,
    Seeker,
    Sequence,
    Spike,
    Stepper,
    Switch,
    Thunk,
)
from finchlite.lowering.pieces import Piece
from finchlite.lowering.places import Place, Unstored, advance, looplets_in
from finchlite.lowering.range_checks import hoist_checks
from finchlite.lowering.simplify import is_steady, simplify_body
from finchlite.lowering.unfurl import Unfurler
from finchlite.notation.nodes import Access, Loop, Update
from finchlite.notation.queries import bound_names, written_tensors
from finchlite.symbolic.expressions import (
    Body,
    Expression,
    If,
    Literal,
    Variable,
    call,
    cast,
    chain,
)
from finchlite.symbolic.facts import Facts
from finchlite.symbolic.linear import difference
from finchlite.symbolic.node import Node, contains, find, names_in, rewrite, walk
from finchlite.symbolic.statements import statements as all_statements

#: Once a kernel has this many loops, masks and padding are tested instead of split on.
MAX_LOOPS = 96
#: A piece of a loop that is known to be this short is neither threaded nor vectorized.
SHORT = 8


class Statements(Protocol):
    """The rest of lowering, as a loop needs it."""

    code: Builder
    loop_count: int
    defined: frozenset[str]
    in_lanes: bool
    in_run: bool

    def block(self, body: Body) -> None: ...
    def expression(self, node: Expression) -> Expression: ...
    def reductions(self, body: Body) -> tuple[Reduction, ...]: ...


class LoopLowering:
    def __init__(self, statements: Statements, loop: Loop) -> None:
        self.statements = statements
        self.code = statements.code
        self.loop = loop
        self.index = loop.index
        self.inner = bound_names(loop.body)
        self.written = written_tensors(loop.body)
        self.private = self.inner - statements.defined

    def lower(self) -> None:
        assert self.loop.extent is not None
        code, self.step = self.code, self.loop.extent.step
        start, stop = (
            self.bound(x, hint)
            for x, hint in zip(self.loop.extent.children, ("start", "stop"), strict=True)
        )
        self.grain = self.loop.grain and self.bound(self.loop.grain, "grain")
        whole = Facts(small=code.facts.small, aliases=code.facts.aliases).with_range(
            self.index, start, stop, self.step
        )
        small = code.facts.is_small(start) and code.facts.is_small(stop)
        splits = self.step == 1 and self.statements.loop_count < MAX_LOOPS
        if not small:  # `stop - start` must not wrap around
            stop = code.simplify(call(ops.maximum if self.step > 0 else ops.minimum, stop, start))
        self.unfurler = Unfurler(code, self.loop, splits=splits, small=small)
        self.whole = Piece(start, stop, self.loop.body, whole.known)
        body = self.simplified(self.whole)
        self.piece(replace(self.whole, body=self.unfurler.masks(body)))

    def bound(self, node: Node, hint: str) -> Expression:
        """A bound as it is when the loop begins."""
        value = self.code.simplify(self.statements.expression(node))  # type: ignore[arg-type]
        return (
            value
            if self.code.is_stable(value)
            else self.code.bind(f"{self.index.name}_{hint}", value)
        )

    def inside(self, piece: Piece) -> Facts:
        facts = self.code.facts.with_small(self.index)
        return replace(facts, known=facts.known + piece.known)

    def simplified(self, piece: Piece) -> Body:
        return simplify_body(piece.body, self.inside(piece), self.inner, self.private)

    def piece(self, piece: Piece) -> None:
        low, high = (piece.start, piece.stop)[:: 1 if self.step > 0 else -1]
        if self.code.facts.ordered(high, low):
            return
        inside = self.inside(piece)
        if not (body := self.simplified(piece)):
            return
        piece = replace(piece, body=self.unfurler.accesses(body, inside))
        looplets = looplets_in(walk(piece.body))
        strongest = min(looplets, key=lambda looplet: RANKED.index(type(looplet)), default=None)
        match strongest:
            case Run():
                runs = {run: run.child for run in looplets if isinstance(run, Run)}
                self.piece(replace(piece, body=advance(piece.body, runs)))
            case Thunk(make):
                self.piece(piece.advanced(strongest, make(self.code)))
            case Switch(condition, then, otherwise):
                yes, no = (
                    partial(self.piece, piece.advanced(strongest, x)) for x in (then, otherwise)
                )
                self.code.branch(condition, yes, no, changing=self.inner)
            case Sequence() if len([x for x in looplets if affine.interior(x)]) > 1:
                self.peel(piece, looplets)
            case Sequence(head, split, tail):
                self.split(
                    piece,
                    split,
                    lambda p: self.piece(p.advanced(strongest, head)),
                    lambda p: self.piece(p.advanced(strongest, tail)),
                )
            case Spike():
                stepping.spikes(self, piece, [x for x in looplets if isinstance(x, Spike)])
            case Stepper():
                stepping.steppers(self, piece, [x for x in looplets if isinstance(x, Stepper)])
            case _:
                self.iterate(piece, looplets)

    def split(
        self,
        piece: Piece,
        at: Expression,
        head: Callable[[Piece], None],
        tail: Callable[[Piece], None],
    ) -> None:
        code, inside = self.code, self.inside(piece)
        at = code.simplify(at)
        if inside.ordered(self.index, at, 1):
            return head(piece)
        if inside.ordered(at, self.index):
            return tail(piece)
        clamped = call(ops.minimum, call(ops.maximum, at, piece.start), piece.stop)
        middle = code.bind(f"{self.index.name}_split", code.simplify(clamped))
        count = len(inside.known)
        head(
            replace(
                piece,
                stop=middle,
                known=piece.known + inside.with_order(self.index, at, 1).known[count:],
            )
        )
        return tail(
            replace(
                piece,
                start=middle,
                known=piece.known + inside.with_order(at, self.index).known[count:],
            )
        )

    def peel(self, piece: Piece, looplets: list[Looplet]) -> None:
        """Split once into the edges, and the interior where no access meets its padding.

        Splitting on each padded access in turn would copy a stencil for every mix of them.
        """
        windows = {x: window for x in looplets if (window := affine.interior(x))}
        start = chain(ops.maximum, [window[0] for window in windows.values()])
        stop = chain(ops.minimum, [window[2] for window in windows.values()])

        def edge(part: Piece) -> None:
            self.piece(
                replace(part, body=self.unfurler.pointwise(part.body, windows), tagged=False)
            )

        def middle(part: Piece) -> None:
            self.piece(
                replace(part, body=advance(part.body, {x: w[1] for x, w in windows.items()}))
            )

        self.split(piece, start, edge, lambda rest: self.split(rest, stop, middle, edge))

    def iterate(self, piece: Piece, looplets: list[Looplet]) -> None:
        code = self.code
        if self.step == 1 and difference(piece.stop, piece.start) != 1:
            for x in looplets:
                if isinstance(x, Seeker) and not self.simplified(piece.advanced(x, x.rest)):
                    return stepping.seek_each(self, piece, x)
        piece = replace(piece, body=self.read_fixed(piece.body))
        match piece.body:
            case (If(test, then, ()),) if is_steady(test, self.loop.replace(body=piece.body)):
                taken = partial(self.piece, replace(piece, body=then))
                return code.branch(self.statements.expression(test), taken, changing=self.inner)
        if not any(isinstance(x, Lookup) for x in looplets) and self.at_once(piece, looplets):
            return None
        self.statements.loop_count += difference(piece.stop, piece.start) != 1

        def each() -> None:
            children: dict[Looplet, object] = {
                x: x.child(code, self.index) for x in looplets if isinstance(x, Lookup)
            }
            children |= {
                x: x.child(code, self.index, self.index + 1)
                for x in looplets
                if isinstance(x, AcceptRun)
            }
            self.statements.block(advance(piece.body, children))

        inside = self.inside(piece)
        is_whole = (piece.start, piece.stop) == (self.whole.start, self.whole.stop)
        if not is_whole:
            inside = inside.with_range(self.index, piece.start, piece.stop)
        result = TaggedFor(
            self.index,
            piece.start,
            piece.stop,
            code.block(each, inside),
            self.step,
            position=code.position,
        )
        is_long = is_whole or not code.facts.ordered(piece.stop, piece.start, -SHORT)
        self.finish(result, replace(piece, tagged=piece.tagged and is_long))

    def finish(self, result: TaggedFor, piece: Piece) -> None:
        """Emit a `for` with the schedule's tags, its checks before it, and any early exit."""
        loop = self.loop
        if piece.tagged:
            # Lanes cannot search or append. The schedule's check refuses that where it shows.
            vectorized = (
                loop.vectorized
                and not contains(result.body, Resize)
                and len(find(result.body, While)) <= sum(x.is_while for x in find(piece.body, Loop))
            )
            reductions = self.statements.reductions(piece.body) if vectorized else ()
            result = result.replace(
                grain=self.grain,
                vectorized=vectorized,
                reductions=reductions,
                unroll=loop.unroll,
            )
        *checks, last = hoist_checks(result, self.code.facts)
        assert isinstance(last, TaggedFor)
        if not (piece.tagged and loop.is_tagged) and difference(result.stop, result.start) != 1:
            last = last.replace(body=(*last.body, *self.early_exit(piece.body)))
        self.code.emit(*checks, last)

    def early_exit(self, body: Body) -> Body:
        """Leave a loop once its only accumulator has reached its annihilator."""
        guard = self.loop.guard
        if guard and not contains(guard.condition, Access) and guard.condition.names & self.inner:
            tests: list[Expression] = []
            before = self.code.block(
                lambda: tests.append(self.statements.expression(guard.condition))
            )
            ended = If(call(ops.logical_not, tests[0]), (Break(),), position=self.code.position)
            return () if before else (ended,)
        if self.statements.in_lanes:
            return ()
        effects = [
            s
            for s in all_statements(body)
            if not isinstance(s, Loop | If)
            and not (isinstance(s, Update) and s.variable.name in self.private)
        ]
        match effects:
            case [Update(Variable() | Place(part=Leaf()) as target, op), *others] if all(
                isinstance(u, Update) and (u.target, u.op) == (target, op) for u in others
            ):
                final = op.annihilator(target.type.dtype)
                if final is not None and (isinstance(target, Variable) or target.view.is_dense):
                    is_final = call(ops.equal, self.statements.expression(target), Literal(final))
                    return (If(is_final, (Break(),), position=self.code.position),)
        return ()

    def at_once(self, piece: Piece, looplets: list[Looplet]) -> bool:
        """Try to lower without a loop a piece in which storage has one value throughout."""
        code, body = self.code, piece.body
        if (
            self.step != 1
            or not (piece.is_chunk or self.statements.in_run or contains(body, Unstored))
            or difference(piece.stop, piece.start) == 1
        ):
            return False
        runs = [x for x in looplets if isinstance(x, AcceptRun)]
        if runs:
            updates = [s for s in all_statements(body) if isinstance(s, Update)]
            only_runs = all(isinstance(u.target, Place) and u.target.part in runs for u in updates)
            once = body if only_runs and self.index.name not in names_in(body) else None
        else:
            once = collapsed(body, self.index, piece.start, piece.stop - piece.start, self.private)
        if once is None:
            return False

        def emit() -> None:
            self.statements.block(
                advance(once, {x: x.child(code, piece.start, piece.stop) for x in runs})
            )

        outer, self.statements.in_run = self.statements.in_run, True
        code.branch(call(ops.less, piece.start, piece.stop), emit, changing=self.inner)
        self.statements.in_run = outer
        return True

    def read_fixed(self, body: Body) -> Body:
        """Read before the loop the elements that it neither moves over nor writes."""
        values: dict[Leaf, Expression] = {}

        def rule(node: Node) -> Node | None:
            if (
                not (isinstance(node, Place) and isinstance(node.part, Leaf))
                or node.base.name in self.written
            ):
                return None
            if node.part not in values:
                values[node.part] = self.code.bind(f"{node.base.name}_value", node.part.value)
            return cast(values[node.part], node.type)

        return rewrite(body, rule)
