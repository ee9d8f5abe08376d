"""The terms of a logic plan. They form a graph in which shapes and types are known.

One is made for each operation that a user writes, so they are kept light, and compare by identity.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Self

from finchlite.algebra.ftypes import NumberFType
from finchlite.algebra.operator import Operator
from finchlite.errors import Position

#: While a program is planned, its sizes are symbols that behave like integers.
Shape = tuple[int, ...]


class Origin(NamedTuple):
    """Where the user wrote a term. Only `fl.explain` asks."""

    position: Position | None = None
    #: An einsum's letter, if any, for each axis of the term. For a sum they are its operand's.
    letters: tuple[str | None, ...] = ()


_NOWHERE = Origin()


class Term:
    """An array. What `detail` holds depends on the class."""

    __slots__ = ("detail", "has_sparse", "is_traced", "operands", "origin", "shape", "type")
    __match_args__ = ("operands", "detail")

    def __init__(
        self, operands: tuple["Term", ...], detail: Any, shape: Shape, type: NumberFType
    ) -> None:
        self.operands = operands
        self.detail = detail
        self.shape = shape
        self.type = type
        self.origin = _NOWHERE
        #: Whether it depends on storage that is not dense, and on an argument of a jit function.
        self.has_sparse = self.is_traced = False
        for operand in operands:
            self.has_sparse |= operand.has_sparse
            self.is_traced |= operand.is_traced

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def over(self, *operands: "Term") -> Self:
        """The same operation on other operands of the same shapes."""
        if operands == self.operands:
            return self
        other = type(self)(operands, self.detail, self.shape, self.type)
        other.origin = self.origin
        return other


class Input(Term):
    """A NumPy array, a scalar or sparse storage. The detail is all that a plan may depend on."""

    __slots__ = ("source", "strides", "token", "value")
    value: Any
    #: In bytes, if it is dense and they are known.
    strides: tuple[int, ...]
    #: The array or SciPy matrix whose sparse storage this is, if that may be replaced later.
    source: Any
    #: Inputs with equal tokens are the same.
    token: Hashable

    def __init__(self, value: Any, detail: Any, shape: Shape, type: NumberFType) -> None:
        super().__init__((), detail, shape, type)
        self.value, self.token, self.source = value, id(value), None
        self.strides = getattr(value, "strides", ())


class Constant(Term):
    """A scalar that the generated code may depend on. The detail is a `Literal`."""

    __slots__ = ()


class Count(Term):
    """The vector 0, 1, 2, ..."""

    __slots__ = ()


class Map(Term):
    """An operator, the detail, applied to operands that broadcast as in NumPy."""

    __slots__ = ()


class Convert(Term):
    """Each element as `astype` would convert it."""

    __slots__ = ()


class Align(Term):
    """A transpose, a diagonal or a broadcast.

    The detail has, for each axis of the operand, the axis of the result that it lies along, or None
    for one of size 1. The result repeats along the axes that are not named.
    """

    __slots__ = ()


class Reduction(NamedTuple):
    op: Operator
    axes: tuple[int, ...]
    #: opt_einsum's name for the search that may reorder it, or None to leave it as it is.
    search: str | None = "auto"
    #: The operand's axes, from the outermost loop, if planning has chosen that by their costs.
    order: tuple[int, ...] = ()


class Reduce(Term):
    """The operand without some axes, folded by an operator from its identity: a `Reduction`."""

    __slots__ = ()


class Slice(Term):
    """The detail has the first index and the step on each axis."""

    __slots__ = ()

    @property
    def ranges(self) -> tuple[range, ...]:
        pairs = zip(self.detail, self.shape, strict=True)
        return tuple(range(start, start + size * step, step) for (start, step), size in pairs)


class Reshape(Term):
    """The same elements, in row-major order."""

    __slots__ = ()


class Windows(Term):
    """Sliding windows along the axes in the detail. Each window's elements lie on new last axes."""

    __slots__ = ()


class Keep(Term):
    """The first operand, in memory of its own. The detail is a `Format`, or None for any.

    A second operand is a dense input to write into.
    """

    __slots__ = ()

    def __init__(
        self, operands: tuple[Term, ...], detail: Any, shape: Shape, type: NumberFType
    ) -> None:
        super().__init__(operands, detail, shape, type)
        self.has_sparse |= detail is not None and not detail.is_dense


class Procedure(NamedTuple):
    name: str
    #: For NumPy arrays and scalars alone, and, if there is a way, for operands that are sparse.
    dense: Callable[..., Any]
    sparse: Callable[..., Any] | None
    options: tuple[tuple[str, Hashable], ...]


class Routine(Term):
    """What a `Procedure` makes of operands that are in memory. It is not compiled."""

    __slots__ = ()


#: The terms whose every element comes from one element of each operand.
POINTWISE = (Map, Convert, Align)
