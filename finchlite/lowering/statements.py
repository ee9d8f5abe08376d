"""Lower statements, by calling the format protocol on each tensor."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.ftypes import BOOL
from finchlite.assembly.nodes import Break, Callback, Reduction, While
from finchlite.errors import (
    RUNTIME_ERRORS,
    InternalError,
    ShapeError,
    UnsupportedError,
    located,
)
from finchlite.lowering.builder import Builder
from finchlite.lowering.expressions import ExpressionLowering
from finchlite.lowering.looplets import Leaf, Probe, Switch
from finchlite.lowering.loops import LoopLowering
from finchlite.lowering.places import Place, Unstored
from finchlite.lowering.protocol import View
from finchlite.lowering.shares import lower_shares
from finchlite.lowering.simplify import simplify_body
from finchlite.notation import messages
from finchlite.notation.dtypes import merge_operator
from finchlite.notation.nodes import (
    Access,
    Agree,
    Assert,
    Conditional,
    Declare,
    Freeze,
    Function,
    Invoke,
    Loop,
    Range,
    Reset,
    Size,
    Stored,
    Swap,
    Thaw,
    Update,
)
from finchlite.notation.queries import assigned_scalars, bound_names, defined_after, written_tensors
from finchlite.notation.writes import absorbing_inits, written_once
from finchlite.symbolic.callbacks import SCALAR
from finchlite.symbolic.expressions import (
    TRUE,
    Body,
    Call,
    Expression,
    If,
    Literal,
    Statement,
    Variable,
    call,
    constant,
    substitute,
)
from finchlite.symbolic.facts import Facts
from finchlite.symbolic.node import Node, Tree, find, rewrite, walk
from finchlite.symbolic.statements import statements

#: The most copies of updates that splitting loops may make in one kernel, beyond those written.
MAX_UPDATES = 4096


class StatementLowering(ExpressionLowering):
    def __init__(self, code: Builder, function: Function) -> None:
        self.code = code
        self.views: dict[str, View] = {}
        #: The declared tensors that the caller makes and passes in.
        self.provided: set[str] = set()
        #: The tensors in which no element is updated twice, and the workspaces that need no order.
        self.once = {
            d.tensor.name
            for d in function.body
            if isinstance(d, Declare)
            and written_once(d.tensor.name, tuple(s for s in function.body if s is not d))
        }
        self.unordered: set[str] = set()
        #: The views that a loop fills by counting first.
        self.counted: set[View] = set()
        #: Whether a vectorized loop encloses the statement. Its lanes cannot leave a loop early.
        self.in_lanes = False
        #: Whether the statement stands for a whole run of equal iterations.
        self.in_run = False
        self.depth = self.loop_count = 0
        self.update_count = -len(list(statements(function.body)))
        #: The names that have a value at the present statement.
        self.defined = frozenset(p.name for p in function.parameters)
        #: Spellings of the first value of each tensor, where writing that again does nothing.
        self.inits = absorbing_inits(function)

    def opened(self, tree: Tree, name: str) -> Tree:
        """With the accesses to a tensor, and its sizes, in terms of its view."""
        view = self.views[name]
        root, output, init = view.root(), view.output(), self.inits.get(name, ())

        def rule(node: Node) -> Node | None:
            match node:
                case Size(tensor, axis) if tensor.name == name:
                    return view.shape[axis]
                case Stored(tensor) if tensor.name == name:
                    return view.stored()
                case Access(tensor, indices, gallop) if node.base.name == name:
                    ordered = tuple(indices[a] for a in view.order)
                    return Place(tensor, ordered, gallop, root, view, is_in_range=node.is_in_range)
                case Update(Place() as target) if target.base.name == name:
                    part = root if view.is_dense else output
                    return node.replace(target=target.replace(part=part, init=init, is_target=True))
            return None

        # An agreement's message names the sizes as the user would, so it is lowered as written.
        return rewrite(
            tree,
            rule,
            before=lambda node: (
                None if name in node.names and not isinstance(node, Agree) else node
            ),
        )

    def block(self, body: Body) -> None:
        rest, defined = list(reversed(body)), self.defined
        while rest:
            node = rest.pop()
            self.code.position = node.position or self.code.position
            with located(node.position):
                self.statement(node)
            self.defined = defined_after(node, self.defined)
            if isinstance(node, Declare):
                rest = list(self.opened(tuple(rest), node.tensor.name))
        self.defined = defined

    def update(self, node: Update) -> None:
        code = self.code
        self.update_count += 1
        if self.update_count > MAX_UPDATES:
            raise UnsupportedError(
                "this loop merges too many sparse operands, each of which doubles its code; "
                "combine some of them in a loop before it"
            )
        # Branch on a sparse element that is searched for, if its fill would simplify the update.
        is_sparse = isinstance(node.target, Place) and not node.target.view.is_dense
        may_store_nothing = is_sparse and not _at_fills(node)
        for place in _searched(node.value):
            if _is_exact(node) and getattr(place.part, "value", None):
                continue  # it is cheaper to add a zero than to mispredict
            absent, plain = (_replaced(node, place, x(_fill(place))) for x in (Unstored, Literal))
            if may_store_nothing or len(list(walk(absent))) < len(list(walk(plain))):
                return self.if_stored(node, place, absent)
        if isinstance(target := node.target, Variable):
            value = node.value if node.op is ops.overwrite else Call(node.op, (target, node.value))
            return code.assign(target, self.expression(value))
        return self.store(node, target, self.expression(node.value))

    def if_stored(self, node: Statement, place: Place, otherwise: Body) -> None:
        code = self.code
        is_stored: Expression
        value: Expression
        if (
            place.type == BOOL
            and not (otherwise or place.base.type.fill_value)
            and all(map(_is_exact, find(node, Update)))
        ):
            is_stored, value = self.read(place), TRUE
        else:
            is_stored = flag = code.variable(f"{place.base.name}_is_stored", TRUE)
            value = code.bind("value", self.read(place, flag))
        present = _replaced(node, place, value)
        code.mutable |= assigned_scalars((node,)).keys() & self.defined
        code.branch(is_stored, partial(self.block, present), partial(self.block, otherwise))

    def store(self, node: Update, target: Any, value: Expression) -> None:
        """The value is already lowered."""
        while not isinstance(target.part, Leaf | Switch):
            target = self.descend(target)
        if isinstance(leaf := target.part, Switch):
            yes, no = (
                partial(self.store, node, target.at(x), value) for x in (leaf.then, leaf.otherwise)
            )
            return self.code.branch(leaf.condition, yes, no, changing=set())
        if leaf.increment is None and isinstance(leaf.value, Literal):
            own = node.replace(target=target, value=value)
            return self.block(simplify_body((own,), Facts(), (), ()))
        if leaf.increment is None:
            raise UnsupportedError(f"the format of {target.base.name} cannot be updated in place")
        return leaf.increment(
            self.code,
            lambda old: (
                value if node.op is ops.overwrite else self.expression(Call(node.op, (old, value)))
            ),
        )

    def statement(self, node: Statement) -> None:
        code = self.code
        match node:
            case Update():
                self.update(node)
            case Loop() if node.is_while:
                self.while_loop(node)
            case Loop() if not self.in_lanes and (place := _required_probe(node)):
                self.if_stored(node, place, ())
            case Loop():
                outer, self.in_lanes = self.in_lanes, self.in_lanes or node.vectorized
                for run in self.runs(node):
                    self.depth += 1
                    with code.scope():
                        if not lower_shares(code, run, self.expression, self.block):
                            LoopLowering(self, run).lower()
                    self.depth -= 1
                self.in_lanes = outer
            case If(condition, then, otherwise):
                changing = bound_names(then + otherwise)
                code.branch(
                    self.expression(condition),
                    lambda: self.block(then),
                    lambda: self.block(otherwise),
                    changing,
                )
            case Declare():
                self.declare(node)
            case Reset(tensor, value):
                self.views[tensor.name].declare(code, code.bind("init", self.expression(value)))
            case Freeze(tensor):
                self.views[tensor.name].freeze(code)
            case Thaw(tensor):
                self.views[tensor.name].thaw(code)
            case Agree(left, right):
                left, right = (self.steady("size", self.closed(side)) for side in (left, right))
                facts = code.facts
                code.check(
                    call(ops.equal, left, right),
                    ShapeError,
                    messages.disagreement(node),
                    left,
                    right,
                )
                if code.is_stable(left) and code.is_stable(right):
                    code.facts = facts.with_equal(right, left)
            case Assert(condition, error, message, values):
                test, details = self.expression(condition), map(self.expression, values)
                code.check(test, RUNTIME_ERRORS[error], message or "an assertion fails", *details)
            case Swap(first, second):
                self.views[first.name].swap(code, self.views[second.name])
            case Invoke(_, number):
                self.invoke(number, node.children)
            case _:
                raise InternalError(f"cannot lower `{node}`")

    def while_loop(self, loop: Loop) -> None:
        code, guard = self.code, loop.guard or If(TRUE, loop.body)
        tests: list[Expression] = []

        def step() -> None:
            tests.append(test := code.simplify(self.expression(guard.condition)))
            if self.in_lanes:  # a lane that is done waits there for the others
                test = code.bind("running", test)
            if code.body or self.in_lanes:  # the test takes statements
                code.emit(If(call(ops.logical_not, test), (Break(),)))
                tests.append(TRUE)
            if self.in_lanes:
                code.emit(If(test, code.block(lambda: self.block(guard.then))))
            else:
                self.block(guard.then)

        self.depth += 1
        body = code.block(step)
        self.depth -= 1
        code.emit(While(tests[-1], body))

    def invoke(self, number: int, operands: Sequence[Expression]) -> None:
        ranks, fields = [], []
        for operand in operands:
            view = self.views.get(operand.name) if isinstance(operand, Variable) else None
            ranks.append(len(view.shape) if view else SCALAR)
            fields += view.strided() if view else [self.expression(operand)]
        self.code.emit(Callback(number, tuple(ranks), tuple(fields)))

    def runs(self, loop: Loop) -> Iterator[Loop]:
        """A loop, and before it the copy that counts, if it writes sparse rows out of order."""
        targets = [
            u.target
            for u in statements(loop.body)
            if isinstance(u, Update) and isinstance(u.target, Place)
        ]
        sparse = next(
            (x for x in targets if x.base.type.is_row_parallel and x.view.is_appended), None
        )
        if (
            sparse is None
            or not (loop.grain is not None or (not self.depth and _scatters_rows(loop, sparse)))
            or sparse.view in self.counted
        ):
            yield loop
            return
        # The copy has names of its own, so that what only the real run needs is dead in it.
        own = bound_names(loop.body) - {x.index.name for x in find(loop.body, Loop)}
        fresh = {v.name: v for v in find(loop, Variable) if v.name in own}
        fresh = {
            name: self.code.names.variable(f"{name}_seen", v.type) for name, v in fresh.items()
        }
        self.code.mutable |= {fresh[name].name for name in self.code.mutable & fresh.keys()}
        self.inits |= {
            fresh[name].name: self.inits[name] for name in self.inits.keys() & fresh.keys()
        }
        counting = substitute(loop, fresh)
        self.unordered |= _only_copied(counting, sparse.base)
        runs = sparse.view.counted_runs(self.code, sparse.base.name in self.once)
        self.counted.add(sparse.view)
        for _, run in zip(runs, (counting, loop), strict=True):
            yield run

    def closed(self, node: Expression) -> Expression:
        """Lower an expression whose tensors are not opened yet."""
        for name in sorted(node.names & self.views.keys()):
            node = self.opened(node, name)
        return self.expression(node)

    def declare(self, node: Declare) -> None:
        assert isinstance(node.shape, tuple)
        code, name = self.code, node.tensor.name
        shape = [code.simplify(self.expression(size)) for size in node.shape]
        init = node.init and code.bind("init", self.expression(node.init))
        if name in self.provided:
            for size, value in zip(self.views[name].shape, shape, strict=True):
                code.facts = code.facts.with_equal(size, value)
        else:
            for axis, size in enumerate(shape):
                hold = code.variable if name in code.mutable else code.bind
                shape[axis] = size = hold(f"{name}_size{axis}", size)
                code.check(
                    call(ops.greater_equal, size, 0),
                    ShapeError,
                    messages.negative_size(name, axis),
                    size,
                )
            self.views[name] = node.tensor.type.allocate(code, node.tensor, shape)
            self.views[name].is_unordered = name in self.unordered
        if init is not None:
            self.views[name].declare(code, init)

    def reductions(self, body: Body) -> tuple[Reduction, ...]:
        """The scalars that the body of a vectorized loop accumulates into."""
        updates = [
            s for s in statements(body) if isinstance(s, Update) and isinstance(s.target, Variable)
        ]
        private = {update.variable for update in updates if update.op is ops.overwrite}
        found: dict[Variable, Reduction] = {}
        for update in updates:
            if (variable := update.variable) in private or variable in found:
                continue
            merge = merge_operator(update.op, variable.type)
            assert merge is not None, (
                "the schedule's legality check should have allowed only reductions here"
            )
            other = self.code.names.variable(f"{variable.name}_other", variable.type)
            merged = self.code.block(partial(self.statement, Update(variable, merge, other)))
            found[variable] = Reduction(
                variable, Literal(merge.identity(variable.type.dtype)), other, merged
            )
        return tuple(found.values())


def _scatters_rows(loop: Loop, target: Place) -> bool:
    """Whether a loop runs along the rows of a matrix, which loops inside it choose."""
    return len(target.indices) == 2 and target.indices[0] != loop.index == target.indices[1]


def _searched(value: Node) -> Iterator[Place]:
    """The sparse accesses that an expression surely makes, and that no loop has led to a leaf."""
    if (
        isinstance(value, Place)
        and not value.view.is_dense
        and not isinstance(value.part, Leaf)
        and value.base.type.fill_value is not None
    ):
        yield value
    for child in value.children[: 1 if isinstance(value, Conditional | Place) else None]:
        yield from _searched(child)


def _fill(place: Place) -> Any:
    return constant(place.base.type.fill_value, place.type).value


def _at_fills(update: Update) -> Body:
    """What is left of an update if none of the elements that it searches for is stored."""
    fills = {x: Unstored(_fill(x)) for x in _searched(update.value)}
    own = update.replace(value=rewrite(update.value, before=fills.get))
    return simplify_body((own,), Facts(), bound_names((update,)), ()) if fills else (own,)


def _is_exact(update: Update) -> bool:
    """Whether a stored zero means no more to it than an unstored one."""
    is_sparse = isinstance(update.target, Place) and not update.target.view.is_dense
    return not is_sparse and all(x.type.kind in "biu" for x in find(update.value, Call))


def _required_probe(loop: Loop) -> Place | None:
    """An element of a workspace that stays the same in a loop, which does nothing without it."""
    written = written_tensors(loop.body)
    for place in find(loop, Place):
        if isinstance(place.part, Probe) and place.base.name not in written:
            fill = place.base.type.fill_value
            if fill is not None and not _replaced(
                loop, place, Unstored(constant(fill, place.type).value)
            ):
                return place
    return None


def _replaced(node: Statement, old: Place, new: Expression) -> Body:
    def rule(part: Node) -> Node | None:
        return new if part == old and not getattr(part, "is_target", False) else None

    return simplify_body((rewrite(node, before=rule),), Facts(), bound_names((node,)), ())


def _only_copied(loop: Loop, output: Variable) -> set[str]:
    """The workspaces of rank 1 whose one read is a copy of all their entries into the output."""
    found = set()
    shapes = {declare.tensor: declare.shape for declare in find(loop, Declare)}
    targets = [update.target for update in find(loop, Update)]
    reads = [x for x in find(loop, Access) if not any(x is target for target in targets)]
    for inner in find(loop, Loop):
        match inner:
            case Loop(
                index,
                Range(Literal(0), stop, 1),
                (Update(Place() as target, _, Access(Variable() as work, (at,))),),
            ):
                is_whole = shapes.get(work) == (stop,) and at == index == target.indices[-1]
                is_whole &= getattr(work.type, "fill", None) == output.type.fill
                if is_whole and target.base == output and sum(x.base == work for x in reads) == 1:
                    found.add(work.name)
    return found
