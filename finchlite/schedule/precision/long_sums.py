"""Find the single-precision sums that a call would make too long to be accurate.

The error of a running sum grows with its number of terms. A call whose sums could have more than
`MAX_TERMS` gets a version of the kernel that accumulates them in double precision.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT32, is_scalar
from finchlite.notation.accumulators import DOUBLE
from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import perfect_nest
from finchlite.notation.nodes import Access, Declare, Function, Loop, Reset, Size, Update
from finchlite.notation.queries import values_read
from finchlite.schedule.analysis.bounds import in_bounds
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.analysis.intervals import Intervals
from finchlite.schedule.contraction.blocking import DEPTH
from finchlite.schedule.contraction.recognize import find_contraction
from finchlite.schedule.contraction.spelling import respelled
from finchlite.schedule.dense.tags import is_independent
from finchlite.schedule.sparse.formats import format_of, sparse_accesses, without_entries
from finchlite.symbolic.expressions import Body, Expression, If, Variable
from finchlite.symbolic.linear import linearize
from finchlite.symbolic.node import contains, find, names_in
from finchlite.tensors.sparse import SparseTensor

#: So many equal float32 terms, added one by one, are off by about 4e-5 of their sum.
MAX_TERMS = 4096


@dataclass(frozen=True)
class _Sum:
    update: Update
    #: The loops around it, each with what is known before it.
    around: tuple[tuple[Loop, Context], ...]
    #: Those in which the accumulator is neither set nor read.
    loops: tuple[Loop, ...]

    @cached_property
    def masks(self) -> list[Access]:
        """The sparse operands outside whose entries nothing is added."""
        typing = self.around[0][1].typing
        assert typing is not None
        return [
            x
            for x in sparse_accesses(self.update.value, typing)
            if x.base.name in typing.given
            and not format_of(x, typing).has_runs
            and not contains(without_entries((self.update,), [x], typing), Update)
        ]

    @cached_property
    def blocked(self) -> tuple[str, float] | None:
        """A loop that the automatic schedule sums in blocks, and how much that shortens it."""
        (first, context), typing = self.around[0], self.around[0][1].typing
        assert typing is not None
        if sparse_accesses(first, typing):
            return None
        is_float32 = typing.type_of(self.update.target) == FLOAT32
        is_whole = context.is_top and not contains(first.body, Loop)
        if is_whole and is_float32 and is_independent(first, context):
            return first.index.name, math.inf  # its partial sums are added in float64
        for loop, context in self.around:
            _, loop = respelled(loop, context)
            found = find_contraction(perfect_nest(loop), in_bounds(loop, context)[1], False)
            if found and found.update.variable == self.update.variable:
                return found.k.index.name, DEPTH
        return None


class Sums:
    """Those of an elaborated function."""

    def __init__(self, function: Function, typing: Typing) -> None:
        self._typing, self._parameters = typing, [p.name for p in function.parameters]
        #: The value of each size and scalar that is set once, and None for the other scalars.
        self._definitions: dict[Expression, Expression | None] = {}
        self._sums: list[_Sum] = []
        if any(x.dtype in DOUBLE for x in typing.types.values()):
            context = Context.of(function, typing)
            self._definitions = dict.fromkeys(map(Variable, context.mutable))
            self._sums += self._found(function.body, context, (), {})

    def _found(
        self, body: Body, context: Context, around: Any, depths: dict[str, int]
    ) -> Iterator[_Sum]:
        """`depths` says, for each variable, inside how many loops it was last set."""
        depths = depths.copy()
        for node, here in context.along(body):
            match node:
                case Loop():
                    yield from self._found(
                        node.body, here.inside(node), (*around, (node, here)), depths
                    )
                case If(_, then, otherwise):
                    for branch in (then, otherwise):
                        yield from self._found(branch, replace(here, is_top=False), around, depths)
                case Declare(tensor, _, tuple(shape)):
                    depths[tensor.name] = len(around)
                    self._definitions |= {Size(tensor, a): size for a, size in enumerate(shape)}
                case Reset(tensor):
                    depths[tensor.name] = len(around)
                case Update(Variable(name) as scalar, ops.overwrite, value):
                    depths[name] = len(around)
                    self._definitions.setdefault(scalar, value)
                case Update(_, op) if op.merge is ops.add:
                    name = node.variable.name
                    own = [x for x, _ in around[depths.get(name, 0) :]]
                    loops = tuple(x for x in own if name not in values_read(x.body))
                    if loops and self._typing.types[name].dtype in DOUBLE:
                        yield _Sum(node, around, loops)

    def long(self, arguments: Sequence[Any], *, in_blocks: bool) -> frozenset[str]:
        """The accumulators to widen. `in_blocks` says that the schedule may block a sum."""
        given = dict(zip(self._parameters, arguments, strict=True))
        return frozenset(
            x.update.variable.name for x in self._sums if self._is_long(x, given, in_blocks, True)
        )

    def guard(
        self, arguments: Sequence[Any], *, in_blocks: bool
    ) -> Callable[[Sequence[Any]], bool] | None:
        """A test of whether other arguments of the same shapes get the same answer."""
        given, places = dict(zip(self._parameters, arguments, strict=True)), self._parameters.index
        scalars, masks = set(), set()
        for x in self._sums:
            used = self._names_in([loop.extent for loop, _ in x.around])
            scalars |= {places(name) for name in used if is_scalar(given.get(name))}
            if scalars or self._is_long(x, given, in_blocks, False):
                masks |= {(places(m.base.name), _kept_axis(m, x)) for m in x.masks}
        masks = {(place, axis) for place, axis in masks if type(arguments[place]) is SparseTensor}
        if not (scalars or masks):
            return None
        shapes = [x if is_scalar(x) else _Shaped(x.shape) for x in arguments]
        expected, answers = self.long(arguments, in_blocks=in_blocks), dict[Any, bool]()

        def holds(values: Sequence[Any]) -> bool:
            key = *(values[p] for p in scalars), *(_entries(values[p], a) for p, a in masks)
            if key not in answers:
                answers.clear()
                varying = {*scalars, *(place for place, _ in masks)}
                now = [values[p] if p in varying else x for p, x in enumerate(shapes)]
                answers[key] = answer = self.long(now, in_blocks=in_blocks) == expected
                return answer
            return answers.get(key, False)

        return holds

    def _names_in(self, nodes: Sequence[Any]) -> frozenset[str]:
        parts = [x for node in nodes for x in (*find(node, Variable), *find(node, Size))]
        inner = list(filter(None, map(self._definitions.get, parts)))
        return names_in(nodes) | (self._names_in(inner) if inner else frozenset())

    def _is_long(
        self, found: _Sum, given: dict[str, Any], in_blocks: bool, by_entries: bool
    ) -> bool:
        intervals = Intervals(given, self._definitions)
        for loop, _ in found.around:
            intervals.enter(loop)
        counts = {x.index.name: intervals.iterations(x) for x in found.loops}
        for index in getattr(found.update.target, "indices", ()):
            # Each element is reached by one value of some index, given those of the others.
            names = [x.name for x in linearize(index).terms if isinstance(x, Variable)]
            counts.pop(max(names, key=lambda name: counts.get(name, 0), default=""), None)
        if _product(counts.values()) <= MAX_TERMS:
            return False
        if in_blocks and found.blocked and found.blocked[0] in counts:
            name, block = found.blocked
            counts[name] = 1 if block == math.inf else counts[name] / block + 1
        bounds = [_product(counts.values())]
        for mask in found.masks if by_entries else ():
            if type(tensor := given[mask.base.name]) is SparseTensor:
                rest = [n for name, n in counts.items() if Variable(name) not in mask.indices]
                bounds.append(_product([_entries(tensor, _kept_axis(mask, found)), *rest]))
        return min(bounds) > MAX_TERMS


@dataclass
class _Shaped:
    shape: tuple[int, ...]


def _product(counts: Any) -> float:
    return math.prod(max(float(n), 1) for n in counts)


def _kept_axis(mask: Access, found: _Sum) -> int | None:
    """An axis of a sparse operand whose index is the same for all terms of one sum."""
    kept = getattr(found.update.target, "indices", ())
    varying = {x.index.name for x in found.loops if x.index not in kept}
    fixed = (a for a, x in enumerate(mask.indices) if varying.isdisjoint(x.names))
    return next(fixed, None)


def _entries(tensor: SparseTensor, axis: int | None) -> int:
    """A bound on the entries that share an index on an axis."""
    stored = tensor.stored
    return stored if axis is None or stored <= MAX_TERMS else tensor.longest_fiber(axis)
