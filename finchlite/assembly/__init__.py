"""The assembly IR: what a backend compiles. It has typed scalars, vectors and flat buffers.

`parse` reads a function, `str` prints it and `interpret` runs it with every access checked.
"""

from finchlite.assembly import printer as printer  # it gives the nodes their `str`
from finchlite.assembly.interpreter import interpret
from finchlite.assembly.nodes import (
    Allocate,
    Assign,
    Break,
    Broadcast,
    Check,
    For,
    Function,
    Join,
    Lanes,
    Length,
    Load,
    Ramp,
    Resize,
    Return,
    Shuffle,
    Store,
    ThreadCount,
    While,
)
from finchlite.assembly.parser import parse
from finchlite.symbolic.expressions import Call, Cast, If, Literal, Variable

__all__ = [
    "Allocate", "Assign", "Break", "Broadcast", "Call", "Cast", "Check", "For", "Function", "If",
    "Join", "Lanes", "Length", "Literal", "Load", "Ramp", "Resize", "Return", "Shuffle", "Store",
    "ThreadCount", "Variable", "While", "interpret", "parse",
]  # fmt: skip
