"""Linear forms over integers: `2 * i - j + 1` as coefficients and a constant.

Anything that is not a sum, a difference or a multiple is an atom. Equal forms have equal values
even when 64-bit arithmetic wraps around; only `Facts` reasons about order.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import lru_cache

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64, WEAK_INT, NumberFType
from finchlite.symbolic.expressions import Call, Expression, call, constant, integer_value

# Larger numbers stay atoms, so that a form over sizes and indices cannot overflow.
MAX_COEFFICIENT = 2**20
MAX_CONSTANT = 2**48


@dataclass(frozen=True, slots=True)
class Linear:
    terms: dict[Expression, int] = field(default_factory=dict)
    constant: int = 0

    def __add__(self, other: "Linear | int") -> "Linear":
        if isinstance(other, int):
            return Linear(self.terms, self.constant + other)
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            if total := terms.get(atom, 0) + coefficient:
                terms[atom] = total
            else:
                del terms[atom]
        return Linear(terms, self.constant + other.constant)

    def __sub__(self, other: "Linear | int") -> "Linear":
        return self + other * -1

    def __mul__(self, factor: int) -> "Linear":
        terms = {atom: c * factor for atom, c in self.terms.items()} if factor else {}
        return Linear(terms, self.constant * factor)

    def without(self, atom: Expression) -> "Linear":
        return Linear({a: c for a, c in self.terms.items() if a != atom}, self.constant)

    def mentions(self, names: Collection[str]) -> bool:
        return any(name in names for atom in self.terms for name in atom.names)

    def expression(self, ftype: NumberFType | None = INT64) -> Expression:
        """The form written out, added terms first. `ftype` is the type of its literals."""
        total: Expression | None = None
        rest = self.constant
        if not any(c > 0 for c in self.terms.values()) and (rest or not self.terms):
            total, rest = constant(rest, ftype), 0
        for atom, c in sorted(self.terms.items(), key=lambda term: term[1] < 0):
            term = atom if abs(c) == 1 else atom * constant(abs(c), ftype)
            if total is None:
                total = term if c > 0 else call(ops.negative, term)
            else:
                total = total + term if c > 0 else total - term
        assert total is not None
        if rest:
            total = call(ops.add if rest > 0 else ops.subtract, total, constant(abs(rest), ftype))
        return total


def atom(expression: Expression) -> Linear:
    return Linear({expression: 1})


def is_index_typed(expression: Expression) -> bool:
    return expression.type in (None, INT64, WEAK_INT)


def linearize(
    expression: Expression, is_index: Callable[[Expression], bool] = is_index_typed
) -> Linear:
    """The form of an expression. Calls that `is_index` rejects, such as narrow sums, are atoms."""
    return (_remembered if is_index is is_index_typed else _linearize)(expression, is_index)


def _linearize(expression: Expression, is_index: Callable[[Expression], bool]) -> Linear:
    value = integer_value(expression)
    if value is not None and abs(value) <= MAX_CONSTANT:
        return Linear({}, value)
    if not (isinstance(expression, Call) and expression.op in _LINEAR and is_index(expression)):
        return atom(expression)
    form = _LINEAR[expression.op](*(linearize(x, is_index) for x in expression.operands))
    if form is None or abs(form.constant) > MAX_CONSTANT:
        return atom(expression)
    return form if all(abs(c) <= MAX_COEFFICIENT for c in form.terms.values()) else atom(expression)


_remembered = lru_cache(maxsize=4096)(_linearize)


def _product(a: Linear, b: Linear) -> Linear | None:
    if a.terms and b.terms:
        return None
    return a * b.constant if a.terms else b * a.constant


_LINEAR: dict[object, Callable[..., Linear | None]] = {
    ops.add: lambda a, b: a + b,
    ops.subtract: lambda a, b: a - b,
    ops.negative: lambda a: a * -1,
    ops.positive: lambda a: a,
    ops.multiply: _product,
}


def affine_in(
    expression: Expression, index: Expression, varying: Collection[str] = ()
) -> tuple[int, Linear] | None:
    """Split into `coefficient * index + rest`, if `rest` mentions neither it nor `varying`."""
    form = linearize(expression)
    rest = form.without(index)
    if rest.mentions(index.names) or rest.mentions(varying):
        return None
    return form.terms.get(index, 0), rest


def difference(a: Expression, b: Expression) -> int | None:
    """`a - b`, if that is a constant."""
    form = linearize(a) - linearize(b)
    return None if form.terms else form.constant


@lru_cache(maxsize=4096)
def tidy(expression: Expression) -> Expression:
    """An index expression with its terms collected."""
    return linearize(expression).expression(expression.type)
