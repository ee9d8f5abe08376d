"""From a program as written to one in which nothing is left to infer but types."""

from collections.abc import Sequence

from finchlite.algebra.ftypes import FType
from finchlite.notation.binding import bind_parameters, resolve_shapes
from finchlite.notation.dtypes import Typing
from finchlite.notation.extents import infer_extents
from finchlite.notation.nodes import Function
from finchlite.notation.normalize import (
    drop_lifecycle,
    inline_index_scalars,
    split_deep_expressions,
)
from finchlite.notation.variables import split_variables


def elaborate(function: Function, ftypes: Sequence[FType] | None = None) -> Function:
    """Make extents and shapes explicit. Given FTypes, also check ranks and split scalars."""
    function = split_deep_expressions(drop_lifecycle(function))
    function = resolve_shapes(function, {}) if ftypes is None else bind_parameters(function, ftypes)
    function = infer_extents(inline_index_scalars(function))
    return (
        function if ftypes is None else split_variables(function, lambda x: Typing(x, ftypes).types)
    )
