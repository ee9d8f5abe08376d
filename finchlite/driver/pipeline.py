"""The steps from a program as written to one that can be called, in order."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import FType, TensorFType
from finchlite.codegen.target import host
from finchlite.driver.program import Program, compile_program, compiling
from finchlite.errors import ScheduleError
from finchlite.notation.accumulators import in_double
from finchlite.notation.checker import require_within_limits
from finchlite.notation.constants import fold_constants
from finchlite.notation.dtypes import Typing
from finchlite.notation.elaborate import elaborate
from finchlite.notation.nodes import Function
from finchlite.notation.queries import assigned_scalars, written_tensors
from finchlite.notation.widening import widen
from finchlite.schedule import automatic
from finchlite.schedule.analysis.legality import check_tags
from finchlite.schedule.contraction.blocking import SizeClass
from finchlite.schedule.contraction.classes import Extents, contraction_extents
from finchlite.schedule.dense.reductions import split_reductions
from finchlite.schedule.precision.long_sums import Sums
from finchlite.schedule.precision.overflow import Overflows, with_checks
from finchlite.schedule.sparse.formats import infer_formats, sparse_accesses
from finchlite.schedule.sparse.gathers import hoist_gathers
from finchlite.schedule.sparse.order import order_loops, transpose_operands
from finchlite.schedule.sparse.reuse import reuse_workspaces
from finchlite.schedule.sparse.scatter import scatter_fibers
from finchlite.schedule.sparse.workspaces import insert_workspaces
from finchlite.schedule.transforms import Transform
from finchlite.tensors.sparse import SparseFType
from finchlite.tensors.storage import declared_ftype


def build(
    function: Function,
    ftypes: Sequence[FType],
    steps: Sequence[Transform] | None,
    backend: Any,
    *,
    size_class: SizeClass | None = None,
    wide: bool = False,
) -> Program:
    """`steps` is the user's schedule, or None for the automatic one.

    Sparse results follow int32 operands, unless `wide` is set.
    """
    wider = cache(
        partial(build, function, ftypes, steps, backend, size_class=size_class, wide=True)
    )
    is_narrow = not wide and _has_narrow_indices(function, ftypes)
    storage = partial(declared_ftype, index_type=np.dtype(np.int32 if is_narrow else np.int64))

    def typed(function: Function) -> Typing:
        return Typing(function, ftypes, storage)

    written, size_class = function, size_class or SizeClass()
    function = _prepared(function, ftypes)
    if size_class.long_sums:
        function = in_double(function, typed(function), size_class.long_sums)
    if size_class.checks_integers:
        function = with_checks(function, typed(function))
    if is_sparse := bool(sparse_accesses(function, typed(function))):
        function = infer_formats(function, typed)
    for step in steps or ():
        function = step(function, typed(function))
    if is_sparse:
        if steps is None:
            function = order_loops(function, typed(function))
        function = transpose_operands(function, typed(function))
        if steps is None:
            function = scatter_fibers(function, typed(function))
        function = hoist_gathers(function, typed(function))
        function = insert_workspaces(function, typed(function))

    def compiled(function: Function) -> Program:
        function = split_reductions(function, typed(function))
        function = fold_constants(reuse_workspaces(function))
        program = compile_program(function, ftypes, storage, backend)
        return replace(program, wider=wider, written=written, is_automatic=steps is None)

    if steps is not None:
        check_tags(function, typed(function))
        return compiled(function)
    # An automatic schedule is checked like any other. If the proof fails, a simpler one is used.
    for attempt in dict.fromkeys([size_class, SizeClass(is_plain=True)]):
        with suppress(ScheduleError):
            return compiled(automatic.schedule(function, typed(function), host(), attempt))
    return compiled(function)


def _prepared(function: Function, ftypes: Sequence[FType]) -> Function:
    require_within_limits(function)
    function = elaborate(function, ftypes)
    return widen(function, Typing(function, ftypes, declared_ftype))


def sums_of(function: Function, ftypes: tuple[FType, ...]) -> Sums:
    """What tells, for a call, which accumulators need double precision."""
    with compiling():
        function = _prepared(function, ftypes)
        return Sums(function, Typing(function, ftypes, declared_ftype))


def overflows_of(function: Function, ftypes: tuple[FType, ...]) -> Overflows:
    with compiling():
        function = _prepared(function, ftypes)
        return Overflows(function, Typing(function, ftypes, declared_ftype))


@lru_cache(maxsize=2048)
def built(
    function: Function, ftypes: tuple[FType, ...], backend: Any, size_class: SizeClass | None = None
) -> Program:
    """A program that finchlite wrote itself, scheduled automatically and compiled once."""
    with compiling():
        return build(function, ftypes, None, backend, size_class=size_class)


def extents_of(function: Function, ftypes: Sequence[FType]) -> Extents | None:
    """Where a call's size class comes from, if the automatic schedule has a use for one."""
    function = elaborate(function, ftypes)
    return contraction_extents(function, Typing(function, ftypes, declared_ftype))


def _has_narrow_indices(function: Function, ftypes: Sequence[FType]) -> bool:
    """A kernel that writes an argument could not be run again after an overflow."""
    changed = written_tensors(function.body) | assigned_scalars(function.body).keys()
    widths = {t.index_type.itemsize for t in ftypes if isinstance(t, SparseFType)}
    tensors = {
        p.name
        for p, t in zip(function.parameters, ftypes, strict=True)
        if isinstance(t, TensorFType)
    }
    return widths == {4} and changed.isdisjoint(tensors)
