"""Loops and branches of traced code. Those on real values run as in Python. The others compile.

A compiled branch traces both sides, each from the same state. A compiled loop traces its body
until what it carries no longer changes in type. `break`, `continue` and `return` unwind to their
*target*. If they leave a compiled block on the way, that records an edge, and tracing goes on.
"""

import sys
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from types import CellType
from typing import Any, NamedTuple

from finchlite.algebra import ops
from finchlite.capture.closing import close
from finchlite.capture.hooks import Hooks
from finchlite.capture.iterables import Counted, counted
from finchlite.capture.joins import Edge, Mismatch
from finchlite.capture.junctions import Junction
from finchlite.capture.numbers import Number, is_integer
from finchlite.capture.raising import is_inside_try, require_own
from finchlite.capture.region import Region
from finchlite.capture.tape import Signal, is_traced_code
from finchlite.logic.sizes import estimate, expression_of, surely
from finchlite.notation.jumps import Block, Exit
from finchlite.notation.nodes import Break, Continue, Loop, Range, while_loop
from finchlite.symbolic.expressions import TRUE, Call, If, Statement, Variable
from finchlite.symbolic.names import is_identifier

#: A loop that cannot be compiled is unrolled, up to so many iterations in one trace.
MAX_UNROLLED = 10_000
#: The types that a loop carries settle after a few passes over its body.
MAX_PASSES = 8


class Site(NamedTuple):
    key: Hashable
    #: The variables that may be read after it, and those among them that it assigns.
    live: tuple[str, ...] | None = None
    assigned: tuple[str, ...] = ()
    has_break: bool = False


@dataclass(eq=False)
class Target:
    """The end of a function, of a loop or of an iteration."""

    #: How many compiled blocks are around it.
    depth: int
    live: tuple[str, ...] | None
    #: What jumps there, if it belongs to a compiled loop.
    statement: Statement | None = None
    edges: list[Edge] = field(default_factory=list)
    #: For any other: made by the first jump from a compiled block.
    junction: Junction | None = None


class Jump(Signal):
    """Without a target, control does not get here."""

    def __init__(self, target: Target | None, value: Any = None) -> None:
        self.target, self.value = target, value


class Flow(Hooks):
    def __init__(self, tape: Any) -> None:
        super().__init__(tape)
        #: The compiled loops and branches that are being traced, outermost first.
        self.open: list[Junction] = []
        self.targets: list[Target] = []
        #: For the variable of a loop's index, its site. And the sites of the last region.
        self.indices: dict[str, Hashable] = {}
        self.last_sites: list[Hashable] = []
        #: The sites to unroll or to guard, best first, once something has been refused.
        self.suspects: list[Hashable] = []
        #: For a late number that a guard could settle: what gives its value.
        self.settlers: dict[Any, Callable[[bool], Any]] = {}
        self.unrolled, self.labels = 0, count()

    def located(self, site: Hashable) -> Hashable:
        code = sys._getframe(2).f_code
        return code.co_filename, site

    def site(self, key: Hashable, *rest: Any) -> Site:
        return Site(self.located(key), *rest)

    def frame(self, cells: Any, own: tuple[str, ...]) -> "Frame":
        named = dict(zip(cells.__code__.co_freevars, cells.__closure__ or (), strict=True))
        return Frame(self, named, own, sys._getframe(1))

    def function_name(self) -> str:
        """Of the user's function that is being traced."""
        codes = (x.f_code for x, _ in traceback.walk_stack(None) if is_traced_code(x))
        return next(
            (x.co_name for x in codes if is_identifier(x.co_name) and not x.co_name.endswith("__")),
            "loop",
        )

    def note_refusal(self, needed: Iterable[str]) -> None:
        loops = [self.indices[x] for x in needed if x in self.indices]
        sites = [x.site.key for x in reversed(self.open)] or self.last_sites * bool([*needed])
        self.suspects = [x for x in dict.fromkeys(loops + sites) if x not in self.tape.hints.static]

    def can_unroll(self, index: Any) -> bool:
        names = index._expression.names if isinstance(index, Number) else ()
        return any(x in self.indices for x in names)

    def value_of(self, number: Number, *, is_sure: bool = False) -> Any:
        """The value of a late number, if the prologue can compute it and guard it."""
        if settle := self.settlers.get(number._expression):
            return settle(is_sure or is_integer(number))
        raise self.tape.refuse_late(number._expression.names)

    def note_derived(self, result: Any, function: Any, source: Any) -> None:
        if (
            isinstance(source, Number)
            and isinstance(result, Number)
            and (settle := self.settlers.get(source._expression))
        ):
            self.settlers[result._expression] = lambda is_sure: function(settle(is_sure))

    def require_fresh(self, iterator: Any) -> None:
        if self.open and any(x is iterator for x in self.open[-1].iterators):
            raise self.tape.refuse(
                "fl.jit cannot advance an iterator inside a compiled loop or branch; index "
                "an array instead"
            )

    def open_region(self) -> None:
        tape = self.tape
        tape.memory.materialize_live()
        if tape.region is None:
            tape.region, self.last_sites = Region(tape), []
            tape.scope.statements = tape.region.statements

    def begin(self, site: Site, frame: "Frame | None", *roots: Any) -> Junction:
        self.open_region()
        self.last_sites.insert(0, site.key)
        self.open.append(junction := Junction(self, site, frame, roots))
        return junction

    def end(self) -> None:
        """Close the region, unless something has yet to join."""
        is_held = self.tape.hints.is_one_region or any(x.junction for x in self.targets)
        if self.tape.region and not (self.open or is_held):
            close(self.tape)

    def side(
        self,
        junction: Junction,
        body: Callable[[], Any],
        statements: list[Statement],
        facts: Callable[[], Any],
    ) -> tuple[Any, ...]:
        """Trace a compiled block. Gives its value and its scope, or nothing if it always jumps."""
        depth = len(self.open)
        with self.tape.region.writing(statements):
            facts()
            try:
                return junction.edge(body()), self.tape.scope
            except Jump as jump:
                self.record(jump)
            except Exception as error:
                if len(self.open) != depth:  # it is not from the traced code
                    raise
                self.raise_later(error)
        return ()

    def raise_later(self, error: Exception) -> None:
        require_own(self.tape, error)
        self.tape.calls.raising(error)

    def record(self, jump: Jump) -> None:
        if (target := jump.target) is None:
            return
        if target.junction is None:
            target.junction = self.open[target.depth].for_target(
                target.live, Exit(next(self.labels))
            )
        target.edges.append(target.junction.edge(jump.value))
        self.tape.region.emit(target.statement or target.junction.exit)

    def reach(self, target: Target, body: Callable[[], Any], *, is_last: bool = False) -> Any:
        """Run a block up to its target, and join the compiled jumps to that."""
        self.targets.append(target)
        try:
            outcome: Any = Jump(target, body())
        except Jump as jump:
            outcome = jump
        except Exception as error:
            if not target.edges:
                raise
            self.raise_later(error)
            outcome = Jump(None)
        finally:
            self.targets.pop()
        if not target.edges:
            self.end()
            if outcome.target is not target:
                raise outcome
            return outcome.value
        junction: Any = target.junction
        if outcome.target is target:
            target.edges.append(junction.edge(outcome.value))
        else:
            self.open.append(junction)
            self.record(outcome)
            self.open.pop()
        statements = self.tape.scope.statements
        inside, statements[junction.position :] = tuple(statements[junction.position :]), []
        for outer in self.targets:  # its first jump may lie inside this block
            if (
                outer.depth == target.depth
                and outer.junction
                and outer.junction.position > junction.position
            ):
                outer.junction = junction.for_target(outer.live, outer.junction.exit)
        junction.rewind()
        self.open.append(junction)
        result = junction.join(
            target.edges, lambda: [Block(junction.exit.label, inside)], may_box=is_last
        )
        self.open.pop()
        self.end()
        return result

    def fork(self, site: Site, frame: "Frame | None", test: Any, *sides: Callable[[], Any]) -> Any:
        if isinstance(test, Number) and site.key in self.tape.hints.static:
            test = self.value_of(test, is_sure=True)
        if not isinstance(test, Number):
            return sides[not test]()
        condition, tape = test._expression, self.tape
        junction = self.begin(site, frame, *sides)
        blocks: tuple[list[Statement], ...] = [], []
        ends = []
        for holds, side, block in zip((True, False), sides, blocks, strict=True):
            junction.entry.restore()
            facts = partial(tape.solver.assume, condition, holds)
            ends.append(self.side(junction, side, block, facts))
        if all(ends):
            result = junction.join(
                [x[0] for x in ends], lambda: [If(condition, *map(tuple, blocks))]
            )
        elif any(ends):  # the side that goes on becomes part of the enclosing block
            (edge, scope), rest = ends[0] or ends[1], blocks[not ends[0]]
            test = condition if ends[1] else Call(ops.logical_not, (condition,))
            tape.region.emit(If(test, tuple(blocks[bool(ends[0])])), *rest)
            junction.resume(edge, scope)
            result = edge.result
        else:
            tape.region.emit(If(condition, *map(tuple, blocks)))
        self.open.pop()
        self.end()
        if not any(ends):
            raise Jump(None)
        return result

    def choose(
        self, key: Hashable, test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]
    ) -> Any:
        if not isinstance(test, Number):
            return then() if test else otherwise()
        return self.fork(Site(self.located(key)), None, test, then, otherwise)

    def either(self, key: Hashable, is_or: bool, first: Any, second: Callable[[], Any]) -> Any:
        """`or`, or else `and`."""
        if not isinstance(test := self.truth(first), Number):
            return first if test == is_or else second()
        decided = first._kind(is_or) if first is test else first
        sides = (lambda: decided), second
        return self.fork(Site(self.located(key)), None, test, *sides[:: 1 if is_or else -1])


class Frame:
    """One call of a rewritten function."""

    def __init__(
        self, flow: Flow, cells: dict[str, CellType], own: tuple[str, ...], python: Any
    ) -> None:
        self.flow, self.cells, self.own, self.python = flow, cells, own, python.f_back
        self.targets: dict[str, Target] = {}

    def callers(self) -> Iterator[Any]:
        """The variables of the traced functions that have called this one."""
        for frame, _ in traceback.walk_stack(self.python):
            if is_traced_code(frame):
                yield from frame.f_locals.values()

    def jump(self, kind: str, value: Any = None) -> None:
        target = self.targets[kind]
        if target.depth < len(self.flow.open) and is_inside_try():
            raise self.flow.tape.refuse(
                f"fl.jit cannot compile `{kind}` inside `try`; move it after that statement"
            )
        raise Jump(target, value)

    def reach(self, kind: str, live: Any, body: Callable[[], Any], **options: Any) -> Any:
        outer = self.targets.copy()
        self.targets[kind] = target = Target(len(self.flow.open), live)
        try:
            return self.flow.reach(target, body, **options)
        finally:
            self.targets = outer

    def call(self, body: Callable[[], Any]) -> Any:
        is_last = not any(is_traced_code(x) for x, _ in traceback.walk_stack(self.python))
        return self.reach("return", (), body, is_last=is_last)

    def branch(
        self, site: Site, test: Any, then: Callable[[], None], otherwise: Callable[[], None]
    ) -> None:
        self.flow.fork(site, self, test, then, otherwise)

    def unrolled(
        self,
        site: Site,
        items: Iterable[Any],
        body: Callable[[Any], None],
        rest: Callable[[], Any] | None = None,
    ) -> None:
        flow = self.flow

        def run() -> None:
            for item in items:
                flow.unrolled += site.key in flow.tape.hints.static
                if flow.unrolled > MAX_UNROLLED:
                    raise flow.tape.refuse(f"fl.jit unrolls at most {MAX_UNROLLED} iterations")
                self.reach("continue", site.live, partial(body, item))
            if rest:
                rest()

        self.reach("break", site.live, run)

    def loop(self, site: Site, iterable: Any, body: Callable[[Any], None], label: str) -> None:
        flow, items = self.flow, counted(self.flow.tape, iterable)
        if (
            items is None
            or site.key in flow.tape.hints.static
            or (site.has_break and len(items.ranges) > 1)
        ):
            flow.require_fresh(iterable)
            return self.unrolled(site, iterable, body)
        return self.nest(site, items, (), body, label)

    def nest(
        self,
        site: Site,
        items: Counted,
        outer: tuple[Any, ...],
        body: Callable[[Any], None],
        label: str,
        *,
        may_peel: bool = True,
    ) -> None:
        tape = self.flow.tape
        if not items.ranges:  # one iteration, as over the indices of an array of rank 0
            return self.unrolled(site, [items.item()], body)
        if len(outer) == len(items.ranges):
            return body(items.item(*outer))
        start, stop, step = items.ranges[len(outer)]
        low, high = (start, stop) if step > 0 else (stop, start)
        if surely(high, low):
            return None
        has_run = surely(low + 1, high)

        def first(_: Any = None) -> None:
            self.nest(site, items, (*outer, start), body, label)

        if type(high - low) is int and high - low <= abs(step):
            return self.unrolled(site, [None], first)
        index = Variable(tape.variable())

        def iteration() -> None:
            tape.region.defined[index.name], tape.region.labels[index.name] = (
                len(tape.region.defined),
                label,
            )
            guess = estimate(low) + max(min(estimate(high) - estimate(low), 64) // 2, 1)
            tape.values[index.name], self.flow.indices[index.name] = guess, site.key
            at = tape.loop_index(index.name)
            tape.solver.learn((at - low - (step < 0)).form, (high - at - (step > 0)).form)
            self.nest(site, items, (*outer, at), body, label)

        extent = Range(expression_of(start), expression_of(stop), step)
        trips = high - low if type(high - low) is int else None
        try:
            self.compiled(
                site,
                iteration,
                lambda x: Loop(index, extent, x),
                items.held,
                has_run,
                has_run and may_peel,
                trips,
            )
        except Mismatch:
            ranges = [*items.ranges]
            ranges[len(outer)] = start + step, stop, step
            rest = Counted(ranges, items.item, items.held)
            self.unrolled(
                site,
                [None],
                first,
                lambda: self.nest(site, rest, outer, body, label, may_peel=False),
            )
        return None

    def repeat(
        self,
        site: Site,
        test: Callable[[], Any],
        body: Callable[[], None],
        *,
        may_peel: bool = True,
    ) -> None:
        flow = self.flow

        def iteration(_: Any = None) -> None:
            flow.fork(
                site._replace(assigned=()), self, test(), lambda: None, lambda: self.jump("break")
            )
            body()

        if site.key in flow.tape.hints.static:
            return self.unrolled(site, count(), iteration)
        try:
            return self.compiled(
                site, iteration, lambda x: while_loop(TRUE, x), (), False, may_peel, None
            )
        except Mismatch:
            return self.unrolled(
                site, [None], iteration, lambda: self.repeat(site, test, body, may_peel=False)
            )

    def compiled(
        self,
        site: Site,
        iteration: Callable[[], None],
        make: Callable[[Any], Loop],
        held: Any,
        has_run: bool,
        may_peel: bool,
        trips: int | None,
    ) -> None:
        """With `may_peel`, a first iteration that changes a variable's type raises `Mismatch`."""
        flow, outer = self.flow, self.targets
        junction = flow.begin(site, self, held)
        junction.trips, junction.may_convert = trips, not may_peel
        entry, pending = junction.edge(None), [(x, x.junction, len(x.edges)) for x in flow.targets]
        merged = junction.merged([entry], is_loop=True)
        unused = {*flow.tape.outputs.unused_texts}
        for _ in range(MAX_PASSES):
            for target, own, length in pending:
                target.junction, target.edges[length:] = own, []
            edges: list[Edge] = [entry]
            jumps = {"break": Break(), "continue": Continue()}
            targets = {
                x: Target(len(flow.open) - 1, site.live, y, edges, junction)
                for x, y in jumps.items()
            }
            self.targets, statements = outer | targets, list[Statement]()
            junction.entry.restore()
            flow.tape.outputs.unused_texts &= unused
            ends = flow.side(junction, iteration, statements, merged.install)
            self.targets = outer
            edges += ends[:1]
            try:
                merged, before = junction.merged(edges, is_loop=True), merged
            except Mismatch:
                for target, own, length in pending:
                    target.junction, target.edges[length:] = own, []
                junction.entry.restore()
                flow.open.pop()
                flow.end()
                raise
            if merged.signature == before.signature:
                break
        else:
            raise flow.tape.refuse(
                "fl.jit cannot find types for the variables that this loop changes; give each the "
                "same type and rank in every iteration"
            )
        junction.finish(merged, lambda: [make(tuple(statements))], has_run=has_run)
        flow.open.pop()
        flow.end()
