"""How deep a program may be. Long chains of operations are split up, so they have no limit."""

from collections.abc import Iterator
from contextlib import contextmanager

from finchlite.errors import UnsupportedError

#: Passes may recurse over an expression of this depth.
EXPRESSION_DEPTH = 24
#: Python compiles at most 20 nested loops, and a schedule adds some of its own.
LOOP_DEPTH = 20
#: As in NumPy.
MAX_RANK = 64


def require_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise UnsupportedError(f"an array has at most {MAX_RANK} axes, not {rank}")


@contextmanager
def refusing_deep_programs() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise UnsupportedError(
            "the program nests conditions or brackets too deeply; name some parts as scalars"
        ) from None
