"""The stated limits on arrays and programs. Each is tested before any slow work begins."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from finchlite.errors import Position, UnsupportedError

#: Passes may recurse over an expression of this depth. A longer chain is split up.
EXPRESSION_DEPTH = 24


class Limit(NamedTuple):
    most: int
    subject: str
    unit: str
    advice: str = ""

    def require(self, count: int, position: Position | None = None) -> None:
        if count > self.most:
            message = f"{self.subject} at most {self.most:,} {self.unit}, not {count:,}"
            raise UnsupportedError("; ".join(filter(None, (message, self.advice))), position)


#: As in NumPy.
RANK = Limit(64, "an array has", "axes")
#: Python compiles no more, and the Numba backend writes Python.
LOOP_DEPTH = Limit(20, "a kernel has", "nested loops")
#: Each axis is a loop of the kernels that read it.
SPARSE_RANK = Limit(16, "a sparse array has", "axes")
OPERANDS = Limit(1024, "an einsum has", "operands", "contract some of them first")
TERMS = Limit(100_000, "an array expression has", "terms", "compute a part of it first")
PARAMETERS = Limit(256, "a kernel has", "parameters")
STATEMENTS = Limit(4096, "a kernel has", "statements", "write a loop, or several kernels")
NODES = Limit(50_000, "a kernel has", "operations and operands", "write several kernels")
NOTATION_TEXT = Limit(250_000, "a kernel's text has", "characters")
ASSEMBLY_TEXT = Limit(2_000_000, "assembly text has", "characters")


@contextmanager
def refusing_deep_programs() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise UnsupportedError(
            "the program nests conditions or brackets too deeply; name some parts as scalars"
        ) from None
