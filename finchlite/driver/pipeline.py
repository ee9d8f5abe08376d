"""The passes from a function as it was written to assembly, in order."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from finchlite.algebra.ftypes import FType, TensorFType
from finchlite.assembly import Function as Assembly
from finchlite.assembly.checker import check
from finchlite.assembly.passes import optimize
from finchlite.codegen.target import current_target
from finchlite.errors import AssemblyError, InternalError, ScheduleError
from finchlite.lowering.functions import Lowered, lower
from finchlite.notation.accumulators import in_double
from finchlite.notation.checker import require_within_limits
from finchlite.notation.constants import fold_constants
from finchlite.notation.dtypes import Storage, Typing
from finchlite.notation.elaborate import elaborate
from finchlite.notation.lifecycle import infer_lifecycle
from finchlite.notation.nodes import Function
from finchlite.notation.queries import assigned_scalars, written_tensors
from finchlite.notation.widening import widen
from finchlite.schedule import automatic
from finchlite.schedule.analysis.fills import sparse_accesses
from finchlite.schedule.analysis.legality import check_tags
from finchlite.schedule.analysis.size_classes import SizeClass
from finchlite.schedule.contraction.hoisting import hoist_products
from finchlite.schedule.dense.reductions import split_reductions
from finchlite.schedule.fusion.loops import fuse_epilogues, fuse_loops
from finchlite.schedule.precision.overflow import with_checks
from finchlite.schedule.regroup.convolution import as_one_convolution
from finchlite.schedule.regroup.nests import Nests, nests_of
from finchlite.schedule.sparse.formats import infer_formats
from finchlite.schedule.sparse.gathers import hoist_gathers
from finchlite.schedule.sparse.order import order_loops, transpose_operands
from finchlite.schedule.sparse.reuse import reuse_workspaces
from finchlite.schedule.sparse.scatter import scatter_fibers
from finchlite.schedule.sparse.workspaces import insert_workspaces
from finchlite.schedule.transforms import Transform
from finchlite.schedule.variants import Variant, Variants
from finchlite.tensors.sparse import SparseFType
from finchlite.tensors.storage import declared_ftype

#: The user's schedule, or None for the automatic one.
Steps = Sequence[Transform] | None
#: What a call may regroup: any dense nests, or only a convolution that is all of a compiled loop.
Regroups = Literal["nests", "convolution"] | None


class Analysis(NamedTuple):
    """What the passes that need only FTypes give."""

    function: Function
    variants: Variants
    #: Its loops, if a call may regroup them. That gives a new function, to be analysed in turn.
    nests: Nests | None


class Stages(NamedTuple):
    scheduled: Function
    typed: Function
    lowered: Lowered
    assembly: Assembly


def analyse(
    function: Function, ftypes: Sequence[FType], steps: Steps, regroups: Regroups
) -> Analysis:
    def typed(function: Function) -> Typing:
        return Typing(function, ftypes, declared_ftype)

    require_within_limits(function)
    function = elaborate(function, ftypes)
    nests = None
    if regroups and (whole := as_one_convolution(function, typed(function))):
        nests = nests_of(whole, typed(whole), knows_scalars=regroups == "convolution")
    if steps is None:
        function = hoist_products(function, typed(function))
        function = fuse_loops(function, typed)
    if regroups == "nests" and not nests:
        nests = nests_of(function, typed(function), knows_scalars=False)
    function = widen(function, typed(function))
    return Analysis(function, Variants(function, typed(function), steps is None), nests)


def translate(
    function: Function, ftypes: Sequence[FType], steps: Steps, variant: Variant
) -> Stages:
    """Schedule and lower one variant of an analysed function."""
    is_narrow = not variant.has_wide_indices and _has_narrow_indices(function, ftypes)
    storage = partial(declared_ftype, index_type=np.dtype(np.int32 if is_narrow else np.int64))

    def typed(function: Function) -> Typing:
        return Typing(function, ftypes, storage)

    if variant.long_sums:
        function = in_double(function, typed(function), variant.long_sums)
    if variant.checks_integers:
        function = with_checks(function, typed(function))
    if is_sparse := bool(sparse_accesses(function, typed(function))):
        function = infer_formats(function, typed)
    for step in steps or ():
        function = step(function, typed(function))
    if is_sparse:
        if steps is None and not function.is_ordered:
            function = order_loops(function, typed(function))
        function = transpose_operands(function, typed(function))
        if steps is None:
            function = scatter_fibers(function, typed(function))
        function = hoist_gathers(function, typed(function))
        function = insert_workspaces(function, typed(function))
    if steps is None:
        function = fuse_loops(function, typed)  # with those that round wider sums
        function = fuse_epilogues(function, typed, variant.class_of)
    else:
        check_tags(function, typed(function))
    # An automatic schedule is checked like any other. If the proof fails, a simpler one is used.
    for class_of in (variant.class_of, lambda _: SizeClass(is_packed=False)) * (steps is None):
        with suppress(ScheduleError):
            scheduled = automatic.schedule(function, typed(function), current_target(), class_of)
            return _lowered(scheduled, ftypes, storage)
    return _lowered(function, ftypes, storage)


def _lowered(function: Function, ftypes: Sequence[FType], storage: Storage) -> Stages:
    function = split_reductions(function, Typing(function, ftypes, storage))
    function = infer_lifecycle(fold_constants(reuse_workspaces(function)))
    typed = Typing(function, ftypes, storage).typed()
    lowered = lower(typed)
    assembly = optimize(lowered.function, current_target().vector_bytes)
    try:
        check(assembly)
    except AssemblyError as error:
        message = f"lowering made invalid assembly: {error.message}"
        raise InternalError(message, error.position) from None
    return Stages(function, typed, lowered, assembly)


def _has_narrow_indices(function: Function, ftypes: Sequence[FType]) -> bool:
    """Sparse results follow int32 operands, if the kernel could be run again after an overflow."""
    changed = written_tensors(function.body) | assigned_scalars(function.body).keys()
    widths = {t.index_type.itemsize for t in ftypes if isinstance(t, SparseFType)}
    tensors = {
        p.name
        for p, t in zip(function.parameters, ftypes, strict=True)
        if isinstance(t, TensorFType)
    }
    return widths == {4} and changed.isdisjoint(tensors)
