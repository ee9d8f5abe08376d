"""The rules of scope and use that a program must keep, whatever its types."""

from finchlite.algebra import ops
from finchlite.errors import RUNTIME_ERRORS, NotationError
from finchlite.notation.jumps import always_jumps, is_endless, without_jumps
from finchlite.notation.messages import assigned_tensor
from finchlite.notation.nodes import (
    Access,
    Agree,
    Assert,
    Break,
    CastLike,
    Conditional,
    Continue,
    Declare,
    Elements,
    Freeze,
    Function,
    Invoke,
    Loop,
    Padded,
    Range,
    Rank,
    Reset,
    Return,
    Size,
    Stored,
    Swap,
    Thaw,
    Update,
    Wrapped,
)
from finchlite.notation.queries import assigned_scalars, defined_after, ranks
from finchlite.notation.user_operator import UserOperator, inlined_size
from finchlite.symbolic import limits
from finchlite.symbolic.expressions import Body, Call, Cast, If, Literal, Statement, Variable
from finchlite.symbolic.linear import MAX_COEFFICIENT
from finchlite.symbolic.names import is_identifier
from finchlite.symbolic.node import Node, contains, find, fold, names_in, walk
from finchlite.symbolic.statements import blocks, own_parts, statements

MAX_UNROLL = 256
_EXPRESSIONS = (
    Literal,
    Variable,
    Call,
    Cast,
    CastLike,
    Conditional,
    Access,
    Padded,
    Size,
    Stored,
    Range,
    Rank,
    Elements,
    Wrapped,
)
_STATEMENTS = (
    *(Declare, Update, Reset, Loop, If, Agree, Assert, Freeze, Thaw, Swap, Invoke),
    *(Break, Continue, Return),
)


def check(function: Function) -> None:
    """Raise a `NotationError` unless the function is a kernel."""
    if not isinstance(function, Function):
        raise NotationError(
            f"expected a notation function, such as a kernel's .notation, not {function!r}"
        )
    require_within_limits(function)
    _Checker(function).block(function.body, frozenset(p.name for p in function.parameters))
    last = without_jumps(function)
    declared = {x.tensor.name for x in find(last, Declare)}
    for name in sorted(names_in(last.body[-1:] * bool(last.result)) & declared):
        if not any(isinstance(x, Declare) and x.tensor.name == name for x in last.body):
            message = f"{name} is returned, so declare it before any loop, branch or early `return`"
            raise NotationError(message, last.body[-1].position)


def check_operator(function: Function) -> None:
    """Raise a `NotationError` unless the function gives a scalar, from scalars, on every path."""
    require_within_limits(function)
    _Checker(function).block(function.body, frozenset(p.name for p in function.parameters))
    for statement in statements(function.body):
        if contains(own_parts(statement), Access, Size) or isinstance(statement, Declare | Reset):
            raise NotationError("an operator works on scalars, not tensors", statement.position)
    is_scalar = not any(isinstance(x.value, tuple) for x in find(function, Return))
    if not (is_scalar and always_jumps(function.body)):
        raise NotationError("an operator must return one scalar on every path", function.position)


def require_within_limits(function: Function) -> None:
    at = function.position
    limits.PARAMETERS.require(len(function.parameters), at)
    limits.NODES.require(inlined_size(function), at)
    limits.STATEMENTS.require(len(find(function, Statement)), at)
    depth = fold(function, lambda node, depths: isinstance(node, Loop) + max(depths, default=0))
    limits.LOOP_DEPTH.require(depth, at)


class _Checker:
    def __init__(self, function: Function) -> None:
        self.position = function.position
        self.parameters = [p.name for p in function.parameters]
        self.ranks = ranks(function)
        self.scalars = set(assigned_scalars(function.body))
        self.tensors = {x.tensor.name for x in find(function, Declare)}
        self.declared: set[str] = set()
        self.indices: list[str] = []
        #: For each loop around the statement, the names that have a value at each of its breaks.
        self.breaks: list[list[frozenset[str]]] = []
        for name in (function.name, *function.names):
            self.require(is_identifier(name), f"{name!r} is not a valid name")
        self.require(
            len(set(self.parameters)) == len(self.parameters), "two parameters have the same name"
        )

    def require(self, holds: object, message: str) -> None:
        if not holds:
            raise NotationError(message, self.position)

    def block(self, body: Body, defined: frozenset[str]) -> frozenset[str] | None:
        """The names that surely have a value at its end, or None if that is never reached."""
        for statement in body:
            self.require(
                isinstance(statement, _STATEMENTS),
                f"{type(statement).__name__} is not a notation statement",
            )
            self.position = statement.position or self.position
            self.statement(statement, defined)
            if (after := self.flow(statement, defined)) is None:
                return None
            defined = after
        return defined

    def flow(self, node: Statement, defined: frozenset[str]) -> frozenset[str] | None:
        ends: list[frozenset[str] | None] = [defined]
        if isinstance(node, Break | Continue):
            self.require(self.indices, f"`{node}` is outside a loop")
            self.breaks[-1] += [defined] * isinstance(node, Break)
        if isinstance(node, Break | Continue | Return):
            return None
        if isinstance(node, If):
            ends = [self.block(side, defined) for side in blocks(node)]
        elif isinstance(node, Loop):
            self.indices.append(node.index.name)
            self.breaks.append([])
            self.block(node.body, defined | node.index.names)
            self.indices.pop()
            ends = [*self.breaks.pop(), *[defined] * (not is_endless(node))]
        else:
            return defined_after(node, defined)
        reached = [x for x in ends if x is not None]
        return defined | (frozenset.intersection(*reached) & self.scalars) if reached else None

    def statement(self, node: Statement, defined: frozenset[str]) -> None:
        parts = own_parts(node)
        match node:
            case Declare(Variable(name)):
                parts = parts[1:]
                self.require(
                    name not in self.parameters,
                    f"{name} is a parameter; `{name}[...] = 0` resets it",
                )
                self.require(name not in self.declared | defined, f"{name} is already defined")
                self.declared.add(name)
            case Update(Variable(name), op):
                parts = parts[1:] if op is ops.overwrite else parts
                self.require(name not in self.indices, f"cannot assign to the loop index {name}")
                self.require(
                    op is not ops.overwrite or name not in self.tensors, assigned_tensor(name)
                )
            case Reset(tensor):
                self.tensor(tensor)
            case Swap(first, second):
                self.tensor(first)
                self.tensor(second)
            case Assert(_, error, _, values):
                self.require(error in RUNTIME_ERRORS, f"an assertion cannot raise {error}")
                self.require(len(values) <= 8, "an assertion's message has at most 8 values")
            case Loop(Variable(name), extent):
                parts = parts[1:]
                self.require(
                    node.is_while or name not in defined,
                    f"the loop index {name} is already defined; choose another name",
                )
                self.require(
                    name not in self.scalars, f"{name} is both a loop index and assigned to"
                )
                self.require(name not in self.ranks, f"{name} is both a loop index and a tensor")
                step = extent.step if extent else 1
                self.require(
                    0 < abs(step) <= MAX_COEFFICIENT,
                    f"a loop's step must be from 1 to {MAX_COEFFICIENT} in magnitude",
                )
                self.require(
                    1 <= node.unroll <= MAX_UNROLL,
                    f"an unroll factor must be from 1 to {MAX_UNROLL}",
                )
        if isinstance(node, Update):
            self.require(
                node.op.arity == 2, f"an update needs a binary operator, not {node.op.name}"
            )
        for name in sorted(names_in(parts) - defined):
            self.require(
                False,
                f"{name} may have no value here: it is set later, or only in a loop or a branch",
            )
        self.expressions(parts)
        others = [part for part in parts if part is not getattr(node, "grain", None)]
        is_plain = all(x.is_estimate for x in find(others, Stored))
        self.require(is_plain, ".nnz can be used only in the grain of fl.parallel(...)")

    def expressions(self, parts: list[Node]) -> None:
        indexed = [access.tensor for access in find(parts, Access)]
        for node in walk(parts):
            self.require(
                isinstance(node, _EXPRESSIONS),
                f"{type(node).__name__} is not a notation expression",
            )
            match node:
                case Access(_, indices):
                    self.tensor(node.base)
                    rank = self.ranks[node.base.name]
                    self.require(
                        len(indices) == rank,
                        f"{node.base.name} has {len(indices)} indices here, but {rank} elsewhere",
                    )
                case Size(tensor) | Stored(tensor) | Rank(tensor) | Elements(tensor):
                    self.tensor(tensor)
                case Padded():
                    self.require(
                        any(node is x for x in indexed), "a padded tensor can only be indexed"
                    )
                case Call(op, operands):
                    known = isinstance(op, UserOperator) or op in (
                        *ops.TABLE.values(),
                        ops.lazy_and,
                        ops.lazy_or,
                    )
                    self.require(known, f"{op!r} cannot be called")
                    self.require(len(operands) == op.arity, f"{op.name} takes {op.arity} operands")

    def tensor(self, variable: Variable) -> None:
        name = variable.name
        self.require(
            name in self.declared or name in self.parameters, f"{name} is a scalar, not a tensor"
        )
