"""What it takes to write a storage format outside the package. `docs/formats.md` has an example.

A tensor is any object with a `shape` and an `ftype` that is a `StorageFType`.
"""

from finchlite.lowering.builder import Builder
from finchlite.lowering.looplets import (
    AcceptRun,
    Fiber,
    Jumper,
    Leaf,
    Lookup,
    Run,
    Sequence,
    Spike,
    Stepper,
    Switch,
    Thunk,
)
from finchlite.lowering.places import Unstored
from finchlite.lowering.protocol import StorageFType, View

__all__ = [
    "AcceptRun", "Builder", "Fiber", "Jumper", "Leaf", "Lookup", "Run", "Sequence", "Spike",
    "Stepper", "StorageFType", "Switch", "Thunk", "Unstored", "View",
]  # fmt: skip
