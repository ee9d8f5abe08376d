"""A plan: steps that each compute one value from earlier ones. It holds no data, and no size."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import NumberFType
from finchlite.errors import Position
from finchlite.logic.terms import Procedure, Shape, Term
from finchlite.notation.nodes import Function
from finchlite.planning.sizes import CLOSE, OPEN, value_of


@dataclass(frozen=True)
class Step:
    #: The numbers of the values that it takes. The inputs come first, and then one for each step.
    sources: tuple[int, ...]
    shape: Shape
    type: NumberFType
    #: The user's line, if the program has origins.
    position: Position | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Scalar(Step):
    """A number that planning brought in."""

    value: Any


@dataclass(frozen=True)
class Kernel(Step):
    """A notation function, which takes the sources and then the extents that come with it."""

    #: For sources that are all dense, and for others. One is None if the inputs rule it out.
    dense: tuple[Function, Shape] | None
    sparse: tuple[Function, Shape] | None
    #: Whether it writes into its last source, and the sparse format that its result is to have.
    is_in_place: bool = False
    format: Format | None = None
    #: Whether it is one of the many different products of a tensor network.
    in_network: bool = False
    #: Whether its indices are named by the user's letters.
    has_letters: bool = False
    #: Whether its dense function is made of plain nests, which each call's strides may merge.
    is_regrouped: bool = True
    #: As the plan's text counts it.
    number: int = 0


@dataclass(frozen=True)
class View(Step):
    """A transpose, a slice or a reshape, by the class and the detail of its term."""

    kind: type[Term]
    detail: Any
    #: For a source that has no such view: computes an alignment, or copies what is to be reshaped.
    kernel: Kernel | None


@dataclass(frozen=True)
class Perform(Step):
    """A routine, or the number of one of the program's own."""

    procedure: Procedure | int


@dataclass(frozen=True)
class Copy(Step):
    """Results that were written apart must not share memory because they are equal."""


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    results: tuple[int, ...]
    #: A Python expression in the sizes, which is true for those that the plan suits.
    guard: str
    #: Whether it checks the range of a reassociated product.
    is_checked: bool
    #: The terms as they were planned.
    template: str = field(repr=False)

    def text(self, sizes: Mapping[str, int]) -> str:
        return re.sub(f"{OPEN}(.*?){CLOSE}", lambda x: str(value_of(x[1], sizes)), self.template)
