"""From a program as written to one in which nothing is left to infer but types."""

from collections.abc import Sequence

from finchlite.algebra.ftypes import FType
from finchlite.notation.binding import bind_parameters, resolve_shapes
from finchlite.notation.extents import infer_extents
from finchlite.notation.nodes import Function
from finchlite.notation.normalize import (
    drop_lifecycle,
    inline_index_scalars,
    split_deep_expressions,
)


def elaborate(function: Function, ftypes: Sequence[FType] | None = None) -> Function:
    """Make extents and shapes explicit. Given the arguments' FTypes, check their ranks too."""
    function = split_deep_expressions(drop_lifecycle(function))
    function = resolve_shapes(function, {}) if ftypes is None else bind_parameters(function, ftypes)
    return infer_extents(inline_index_scalars(function))
