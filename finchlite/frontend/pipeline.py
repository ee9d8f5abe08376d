"""The steps from a program as written to one that can be called, in order."""

from collections.abc import Sequence
from typing import Any

from finchlite.algebra.ftypes import FType
from finchlite.autoschedule import automatic
from finchlite.autoschedule.formats import infer_formats, sparse_accesses
from finchlite.autoschedule.legality import check_tags
from finchlite.autoschedule.reductions import split_reductions
from finchlite.autoschedule.reuse import reuse_workspaces
from finchlite.autoschedule.sparse_order import order_loops, transpose_operands
from finchlite.autoschedule.transforms import Transform
from finchlite.autoschedule.workspaces import insert_workspaces
from finchlite.codegen.target import host
from finchlite.notation.constants import fold_constants
from finchlite.notation.dtypes import Typing
from finchlite.notation.elaborate import elaborate
from finchlite.notation.nodes import Function
from finchlite.runtime.program import Program, compile_program
from finchlite.tensors.storage import declared_ftype


def build(
    function: Function, ftypes: Sequence[FType], steps: Sequence[Transform] | None, backend: Any
) -> Program:
    """`steps` is the user's schedule, or None for the automatic one."""

    def typed(function: Function) -> Typing:
        return Typing(function, ftypes, declared_ftype)

    function = elaborate(function, ftypes)
    typing = typed(function)
    typing.typed()  # type errors are reported in the program as it was written
    if is_sparse := bool(sparse_accesses(function, typing)):
        function = infer_formats(function, typed)
    for step in steps or ():
        function = step(function, typed(function))
    if is_sparse:
        if steps is None:
            function = order_loops(function, typed(function))
        function = transpose_operands(function, typed(function))
        function = insert_workspaces(function, typed(function))
    if steps is None:
        function = automatic.schedule(function, typed(function), host())
    else:
        check_tags(function, typed(function))
    function = split_reductions(function, typed(function))
    function = fold_constants(reuse_workspaces(function))
    return compile_program(function, ftypes, declared_ftype, backend)
