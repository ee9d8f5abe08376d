"""Which version of a function suits the sizes of one call.

A function is analysed once for its FTypes. Each call with new shapes then only evaluates extents.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from finchlite.algebra.ftypes import FLOAT32, FLOAT64, is_scalar
from finchlite.errors import Position
from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import length_of, perfect_nest
from finchlite.notation.nodes import Access, Function, Loop, Update
from finchlite.schedule.analysis.bounds import in_bounds
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.analysis.fills import sparse_accesses
from finchlite.schedule.analysis.intervals import Intervals, definitions_of
from finchlite.schedule.analysis.size_classes import SizeClass, of_contraction, of_row_sums
from finchlite.schedule.analysis.strides import by_strides, is_contiguous_in, stride_cost, why_jumps
from finchlite.schedule.contraction.recognize import find_contraction
from finchlite.schedule.contraction.spelling import respelled
from finchlite.schedule.precision.long_sums import Sums
from finchlite.schedule.precision.overflow import Overflows
from finchlite.symbolic.expressions import Expression
from finchlite.symbolic.node import find

#: Tells whether a variant also suits other arguments of the same shapes.
Guard = Callable[[Sequence[Any]], bool]
#: Identifies an outermost loop, also after passes have changed its body.
NestKey = tuple[Position | None, tuple[str, ...]]


def nest_key(loop: Loop) -> NestKey:
    return loop.position, tuple(sorted(x.index.name for x in find(loop, Loop)))


@dataclass(frozen=True)
class Variant:
    """All that compiled code depends on, apart from the function and its FTypes."""

    #: For the nests whose class is not the default.
    size_classes: tuple[tuple[NestKey, SizeClass], ...] = ()
    #: The single-precision accumulators whose sums are so long that they need double precision.
    long_sums: tuple[str, ...] = ()
    #: Whether its Python integers could pass 64 bits, and so are checked.
    checks_integers: bool = False
    #: Whether sparse results have int64 indices even if the operands have int32 ones.
    has_wide_indices: bool = False

    def class_of(self, loop: Loop) -> SizeClass:
        return dict(self.size_classes).get(nest_key(loop), SizeClass())

    @property
    def general(self) -> "Variant":
        """One that gives the same values as fast, with the code for larger products too."""
        return replace(self, size_classes=tuple(x for x in self.size_classes if not x[1].is_tiny))


class _Reduction(NamedTuple):
    """The lengths of the loops of a nest whose schedule depends on its size."""

    #: If it is a contraction: the rows, the depth, the columns and any batch loops.
    contraction: list[Expression]
    right_runs_deep: bool
    dtypes: list[np.dtype]
    #: If it adds up rows: the loop over them, and the loops along them.
    row_sums: list[Expression]
    is_plain: bool = False
    left_runs_deep: bool = False

    def size_class(self, intervals: Intervals) -> SizeClass:
        product, sums = (
            [max(n, 0) for x in lengths if (n := intervals.exactly(x)) is not None]
            for lengths in (self.contraction, self.row_sums)
        )
        if len(product) + len(sums) < len(self.contraction) + len(self.row_sums):
            return SizeClass()
        found = of_row_sums(sums[0], math.prod(sums[1:])) if sums else SizeClass()
        if not product:
            return found
        rows, depth, columns, *batch = product
        sizes = math.prod(batch), rows, depth, columns
        own = of_contraction(
            sizes, self.right_runs_deep, self.dtypes, self.is_plain, self.left_runs_deep
        )
        return found if not own.is_packed and not found.is_packed else own


def _reductions(function: Function, typing: Typing) -> Iterator[tuple[NestKey, _Reduction]]:
    for loop, context in Context.of(function, typing).along(function.body):
        if not isinstance(loop, Loop) or sparse_accesses(loop, typing):
            continue
        nest, row_sums = perfect_nest(loop), []
        match nest[-1].body:
            case (Update(Access(_, indices)),) if len(nest) > 1:
                nest = by_strides(nest, nest[-1].body, typing)
                if [x for x in nest if x.index in indices] == nest[1:]:
                    row_sums = list(map(length_of, nest))
        _, rest = respelled(loop, context)
        found = find_contraction(perfect_nest(rest), in_bounds(rest, context)[1], False)
        # Threads could not share a batch that is summed over.
        if found and all(x.index.name in found.results[0].names for x in found.outer):
            lengths = list(map(length_of, (found.m, found.k, found.n, *found.outer)))
            along_k, along_n = (
                stride_cost(x.index, found.right, typing) for x in (found.k, found.n)
            )
            dtypes = [typing.types[x.base.name].dtype for x in find(found.update.value, Access)]
            total = typing.type_of(found.update.target)
            is_plain = (
                not (found.epilogue or found.outer)
                and total in (FLOAT32, FLOAT64)
                and {*dtypes} == {total.dtype}
                and all(
                    isinstance(x, Access) and not why_jumps(x, found.n, typing) for x in found.right
                )
                and all(isinstance(x, Access) for x in found.left)
                and not why_jumps(found.results[0], found.n, typing)
            )
            is_direct = total in (FLOAT32, FLOAT64) and all(
                is_contiguous_in(x, found.k.index, typing) and typing.type_of(x) == total
                for x in found.left
            )
            facts = along_k < along_n, dtypes, row_sums, is_plain, is_direct
            yield nest_key(loop), _Reduction(lengths, *facts)
        elif row_sums and not found:
            yield nest_key(loop), _Reduction([], False, [], row_sums)


class Variants:
    """The variants of an elaborated function."""

    def __init__(self, function: Function, typing: Typing, is_automatic: bool) -> None:
        self._parameters = [p.name for p in function.parameters]
        self._definitions, self._is_automatic = definitions_of(function), is_automatic
        self._reductions = dict(_reductions(function, typing)) if is_automatic else {}
        self._sums, self._overflows = Sums(function, typing), Overflows(function, typing)

    def choose(self, arguments: Sequence[Any], *, any_size: bool) -> tuple[Variant, Guard | None]:
        """With `any_size`, only what accuracy needs depends on the arguments."""
        given = zip(self._parameters, arguments, strict=True)
        intervals = Intervals({name: x for name, x in given if not is_scalar(x)}, self._definitions)
        classes = ((key, x.size_class(intervals)) for key, x in self._reductions.items())
        sized = Variant(() if any_size else tuple(x for x in classes if x[1] != SizeClass()))

        def in_blocks(loop: Loop) -> bool:
            return self._is_automatic and sized.class_of(loop).is_packed

        variant = replace(
            sized,
            long_sums=self._sums.long(arguments, in_blocks),
            checks_integers=self._overflows.possible(arguments),
        )
        a, b = self._sums.guard(arguments, in_blocks), self._overflows.guard(arguments)
        return variant, (lambda x: a(x) and b(x)) if a and b else a or b
