"""The assembly IR: typed scalars, SIMD vectors and flat buffers, under structured control flow."""

from dataclasses import field
from functools import cached_property

from finchlite.algebra.ftypes import INT64, NumberFType, number
from finchlite.symbolic.expressions import Body, Expression, Literal, Statement, Variable
from finchlite.symbolic.node import Node

MAX_LANES = 256
#: How many values a check can put in its message.
MAX_DETAILS = 8


class Load(Expression):
    """`buffer[index]`, or the vector `buffer[index:][:lanes]`. A vector of indices gathers.

    With a mask, as in `buffer[indices][mask]`, the other lanes are not read and give zero.
    """

    buffer: Variable
    index: Expression
    lanes: int = 1
    mask: Expression | None = None

    @cached_property
    def type(self) -> NumberFType:
        return number(self.buffer.type.element_type, max(self.lanes, self.index.type.lanes))


class Length(Expression):
    """`len(buffer)`"""

    buffer: Variable
    type = INT64


class ThreadCount(Expression):
    """`thread_count()`: how many threads this call may use. No result should depend on it."""

    type = INT64


class Broadcast(Expression):
    """`broadcast(value, lanes)`"""

    value: Expression
    lanes: int

    @cached_property
    def type(self) -> NumberFType:
        return self.value.type.with_lanes(self.lanes)


class Ramp(Expression):
    """`ramp(start, step, lanes)`: the vector `start, start + step, ...`"""

    start: Expression
    step: Expression
    lanes: int

    @cached_property
    def type(self) -> NumberFType:
        return INT64.with_lanes(self.lanes)


class Lanes(Expression):
    """The scalar `vector[start]`, or the shorter vector `vector[start:][:count]`."""

    vector: Expression
    start: Expression
    count: int = 1

    @cached_property
    def type(self) -> NumberFType:
        return self.vector.type.with_lanes(self.count)


class Join(Expression):
    """`join(*parts)`: scalars or vectors of one type, end to end."""

    parts: tuple[Expression, ...]

    @cached_property
    def type(self) -> NumberFType:
        part = self.parts[0].type
        return part.with_lanes(part.lanes * len(self.parts))


class Shuffle(Expression):
    """`shuffle(first, second, *picks)`: some lanes of two vectors, counted on through both."""

    first: Expression
    second: Expression
    picks: tuple[int, ...]

    @cached_property
    def type(self) -> NumberFType:
        return self.first.type.with_lanes(len(self.picks))


class Assign(Statement):
    """`variable = value`"""

    variable: Variable
    value: Expression


class Store(Statement):
    """`buffer[index] = value`. A vector goes to the elements that a `Load` would read."""

    buffer: Variable
    index: Expression
    value: Expression
    mask: Expression | None = None

    @property
    def target(self) -> Load:
        """The load of the same elements."""
        lanes = self.value.type.lanes if self.index.type.lanes == 1 else 1
        return Load(self.buffer, self.index, lanes, self.mask)


class Allocate(Statement):
    """`buffer = allocate(dtype, *sizes)`: as many unset elements as the product of the sizes.

    It is freed when the function ends, unless it is returned.
    """

    buffer: Variable
    sizes: tuple[Expression, ...]


class Resize(Statement):
    """`resize(buffer, length)`. The elements are kept, and growth takes amortized constant time."""

    buffer: Variable
    length: Expression


class Exchange(Statement):
    """`exchange(first, second)`: two buffers of the function's own, or two parameters."""

    first: Variable
    second: Variable


class Balance(Statement):
    """`balance(bounds, shares, rows, *pointers)`: set the `shares + 1` bounds between shares.

    They get about equally many of the rows and entries together, which `pointers` count.
    """

    buffer: Variable
    shares: Expression
    rows: Expression
    pointers: tuple[Variable, ...]


class Callback(Statement):
    """`callback(number, ranks, *fields)`: call Python, which may read and write these buffers."""

    number: int
    #: For each operand, as `operands_of` takes them.
    ranks: tuple[int, ...]
    fields: tuple[Expression, ...]


class For(Statement):
    """`for index in range(start, stop, step)`

    With a `grain` the iterations are independent, and threads take at least that many at a time.
    """

    index: Variable
    start: Expression
    stop: Expression
    body: Body
    step: int = 1
    grain: Expression | None = None


class While(Statement):
    """`while condition`"""

    condition: Expression
    body: Body
    #: What lowering knows of its length, so that it need not poll for signals at each step.
    #: A "search" is short. Each step of a "merge" advances a `cursor < end` of the condition.
    kind: str | None = field(default=None, kw_only=True, compare=False)


class Break(Statement):
    """`break`"""


class Check(Statement):
    """`assert condition, Error(message, *values)`. The values fill each `{}` of the message."""

    condition: Expression
    error: str
    message: str
    values: tuple[Expression, ...] = ()


class Return(Statement):
    """`return *values`: scalars, and buffers that the function allocated."""

    values: tuple[Expression, ...]


class Function(Node):
    """A kernel. It takes scalars and flat buffers."""

    name: str
    parameters: tuple[Variable, ...]
    body: Body

    @property
    def results(self) -> tuple[Expression, ...]:
        last = self.body[-1] if self.body else None
        return last.values if isinstance(last, Return) else ()


class Reduction(Node):
    """A scalar that a loop only accumulates into. `merge` folds `other` into `variable`."""

    variable: Variable
    identity: Literal
    other: Variable
    merge: Body


class TaggedFor(For):
    """A loop as lowering leaves it, still to be vectorized or unrolled."""

    vectorized: bool = False
    reductions: tuple[Reduction, ...] = ()
    unroll: int = 1


def store(target: Load, value: Expression) -> Store:
    return Store(target.buffer, target.index, value, target.mask)
