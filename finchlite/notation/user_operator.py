"""Operators that users define in notation, with the algebra that they state for them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import convert, is_scalar
from finchlite.algebra.operator import Element, Operator, Signature, Types
from finchlite.errors import NotationError, RangeError
from finchlite.notation.nodes import Function
from finchlite.pickling import PickledFunction
from finchlite.symbolic.expressions import Literal
from finchlite.symbolic.node import Node, fold

FLAGS = ("associative", "commutative", "idempotent")
ELEMENTS = ("identity", "annihilator")


@dataclass(frozen=True, eq=False, repr=False)
class UserOperator(Operator):
    """Two of these are equal if they differ at most in name."""

    definition: Function = field(kw_only=True)
    stated: tuple[tuple[str, Literal], ...] = field(kw_only=True)
    #: If the definition is typed, the operator that it was made from.
    untyped: "UserOperator | None" = field(default=None, kw_only=True)

    @property
    def _key(self) -> tuple[Any, ...]:
        return type(self), self.definition.parameters, self.definition.body, self.stated

    def current(self) -> "UserOperator":
        """Itself, or a new one if a constant of its enclosing scope has changed."""
        if self.definition.is_current:
            return self
        if (known := vars(self).get("successor")) is None or not known.definition.is_current:
            vars(self)["successor"] = known = self.definition.closure.parsed_again()
        return known

    @cached_property
    def size(self) -> int:
        return inlined_size(self.definition)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserOperator) and self._key == other._key

    def __reduce__(self) -> Any:
        algebra = {key: x.value for key, x in self.stated}
        return define_operator, (
            self.current().definition,
            algebra,
            PickledFunction.of(self.function),
        )

    def __dask_tokenize__(self) -> Any:
        return "finchlite.operator", str(self.definition), [(key, str(x)) for key, x in self.stated]

    def __hash__(self) -> int:
        return hash(self._key)


def inlined_size(tree: Node) -> int:
    """The number of nodes, with each use of a shared part or of an operator counted in full."""

    def combine(node: Node, sizes: list[int]) -> int:
        op = getattr(node, "op", None)
        return sum(sizes) + (op.size if isinstance(op, UserOperator) else 1)

    return fold(tree, combine)


def define_operator(definition: Function, algebra: dict[str, Any], function: Any) -> UserOperator:
    """`function` is the Python function behind the definition, if there is one."""
    name, arity = definition.name, len(definition.parameters)
    for key, value in algebra.items():
        if key not in FLAGS + ELEMENTS:
            raise NotationError(f"fl.operator has no option {key}", definition.position)
        if value is not None and not is_scalar(value):
            raise NotationError(f"{key} must be a number or a bool", definition.position)
    elements = {key: algebra[key] for key in ELEMENTS if algebra.get(key) is not None}
    flags: dict[str, Any] = {key: True for key in FLAGS if algebra.get(key)}
    if not arity or ((elements or flags) and arity != 2):
        needed = "two operands to have algebraic properties" if arity else "an operand"
        raise NotationError(f"operator {name} needs {needed}", definition.position)

    def only_in_kernels(*operands: Any) -> Any:
        raise NotationError(f"operator {name} was defined as text, so only a kernel can call it")

    def untyped(types: Types) -> Signature:
        raise NotationError(f"operator {name} has no type until its program is typed")

    options: dict[str, Any] = {key: _element(value) for key, value in elements.items()} | flags
    return UserOperator(
        name,
        function or only_in_kernels,
        arity,
        untyped,
        definition=definition,
        stated=tuple((key, Literal(value)) for key, value in (elements | flags).items()),
        **options,
    )


def _element(value: Any) -> Element:
    def element(dtype: np.dtype) -> Any:
        try:
            converted = convert(value, dtype)
        except RangeError:
            return None
        return converted if dtype.kind in "fc" or converted.item() == value else None

    return element
