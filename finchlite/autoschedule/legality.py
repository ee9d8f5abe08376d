"""Check the tags of a program, whoever put them there."""

from finchlite.autoschedule.context import Context, rewrite_loops
from finchlite.autoschedule.dependence import Dependences
from finchlite.errors import ScheduleError
from finchlite.notation.checker import MAX_UNROLL
from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import Declare, Function, Loop, Reset
from finchlite.notation.queries import statements
from finchlite.symbolic.expressions import Body, If


def check_tags(function: Function, typing: Typing | None = None) -> None:
    def rule(loop: Loop, context: Context) -> None:
        if loop.grain is not None:
            Dependences([loop], context).reductions(f"parallelize {loop.index}")
        if loop.vectorized:
            check_vectorizable(loop)
            Dependences([loop], context).reductions(f"vectorize {loop.index}")
        if loop.unroll > 1 and _copies((loop,)) > MAX_UNROLL:
            raise ScheduleError(
                f"cannot unroll {loop.index}: that is over {MAX_UNROLL} copies of a body",
                loop.position,
            )

    rewrite_loops(function.body, Context.of(function, typing), rule)


def check_vectorizable(loop: Loop) -> None:
    for inner in statements(loop.body):
        if isinstance(inner, Declare | Reset):
            reason = f"each lane would need a {inner.tensor} of its own"
        elif isinstance(inner, Loop) and (inner.vectorized or inner.grain is not None):
            reason = (
                f"{inner.index}, inside it, is {'vectorized' if inner.vectorized else 'parallel'}"
            )
        else:
            continue
        raise ScheduleError(f"cannot vectorize {loop.index}: {reason}", inner.position)


def _copies(body: Body) -> int:
    loops = (s.unroll * _copies(s.body) for s in body if isinstance(s, Loop))
    branches = (_copies(s.then + s.otherwise) for s in body if isinstance(s, If))
    return max([1, *loops, *branches])
