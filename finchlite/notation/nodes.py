"""The notation IR: loops over indices that read and update tensors."""

from dataclasses import field
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import INT64, NumberFType, number
from finchlite.algebra.operator import Operator
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Cast,
    Expression,
    If,
    Literal,
    Statement,
    Variable,
    as_operator,
    as_type,
    integer_value,
)
from finchlite.symbolic.node import Node


class Padded(Expression):
    """`fl.padded(tensor, value)`: the tensor, with `value` all around it."""

    tensor: Variable
    value: Expression

    @property
    def type(self) -> Any:
        return self.tensor.type


class Access(Expression):
    """`tensor[indices]`. On the axes in `gallop`, an intersection skips ahead by search."""

    tensor: Variable | Padded
    indices: tuple[Expression, ...]
    gallop: frozenset[int] = frozenset()
    #: Whether the indices are in range, on any branch, so that they need no check.
    is_in_range: bool = field(default=False, kw_only=True, compare=False)

    @property
    def base(self) -> Variable:
        return self.tensor.tensor if isinstance(self.tensor, Padded) else self.tensor

    @property
    def type(self) -> Any:
        if isinstance(self.tensor, Padded) and self.base.type:
            return self.tensor.value.type  # inference has promoted it with the elements
        return self.base.type and number(self.base.type.element_type)

    def from_start(self) -> tuple[Expression, ...]:
        """The indices, with each negative literal counted from the end of its axis."""
        if isinstance(self.tensor, Padded):
            return self.indices
        return tuple(
            Size(self.tensor, axis) - -value if (value := integer_value(index) or 0) < 0 else index
            for axis, index in enumerate(self.indices)
        )


class Size(Expression):
    """`tensor.shape[axis]`"""

    tensor: Variable
    axis: int

    @property
    def type(self) -> Any:
        return self.tensor.type and INT64


class Rank(Expression):
    """`tensor.ndim`. Like `Elements`, it is spelled out once the rank is known."""

    tensor: Variable
    type = None


class Elements(Expression):
    """`tensor.size`"""

    tensor: Variable
    type = None


class Wrapped(Expression):
    """`fl.wrapped(index, size)`: an index as NumPy takes it, counted from the end if negative."""

    index: Expression
    size: Expression

    @property
    def type(self) -> Any:
        return self.index.type and self.size.type and INT64


class Unset(Literal):
    """`x = None`: it gives a scalar a value that is never read, and has no say in its type."""

    value: Any = 0


class Stored(Expression):
    """`tensor.nnz`, the number of places in its storage. Only a loop's grain may depend on it."""

    tensor: Variable
    #: `tensor.nnz_estimate` may stand anywhere, but its value depends on the backend.
    is_estimate: bool = False

    @property
    def type(self) -> Any:
        return self.tensor.type and INT64


class Conditional(Expression):
    """`then if condition else otherwise`. Only the chosen side is evaluated."""

    condition: Expression
    then: Expression
    otherwise: Expression

    @property
    def type(self) -> Any:
        return self.condition.type and self.otherwise.type and self.then.type


class CastLike(Expression):
    """`fl.astype(value, like.dtype)`"""

    value: Expression
    like: Variable
    type = None


class Unrounded(Cast):
    """A float32 that has a narrow type for promotion, but keeps its digits until it is stored."""


class Ufunc(Call):
    """`np.sqrt(n)`, which gives a NumPy type even if its operands are Python numbers."""


class MathCall(Call):
    """`math.sqrt(n)`, which converts integers of any width to Python floats."""


class Narrow(Expression):
    """A conversion to an integer type that the value has to fit. In typed programs only.

    If the value is an int64 operation, it is the exact result that has to fit.
    """

    value: Expression
    type: NumberFType = INT64


class Declare(Statement):
    """`tensor = fl.declare(init, shape=..., dtype=..., format=...)`

    A variable as `shape` or `dtype` stands for that of another tensor. With no `init`, each
    element has to be written before it is read.
    """

    tensor: Variable
    init: Expression | None
    shape: tuple[Expression, ...] | Variable | None = None
    dtype: NumberFType | Variable | None = None
    format: Format | str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.dtype, Variable | None):
            self.__dict__["dtype"] = as_type(self.dtype)
        super().__post_init__()


class Update(Statement):
    """`target = op(target, value)`. Plain assignment is the operator "overwrite"."""

    target: Access | Variable
    op: Operator
    value: Expression

    def __post_init__(self) -> None:
        self.__dict__["op"] = as_operator(self.op)
        super().__post_init__()

    @property
    def variable(self) -> Variable:
        return self.target.base if isinstance(self.target, Access) else self.target


class Reset(Statement):
    """`tensor[...] = value`"""

    tensor: Variable
    value: Expression
    #: Whether it stands for a declaration, so that nothing after its block reads the tensor.
    is_local: bool = field(default=False, compare=False)


class Range(Node):
    """`range(start, stop, step)`"""

    start: Expression
    stop: Expression
    step: int = 1

    def __post_init__(self) -> None:
        self.__dict__.update(
            {
                name: Literal(x)
                for name in ("start", "stop")
                if not isinstance(x := getattr(self, name), Expression)
            }
        )
        super().__post_init__()


#: The extent of a `while` loop. Its body is one `If`, and the loop ends when that fails.
FOREVER = Range(Literal(0), Literal(2**60))
#: Nothing reads the index of such a loop, so they all have the same.
WHILE_INDEX = Variable("_while")


class Loop(Statement):
    """`for index in extent`. Without an extent, the accesses in the body supply one.

    The other fields are the schedule's tags. A loop with a `grain` is parallel, and no thread is
    handed fewer iterations than that.
    """

    index: Variable
    extent: Range | None
    body: Body
    grain: Expression | None = None
    vectorized: bool = False
    unroll: int = 1

    @property
    def is_tagged(self) -> bool:
        return self.grain is not None or self.vectorized or self.unroll > 1

    @property
    def is_while(self) -> bool:
        return self.index.name == WHILE_INDEX.name

    @property
    def guard(self) -> If | None:
        """An `if` around the whole body. Once it has failed, nothing can make it hold again."""
        match self.body:
            case (If(condition, _, ()) as guard,) if self.index.name not in condition.names:
                return guard
        return None


class Break(Statement):
    """`break`. Like the other jumps, it is replaced by branches when a program is elaborated."""


class Continue(Statement):
    """`continue`"""


class Assert(Statement):
    """`assert condition, Error(message, *values)`. The values fill each `{}` of the message."""

    condition: Expression
    error: str = "AssertError"
    message: str = ""
    values: tuple[Expression, ...] = ()


class Swap(Statement):
    """`fl.swap(first, second)`: two dense tensors of one FType exchange their memory and shapes."""

    first: Variable
    second: Variable


class Invoke(Statement):
    """`fl.routine(name, number, (*reads,), (*writes,))`: call a Python function of `fl.jit`.

    It takes the scalars and whole tensors in `reads`, and then the tensors in `writes`.
    """

    name: str
    number: int
    reads: tuple[Expression, ...]
    writes: tuple[Variable, ...]


class Agree(Statement):
    """`assert left == right, index`: two sizes that share an index, or a `ShapeError`."""

    left: Expression
    right: Expression
    index: str = ""


class Freeze(Statement):
    """`fl.freeze(tensor)`: from here on the tensor is only read."""

    tensor: Variable


class Thaw(Statement):
    """`fl.thaw(tensor)`: from here on the tensor is updated."""

    tensor: Variable


class Return(Statement):
    """`return value`"""

    value: Expression | tuple[Expression, ...]

    @property
    def values(self) -> tuple[Expression, ...]:
        return self.value if isinstance(self.value, tuple) else (self.value,)


class Function(Node):
    """A kernel, or the definition of an operator."""

    name: str
    parameters: tuple[Variable, ...]
    body: Body
    #: How many of the last parameters are extents, of which the prover knows as much as of sizes.
    extent_count: int = field(default=0, kw_only=True)
    #: Whether planning has ordered its loops, from statistics that the scheduler does not have.
    is_ordered: bool = field(default=False, kw_only=True)
    #: Values for parameters that a call may leave out, captured arrays among them.
    defaults: dict[str, Any] = field(default_factory=dict, compare=False)
    #: How many of the last parameters are keyword-only.
    keyword_only: int = field(default=0, compare=False)
    doc: str | None = field(default=None, compare=False)
    #: The `Closure` that reads its enclosing scope, if it was parsed from a Python function.
    closure: Any = field(default=None, compare=False)

    @property
    def extents(self) -> tuple[Variable, ...]:
        return self.parameters[len(self.parameters) - self.extent_count :]

    @property
    def is_current(self) -> bool:
        """Whether the constants that it took from its enclosing scope are unchanged."""
        return self.closure is None or self.closure.is_current()

    @property
    def current_defaults(self) -> dict[str, Any]:
        """With what the enclosing scope holds now."""
        if self.closure is None:
            return self.defaults
        return self.defaults | dict(zip(self.closure.names, self.closure.arguments(), strict=True))

    @property
    def result(self) -> Return | None:
        last = self.body[-1] if self.body else None
        return last if isinstance(last, Return) else None


ZERO = Literal(0)


def assign(target: Access | Variable, value: Expression, **where: Any) -> Update:
    return Update(target, ops.overwrite, value, **where)


def while_loop(condition: Expression, body: Body, **where: Any) -> Loop:
    return Loop(WHILE_INDEX, FOREVER, (If(condition, body, **where),), **where)
