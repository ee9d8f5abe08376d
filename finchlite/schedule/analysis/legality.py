"""Check the tags of a program, whoever put them there."""

from finchlite.algebra.formats import LEVELS
from finchlite.errors import ScheduleError
from finchlite.notation.checker import MAX_UNROLL
from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import Access, Declare, Function, Loop, Reset
from finchlite.notation.queries import written_tensors
from finchlite.schedule.analysis.context import Context, rewrite_loops
from finchlite.schedule.analysis.dependence import Dependences
from finchlite.schedule.analysis.strides import is_listed, levels_along
from finchlite.symbolic.expressions import Body, If
from finchlite.symbolic.node import find
from finchlite.symbolic.statements import statements


def check_tags(function: Function, typing: Typing | None = None) -> None:
    def rule(loop: Loop, context: Context) -> None:
        if typing is not None and (loop.grain is not None or loop.vectorized):
            check_formats(loop, typing)
        if loop.grain is not None:
            Dependences([loop], context).reductions(f"parallelize {loop.index}")
        if loop.vectorized:
            check_vectorizable(loop)
            Dependences([loop], context).reductions(f"vectorize {loop.index}")
        if loop.unroll > 1 and _copies((loop,)) > MAX_UNROLL:
            raise ScheduleError(
                f"cannot unroll {loop.index}: that would make over {MAX_UNROLL} copies of a body",
                loop.position,
            )

    rewrite_loops(function.body, Context.of(function, typing), rule)


def check_formats(loop: Loop, typing: Typing) -> None:
    """A loop that merges the entries of several fibers takes one step after another."""
    stepped = {
        access.base.name
        for access in find(loop.body, Access)
        if not all(LEVELS[level].is_interval for level in levels_along(loop, access, typing))
    } - written_tensors(loop.body)
    for inner in find(loop.body, Loop) if loop.vectorized else ():
        for access in find(inner.body, Access):
            if is_listed(inner, access, typing):
                reason = f"its inner loop {inner.index} iterates over the entries of {access.base}"
                raise ScheduleError(f"cannot vectorize {loop.index}: {reason}", inner.position)
    if len(stepped) > 1:
        raise ScheduleError(
            f"cannot parallelize or vectorize {loop.index}: it merges the sparse entries of "
            + " and ".join(sorted(stepped)),
            loop.position,
        )


def check_vectorizable(loop: Loop) -> None:
    for inner in statements(loop.body):
        if isinstance(inner, Declare | Reset):
            reason = f"each lane would need its own copy of {inner.tensor}"
        elif isinstance(inner, Loop) and (inner.vectorized or inner.grain is not None):
            reason = (
                f"its inner loop {inner.index} is already "
                f"{'vectorized' if inner.vectorized else 'parallel'}"
            )
        else:
            continue
        raise ScheduleError(f"cannot vectorize {loop.index}: {reason}", inner.position)


def _copies(body: Body) -> int:
    loops = (s.unroll * _copies(s.body) for s in body if isinstance(s, Loop))
    branches = (_copies(s.then + s.otherwise) for s in body if isinstance(s, If))
    return max([1, *loops, *branches])
