"""From a program as written to one in which nothing is left to infer but types."""

from collections.abc import Sequence

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FType, TensorFType
from finchlite.notation.binding import bind_parameters, resolve_shapes
from finchlite.notation.dtypes import Typing
from finchlite.notation.extents import infer_extents
from finchlite.notation.jumps import without_jumps
from finchlite.notation.nodes import Access, Agree, Assert, Function, MathCall, Range, Size, Ufunc
from finchlite.notation.normalize import (
    drop_lifecycle,
    inline_index_scalars,
    split_deep_expressions,
)
from finchlite.notation.queries import assigned_scalars
from finchlite.notation.variables import split_variables
from finchlite.symbolic.expressions import Call, Literal
from finchlite.symbolic.node import Node, contains, find, rewrite


def elaborate(function: Function, ftypes: Sequence[FType] | None = None) -> Function:
    """Make extents and shapes explicit. Given FTypes, also check ranks and split scalars."""
    given = zip(function.parameters, ftypes or (), strict=False)
    tensors = frozenset(p.name for p, ftype in given if isinstance(ftype, TensorFType))
    function = split_deep_expressions(without_jumps(drop_lifecycle(function), tensors))
    function = resolve_shapes(function, {}) if ftypes is None else bind_parameters(function, ftypes)
    function = inline_index_scalars(function)
    function = infer_extents(_with_value_assertions(function, ftypes))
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


def _with_value_assertions(function: Function, ftypes: Sequence[FType] | None) -> Function:
    """`assert a == b` is an agreement only if both sides could be sizes."""
    given = zip(function.parameters, ftypes or (), strict=False)
    values = {p.name for p, ftype in given if getattr(ftype, "kind", "i") not in "iu"}
    values |= assigned_scalars(function.body).keys()

    def rule(node: Node) -> Node | None:
        if not isinstance(node, Agree) or any(isinstance(x, Size) for x in node.children):
            return None
        is_integral = all(x.type.kind in "iu" for x in find(node, Literal))
        if is_integral and values.isdisjoint(node.names) and not contains(node, Access):
            return None
        test = Call(ops.equal, node.children)
        return Assert(test, "SizeError", node.index or f"{test} fails", position=node.position)

    return rewrite(function, rule) if contains(function, Agree) else function
