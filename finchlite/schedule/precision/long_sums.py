"""Find the single-precision sums that a call would make too long to be accurate.

The error of a running sum grows with its number of terms. A call whose sums could have more than
`MAX_TERMS` gets a version of the kernel that accumulates them in double precision.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT32, is_scalar
from finchlite.notation.accumulators import DOUBLE
from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import perfect_nest
from finchlite.notation.nodes import Access, Declare, Function, Loop, Reset, Update
from finchlite.notation.queries import used_whole, values_read
from finchlite.schedule.analysis.bounds import in_bounds
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.analysis.fills import format_of, sparse_accesses, without_entries
from finchlite.schedule.analysis.intervals import Intervals, definitions_of, names_behind
from finchlite.schedule.analysis.size_classes import DEPTH
from finchlite.schedule.analysis.strides import why_not_consecutive
from finchlite.schedule.contraction.recognize import find_contraction
from finchlite.schedule.contraction.spelling import respelled
from finchlite.schedule.dense.tags import is_independent, why_scalar
from finchlite.symbolic.expressions import Body, If, Variable
from finchlite.symbolic.linear import linearize
from finchlite.symbolic.node import contains
from finchlite.tensors.sparse import SparseTensor

#: So many equal float32 terms, added one by one, are off by about 4e-5 of their sum.
MAX_TERMS = 4096


class _Sum(NamedTuple):
    update: Update
    #: The loops around it, and those among them in which the accumulator is neither set nor read.
    around: tuple[Loop, ...]
    loops: tuple[Loop, ...]
    #: The sparse operands outside whose entries nothing is added.
    masks: list[Access]
    #: A loop that the automatic schedule sums in blocks, and the factor by which that shortens it.
    blocked: tuple[str, float] | None
    #: Whether it gives one number, a term at a time. Double precision then costs nothing.
    is_scalar_total: bool


def _masks(update: Update, typing: Typing) -> list[Access]:
    return [
        x
        for x in sparse_accesses(update.value, typing)
        if x.base.name in typing.given
        and not format_of(x, typing).has_runs
        and not contains(without_entries((update,), [x], typing), Update)
    ]


def _blocked(
    update: Update, around: Sequence[tuple[Loop, Context]], typing: Typing
) -> tuple[str, float] | None:
    first, context = around[0]
    if sparse_accesses(first, typing):
        return None
    is_whole = context.is_top and not contains(first.body, Loop)
    if is_whole and typing.type_of(update.target) == FLOAT32 and is_independent(first, context):
        return first.index.name, math.inf  # its partial sums are added in float64
    for loop, context in around:
        _, loop = respelled(loop, context)
        found = find_contraction(perfect_nest(loop), in_bounds(loop, context)[1], False)
        if found and found.update.variable == update.variable:
            return found.k.index.name, DEPTH
    return None


def _sums(body: Body, context: Context, around: Any, depths: dict[str, int]) -> Iterator[_Sum]:
    """`depths` says, for each variable, inside how many loops it was last set."""
    depths, typing = depths.copy(), context.typing
    assert typing is not None
    for node, here in context.along(body):
        match node:
            case Loop():
                yield from _sums(node.body, here.inside(node), (*around, (node, here)), depths)
            case If(_, then, otherwise):
                for branch in (then, otherwise):
                    yield from _sums(branch, replace(here, is_top=False), around, depths)
            case Declare(Variable(name)) | Reset(Variable(name)):
                depths[name] = len(around)
            case Update(Variable(name), ops.overwrite):
                depths[name] = len(around)
            case Update(_, op) if op.merge is ops.add:
                name, loops = node.variable.name, tuple(loop for loop, _ in around)
                own = tuple(
                    x for x in loops[depths.get(name, 0) :] if name not in values_read(x.body)
                )
                if own and typing.types[name].dtype in DOUBLE:
                    is_total = own == loops and not any(
                        x.index.name in node.target.names for x in own
                    )
                    is_scalar = is_total and any(
                        why(loops[-1], typing) for why in (why_scalar, why_not_consecutive)
                    )
                    masks, blocked = _masks(node, typing), _blocked(node, around, typing)
                    yield _Sum(node, loops, own, masks, blocked, is_scalar)


class Sums:
    """The sums of an elaborated function. `in_blocks` says if a nest is summed in blocks."""

    def __init__(self, function: Function, typing: Typing) -> None:
        self._parameters = [p.name for p in function.parameters]
        self._definitions = definitions_of(function)
        self._sums: list[_Sum] = []
        if any(x.dtype in DOUBLE for x in typing.types.values()):
            sums, whole = (
                _sums(function.body, Context.of(function, typing), (), {}),
                used_whole(function.body),
            )
            self._sums += (
                x for x in sums if x.update.variable.name not in whole & typing.ranks.keys()
            )

    def long(self, arguments: Sequence[Any], in_blocks: Callable[[Loop], bool]) -> tuple[str, ...]:
        """The accumulators to widen."""
        given = dict(zip(self._parameters, arguments, strict=True))
        long = (x for x in self._sums if self._is_long(x, given, in_blocks(x.around[0]), True))
        return tuple(dict.fromkeys(x.update.variable.name for x in long))

    def guard(
        self, arguments: Sequence[Any], in_blocks: Callable[[Loop], bool]
    ) -> Callable[[Sequence[Any]], bool] | None:
        """A test of whether other arguments of the same shapes get the same answer."""
        given, number_of = (
            dict(zip(self._parameters, arguments, strict=True)),
            self._parameters.index,
        )
        scalars, masks = set(), set()
        for x in (x for x in self._sums if not (x.is_scalar_total and in_blocks(x.around[0]))):
            used = names_behind([loop.extent for loop in x.around], self._definitions)
            scalars |= {number_of(name) for name in used if is_scalar(given.get(name))}
            if scalars or self._is_long(x, given, in_blocks(x.around[0]), False):
                masks |= {(number_of(m.base.name), _kept_axis(m, x)) for m in x.masks}
        masks = {(n, axis) for n, axis in masks if type(arguments[n]) is SparseTensor}
        if not (scalars or masks):
            return None
        shapes = [x if is_scalar(x) else SimpleNamespace(shape=x.shape) for x in arguments]
        expected, answers = self.long(arguments, in_blocks), dict[Any, bool]()

        def holds(values: Sequence[Any]) -> bool:
            key = *(values[p] for p in scalars), *(_entries(values[p], a) for p, a in masks)
            if key not in answers:
                answers.clear()
                varying = {*scalars, *(n for n, _ in masks)}
                now = [values[p] if p in varying else x for p, x in enumerate(shapes)]
                answers[key] = answer = self.long(now, in_blocks) == expected
                return answer
            return answers.get(key, False)

        return holds

    def _is_long(
        self, found: _Sum, given: dict[str, Any], in_blocks: bool, by_entries: bool
    ) -> bool:
        if in_blocks and found.is_scalar_total:
            return True
        intervals = Intervals(given, self._definitions)
        for loop in found.around:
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
