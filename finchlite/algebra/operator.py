"""What an operator is: a NumPy meaning, a type rule and some algebra."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple

import numpy as np

from finchlite.algebra.ftypes import (
    BOOL,
    INT64,
    UINT64,
    NumberFType,
    kind_of,
    number,
    numpy_operand,
    promote,
)
from finchlite.errors import DTypeError

Types = tuple[NumberFType, ...]


class Signature(NamedTuple):
    """The types that operands are converted to, and the type of the result."""

    operands: Types
    result: NumberFType


Cost = Literal["instruction", "polynomial", "library"]
Rule = Callable[[Types], Signature]
#: An operator's special element in a given dtype, or None if it has none there.
Element = Callable[[np.dtype], Any]


def no_element(dtype: np.dtype) -> None:
    return None


@dataclass(frozen=True, eq=False, repr=False)
class Operator:
    """A scalar function. Calling it gives what NumPy gives."""

    name: str
    function: Callable[..., Any]
    arity: int
    rule: Rule
    identity: Element = field(default=no_element, kw_only=True)
    annihilator: Element = field(default=no_element, kw_only=True)
    associative: bool = field(default=False, kw_only=True)
    commutative: bool = field(default=False, kw_only=True)
    idempotent: bool = field(default=False, kw_only=True)
    #: The operator that joins partial results of this one, if that is another: `+` for `-=`.
    merged_by: "Operator | None" = field(default=None, kw_only=True)
    #: What it takes on real numbers: a few instructions, a vectorized polynomial, or the C library.
    cost: Cost = field(default="instruction", kw_only=True)
    #: For each operand, a formula for its share of the gradient. See the table in `ops`.
    derivative: str | None = field(default=None, kw_only=True)

    def __call__(self, *operands: Any) -> Any:
        return self.function(*operands)

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    def __reduce__(self) -> Any:
        """An operator of the table is one object, so a copy or a pickle refers to it by name."""
        return resolve_name, (
            f"{__package__}.ops:{'lazy_' * (self.name in ('and', 'or'))}{self.name}",
        )

    def __dask_tokenize__(self) -> Any:
        return "finchlite.operator", self.name

    @property
    def merge(self) -> "Operator":
        return self.merged_by or self

    def signature(self, types: Types) -> Signature:
        return _signature(self, types)


@lru_cache(maxsize=8192)
def _signature(op: Operator, types: Types) -> Signature:
    lanes = types[0].lanes
    if len(types) != op.arity or any(t.lanes != lanes for t in types):
        raise _refusal(op, types)
    if lanes > 1:
        operands, result = _signature(op, tuple(t.with_lanes(1) for t in types))
        return Signature(tuple(t.with_lanes(lanes) for t in operands), result.with_lanes(lanes))
    try:
        return op.rule(types)
    except DTypeError:
        raise
    except TypeError:
        raise _refusal(op, types) from None


def _refusal(op: Operator, types: Types) -> DTypeError:
    return DTypeError(f"{op.name} cannot take {' and '.join(map(str, types))}")


def like(ufunc: np.ufunc) -> Rule:
    """The type rule of a NumPy ufunc. Python numbers alone give a Python number."""

    def rule(types: Types) -> Signature:
        weak = all(t.weak for t in types)
        given = [np.dtype(numpy_operand(t)) if weak else numpy_operand(t) for t in types]
        *operands, result = map(_computed, ufunc.resolve_dtypes((*given, None)))
        if weak and result != BOOL:
            result = NumberFType(result.dtype, weak=True)
        return Signature(tuple(operands), result)

    return rule


def _computed(dtype: np.dtype) -> NumberFType:
    if kind_of(dtype) not in "biufc":
        raise TypeError
    return number(dtype)


def comparison(types: Types) -> Signature:
    """Integers compare by value, so neither side is narrowed to the other."""
    if all(t.kind in "biu" for t in types) and any(t.weak for t in types):
        return Signature(tuple(UINT64 if t.dtype == UINT64.dtype else INT64 for t in types), BOOL)
    return like(np.less)(types)


def logical(types: Types) -> Signature:
    return Signature((BOOL,) * len(types), BOOL)


def common(types: Types) -> Signature:
    result = types[0]
    for ftype in types[1:]:
        result = promote(result, ftype)
    return Signature((result.strong,) * len(types), result)


def selection(types: Types) -> Signature:
    operands, result = common(types[1:])
    return Signature((BOOL, *operands), result)


def component(types: Types) -> Signature:
    (ftype,) = types
    real = np.empty(0, ftype.dtype).real.dtype
    return Signature((ftype.strong,), NumberFType(real, weak=ftype.weak))


def rounding(types: Types) -> Signature:
    return common(types) if types[0].kind in "iu" else like(np.rint)(types)
