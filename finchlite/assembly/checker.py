"""The type checker. Backends rely on every rule here."""

from finchlite.algebra import ops
from finchlite.algebra.ftypes import BOOL, ELEMENT_NAMES, INT64, BufferFType, NumberFType
from finchlite.assembly.nodes import (
    MAX_DETAILS,
    MAX_LANES,
    Allocate,
    Assign,
    Balance,
    Break,
    Broadcast,
    Callback,
    Check,
    Exchange,
    For,
    Function,
    Join,
    Lanes,
    Length,
    Load,
    Ramp,
    Resize,
    Return,
    Shuffle,
    Store,
    ThreadCount,
    While,
)
from finchlite.assembly.queries import assigned, defined_after, operands
from finchlite.errors import RUNTIME_ERRORS, AssemblyError, DTypeError
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Cast,
    Expression,
    If,
    Literal,
    Statement,
    Variable,
    integer_value,
)
from finchlite.symbolic.names import is_identifier
from finchlite.symbolic.node import Node, contains, fold, names_in
from finchlite.symbolic.statements import blocks

RESERVED = ("inf", "nan")


def check(function: Function) -> None:
    """Raise an error, at the line that causes it, unless the function is well-formed."""
    if not isinstance(function, Function):
        raise AssemblyError(f"expected an assembly function, not a {type(function).__name__}")
    _Checker(function).block(function.body, frozenset(p.name for p in function.parameters), None)


class _Checker:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.position = function.position
        self.types = {p.name: p.type for p in function.parameters}
        self.parameters = set(self.types)
        self.indices: list[str] = []
        self.require(len(self.types) == len(function.parameters), "parameters share a name")
        self.require(is_identifier(function.name), f"{function.name!r} is not a valid name")
        for name in function.names:
            self.require(
                is_identifier(name) and name not in RESERVED, f"{name!r} is not a valid name"
            )
        for parameter in function.parameters:
            self.expression(parameter, [])
            self.require(getattr(parameter.type, "lanes", 1) == 1, "a parameter cannot be a vector")

    def require(self, holds: object, message: str) -> None:
        if not holds:
            raise AssemblyError(message, self.position)

    def expect(self, expression: Expression | None, ftype: object, what: str) -> None:
        if expression is not None and expression.type != ftype:
            self.require(False, f"{what} must be {ftype}, but `{expression}` is {expression.type}")

    def block(self, body: Body, defined: frozenset[str], loop: Statement | None) -> None:
        for node in body:
            self.position = node.position or self.position
            for name in sorted(names_in(operands(node)) - defined):
                self.require(False, f"{name} may have no value here")
            for part in node.children:
                if not isinstance(part, Statement):
                    fold(part, self.expression)
            self.statement(node, defined, loop)
            own = [node.index.name] if isinstance(node, For) else []
            self.indices += own
            for inner in blocks(node):
                self.block(inner, defined.union(own), loop if isinstance(node, If) else node)
            del self.indices[len(self.indices) - len(own) :]
            defined = defined_after(node, defined)

    def statement(self, node: Statement, defined: frozenset[str], loop: Statement | None) -> None:
        match node:
            case Assign(variable, value):
                self.require(isinstance(value.type, NumberFType), "a buffer cannot be assigned")
                self.require(variable.name not in self.indices, "a loop index cannot be assigned")
                self.expect(value, variable.type, f"a value of {variable.name}")
            case Store(buffer, _, value):
                self.require(isinstance(value.type, NumberFType), "a buffer cannot be stored")
                self.expression(node.target, [])
                self.require(buffer.type.writable, f"{buffer.name} is read-only")
                self.expect(value, node.target.type, f"a value of {buffer.name}")
            case Allocate(buffer) | Resize(buffer):
                self.require(isinstance(buffer.type, BufferFType), f"{buffer.name} is not a buffer")
                self.require(buffer.name not in self.parameters, "a parameter has a fixed length")
                for size in node.children[1:]:
                    self.expect(size, INT64, "a size")
            case Exchange(first, second):
                self.require(isinstance(first.type, BufferFType), f"{first.name} is not a buffer")
                self.expect(second, first.type, second.name)
                self.require(
                    (first.name in self.parameters) == (second.name in self.parameters),
                    "a parameter can only be exchanged with a parameter",
                )
            case Balance(buffer, shares, rows, pointers):
                self.expect(buffer, BufferFType(INT64.dtype), "the bounds")
                for count in (shares, rows):
                    self.expect(count, INT64, "a count")
                kinds = {str(getattr(x.type, "element_type", None)) for x in pointers}
                self.require(kinds <= {"int32", "int64"}, "pointers are buffers of int32 or int64")
            case Callback(_, ranks, fields):
                wanted = [
                    x for n in ranks for x in ([True] if n < 0 else [False, *[True] * (2 * n + 1)])
                ]
                self.require(
                    wanted == list(map(_is_scalar, fields)), "the fields do not fit the ranks"
                )
            case For(index, start, stop, body, step, grain) if type(node) is For:
                for part in (index, start, stop, grain):
                    self.expect(part, INT64, "a loop's index, bound or grain")
                self.require(
                    type(step) is int and 0 < abs(step) < 2**62, "a step is a nonzero integer"
                )
                self.require(index.name not in defined, f"{index.name} already has a value")
                for name in sorted(assigned(body) & defined) if grain is not None else ():
                    self.require(False, f"the threads of this loop would all assign {name}")
                self.require(
                    grain is None or not contains(body, Callback), "threads cannot call Python"
                )
            case If(condition) | While(condition):
                self.expect(condition, BOOL, "a condition")
            case Break():
                self.require(
                    loop and getattr(loop, "grain", None) is None, "`break` needs a serial loop"
                )
            case Check(condition, error, message, values):
                self.expect(condition, BOOL, "a condition")
                self.require(
                    error in RUNTIME_ERRORS, f"a check raises one of {', '.join(RUNTIME_ERRORS)}"
                )
                self.require(isinstance(message, str), "a check's message is a string")
                integers = all(
                    _is_scalar(v) and v.type.kind in "iu" and not v.type.is_narrow for v in values
                )
                self.require(
                    integers and len(values) <= MAX_DETAILS,
                    f"a check reports at most {MAX_DETAILS} integers",
                )
            case Return(values):
                self.require(node is self.function.body[-1], "`return` must be the last statement")
                buffers = [str(value) for value in values if not _is_scalar(value)]
                local = all(
                    isinstance(self.types.get(b), BufferFType) and b not in self.parameters
                    for b in buffers
                )
                self.require(
                    local and len(set(buffers)) == len(buffers),
                    "a function returns scalars, and its own buffers once each",
                )
            case _:
                self.require(False, f"{type(node).__name__} is not an assembly statement")

    def expression(self, node: Node, _: list[None]) -> None:
        """Check one node whose children are checked."""
        for place, child in enumerate(node.children):
            kind = BufferFType if isinstance(node, Load | Length) and not place else NumberFType
            if not isinstance(getattr(child, "type", None), kind):
                self.require(
                    False, f"{child} is not a {'buffer' if kind is BufferFType else 'number'}"
                )
        match node:
            case Variable(name, ftype):
                self.require(isinstance(ftype, NumberFType | BufferFType), f"{name} has no type")
                self.expect(node, self.types.setdefault(name, ftype), name)
            case Call(op, arguments):
                self.require(
                    ops.TABLE.get(op.name) is op and arguments,
                    f"assembly has no operator {op.name}",
                )
                types = tuple(argument.type for argument in arguments)
                # `where` only moves bits, and an assignment under a mask needs it.
                for narrow in (t for t in types if t.is_narrow and op is not ops.where):
                    self.require(
                        False, f"{op.name} cannot take {narrow}: convert it to {narrow.widened}"
                    )
                try:
                    wanted = op.signature(types).operands
                except DTypeError as error:
                    raise AssemblyError(error.message, self.position) from None
                if types != wanted:
                    self.require(
                        False, f"{op.name} takes {wanted}, not {types}: convert explicitly"
                    )
            case Cast(value, ftype):
                self.require(
                    value.type.lanes == ftype.lanes, "a conversion keeps the number of lanes"
                )
            case Load(_, index, lanes, mask):
                self.expect(
                    index, INT64.with_lanes(index.type.lanes if lanes == 1 else 1), "an index"
                )
                self.expect(mask, BOOL.with_lanes(node.type.lanes), "a mask")
                self.require(
                    lanes >= 1 and (mask is None or node.type.lanes > 1), "only a vector has a mask"
                )
            case Broadcast(value, lanes):
                self.require(
                    value.type.lanes == 1 and lanes > 1, "broadcast makes a vector of a scalar"
                )
            case Ramp(start, step, lanes):
                self.require(
                    start.type == step.type == INT64 and lanes > 1, "a ramp is a vector of int64"
                )
            case Join(parts):
                self.require(
                    len(parts) > 1 and len(parts).bit_count() == 1,
                    "a join takes 2, 4, 8, ... parts",
                )
                for part in parts:
                    self.expect(part, parts[0].type, "each part of a join")
            case Shuffle(vector, other, picks):
                self.expect(other, vector.type, "each vector of a shuffle")
                lanes = vector.type.lanes
                self.require(
                    min(lanes, len(picks)) > 1
                    and all(type(n) is int and 0 <= n < 2 * lanes for n in picks),
                    f"a shuffle picks several of the lanes of two vectors, here {2 * lanes}",
                )
            case Lanes(vector, start, count):
                self.expect(start, INT64, "a lane")
                first = integer_value(start)
                self.require(
                    first is not None or count == 1, "a part of a vector starts at a constant"
                )
                inside = 0 <= (first or 0) <= vector.type.lanes - count
                self.require(inside and vector.type.lanes > 1, f"{vector.type} has no such lanes")
            case _:
                self.require(
                    isinstance(node, Literal | Length | ThreadCount),
                    f"{type(node).__name__} is not an assembly expression",
                )
        if isinstance(ftype := node.type, NumberFType):  # type: ignore[attr-defined]
            self.require(not ftype.weak, "assembly has no Python numbers: use NumPy scalars")
            self.require(1 <= ftype.lanes <= MAX_LANES, f"a vector has at most {MAX_LANES} lanes")
            self.require(ftype.dtype.name in ELEMENT_NAMES, "not an element type")


def _is_scalar(value: Expression) -> bool:
    return isinstance(value.type, NumberFType) and value.type.lanes == 1
