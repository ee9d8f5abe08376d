"""From a program as written to one in which nothing is left to infer but types."""

from collections.abc import Sequence

from finchlite.algebra.ftypes import FType
from finchlite.notation.binding import bind_parameters, resolve_shapes
from finchlite.notation.dtypes import Typing
from finchlite.notation.extents import infer_extents
from finchlite.notation.nodes import Access, Function, MathCall, Range, Ufunc
from finchlite.notation.normalize import (
    drop_lifecycle,
    inline_index_scalars,
    split_deep_expressions,
)
from finchlite.notation.variables import split_variables
from finchlite.symbolic.expressions import Call
from finchlite.symbolic.node import Node, contains, rewrite


def elaborate(function: Function, ftypes: Sequence[FType] | None = None) -> Function:
    """Make extents and shapes explicit. Given FTypes, also check ranks and split scalars."""
    function = split_deep_expressions(drop_lifecycle(function))
    function = resolve_shapes(function, {}) if ftypes is None else bind_parameters(function, ftypes)
    function = infer_extents(inline_index_scalars(function))
    if ftypes is None:
        return function
    function = split_variables(function, lambda x: Typing(x, ftypes).types)
    return _with_ordinary_calls(function, ftypes)


def _with_ordinary_calls(function: Function, ftypes: Sequence[FType]) -> Function:
    if not contains(function, Ufunc, MathCall):
        return function
    typing = Typing(function, ftypes)

    def in_index(node: Node) -> Node | None:
        """The type of an index does not matter, and a conversion would hide its form."""
        if not isinstance(node, Range | Access):
            return None
        return rewrite(node, lambda x: Call(x.op, x.operands) if isinstance(x, Ufunc) else None)

    function = rewrite(function, before=in_index)
    return rewrite(
        function, lambda x: typing.explicit(x) if isinstance(x, Ufunc | MathCall) else None
    )
