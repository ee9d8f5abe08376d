"""The notation IR: what a kernel means, as loops over indices.

`parse` reads a program, `str` prints it, `interpret` runs it, and `finchlite.kernel` compiles it.
"""

from finchlite.notation import printer as printer  # it gives the nodes their `str`
from finchlite.notation.interpreter import interpret
from finchlite.notation.nodes import (
    Access,
    Agree,
    CastLike,
    Conditional,
    Declare,
    Freeze,
    Function,
    Loop,
    Padded,
    Range,
    Reset,
    Return,
    Size,
    Stored,
    Thaw,
    Update,
)
from finchlite.notation.parser import parse
from finchlite.symbolic.expressions import Call, Cast, If, Literal, Variable

__all__ = [
    "Access", "Agree", "Call", "Cast", "CastLike", "Conditional", "Declare", "Freeze", "Function",
    "If", "Literal", "Loop", "Padded", "Range", "Reset", "Return", "Size", "Stored", "Thaw",
    "Update", "Variable", "interpret", "parse",
]  # fmt: skip
