"""Decide, from the shapes and strides of one call, which indices each new loop runs through."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from finchlite.algebra.ftypes import convert
from finchlite.notation.nodes import Access
from finchlite.schedule.analysis.intervals import Intervals
from finchlite.schedule.analysis.size_classes import is_too_thin_to_pack
from finchlite.schedule.analysis.strides import memory_order
from finchlite.schedule.regroup.nests import Band, Nests, Subscript, Sum
from finchlite.schedule.regroup.padding import Padding
from finchlite.tensors import mapped
from finchlite.tensors.strides import may_overlap_itself, packed

#: With fewer steps, a written kernel is not compiled again to regroup it, and no length is fixed.
MIN_STEPS = 2**16
#: An inner loop this short is compiled for its length, and unrolled.
MAX_FIXED_LENGTH = 8
#: So is the inner loop of a sum by groups, such as weights that share a scale, of these lengths.
GROUP_LENGTHS = 16, 32, 64, 128
#: Rows shorter than this leave vectors idle, unless their loop merges with the next.
SHORT_ROW = 32
#: Rows or columns with one stride for this long are packed directly, with loops around them,
#: unless each element is used so often that packing it through a table costs next to nothing.
LONG_RUN, MANY_USES = 96, 1024
#: A row of the result this long is written by vectors, with loops around it.
LONG_ROW = 512
#: The cost of a non-unit inner stride, relative to a non-unit row stride.
STRIDED_ACCESS_COST = 16
#: In a deeper nest, as in the transpose of a tensor of high rank, loops are joined by tables.
MAX_LOOPS = 6
#: A product in a network gets code of its own from this many terms, counted in whole vectors.
MAX_GENERIC_WORK = 2**24

#: The strides of an access, in elements, along the indices that move it.
Strides = dict[str, int]
#: The indices that one loop runs through, outermost first.
Group = tuple[str, ...]


class Arrangement(NamedTuple):
    """All that the rewritten function depends on."""

    #: The new loops of each band, and the lengths that are compiled in.
    bands: tuple[tuple[Group, ...], ...]
    fixed: tuple[tuple[Group, int], ...]
    #: For each mapped tensor: the tensor that it is a view of, and whether its bytes are swapped.
    views: tuple[tuple[str, bool], ...]
    #: For each access: its mapped tensor, and the loop along each axis of that.
    accesses: tuple[tuple[int, tuple[Group, ...]], ...]


class Arranged(NamedTuple):
    arrangement: Arrangement
    mappings: list[mapped.Mapping]
    #: The length of each new loop, and the shape of each output.
    lengths: dict[Group, int]
    shapes: list[tuple[int, ...]]
    #: Whether it is the generic product, whose code should not depend on sizes either.
    is_generic: bool
    paddings: dict[int, Padding]


class _Declined(Exception):
    """The function has to run as it was written."""


def arrange(nests: Nests, arguments: Sequence[Any], *, tables: bool) -> Arranged | None:
    """The arguments are NumPy arrays and scalars. `tables` allows loops with uneven strides."""
    try:
        return _Arranger(nests, arguments, tables).arranged()
    except _Declined:
        return None


def _require(condition: object) -> None:
    if not condition:
        raise _Declined


class _Arranger:
    def __init__(self, nests: Nests, arguments: Sequence[Any], tables: bool) -> None:
        self.nests, self.tables = nests, tables
        given = dict(zip(nests.names, arguments, strict=False))
        self.arrays = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
        self.intervals = Intervals(given if nests.knows_scalars else self.arrays, nests.definitions)
        self.starts = {name: self.value(x.start) for name, x in nests.ranges.items()}
        self.sizes = {
            name: self.value(x.stop) - self.starts[name] for name, x in nests.ranges.items()
        }
        if not nests.is_planned:
            _require(all(size > 0 for size in self.sizes.values()))
            _require(any(self.size(x.indices + x.around) >= MIN_STEPS for x in nests.bands))
            _require(all(self.value(x.left) == self.value(x.right) for x in nests.agreements))
        self.dtypes = {x.name: x.dtype for x in nests.outputs}
        self.shapes = {x.name: tuple(map(self.value, x.shape)) for x in nests.outputs}
        layouts = {x.name: packed(self.shapes[x.name], x.order) for x in nests.outputs}
        for name, array in self.arrays.items():
            self.dtypes[name], self.shapes[name] = array.dtype, array.shape
            layouts[name] = tuple(stride // array.itemsize for stride in array.strides)
        self.paddings = {
            x.base.name: self.padding(x) for x in nests.accesses if x.tensor is not x.base
        }
        for name, (widths, _) in self.paddings.items():
            shape = [sum(own, size) for size, own in zip(self.shapes[name], widths, strict=True)]
            _require(
                2 * math.prod(shape) <= max(self.size(x.indices + x.around) for x in nests.bands)
            )
            layouts[name] = packed(shape, range(len(shape)))
        self.strides: dict[Access, Strides] = {}
        self.offsets: dict[Access, int] = {}
        for access in nests.accesses:
            self.locate(access, layouts[access.base.name])
        self.operands = list(self.strides.values())
        self.results = [x for y, x in self.strides.items() if y.base.name in nests.written]
        self.fixed: dict[Group, int] = {}
        self.is_generic = False

    def value(self, expression: Any) -> int:
        _require((value := self.intervals.exactly(expression)) is not None)
        return value or 0

    def size(self, indices: Iterable[str]) -> int:
        return math.prod(map(self.sizes.__getitem__, indices))

    def moving(self, indices: Iterable[str]) -> list[str]:
        return [x for x in indices if self.sizes[x] != 1 or x in self.nests.pinned]

    def reach(self, subscript: Subscript) -> tuple[int, int, int, Strides]:
        """Its first, least and greatest value, and its step along each index."""
        steps = {x: self.value(c) for x, c in subscript.coefficients.items()}
        first = self.value(subscript.offset) + sum(c * self.starts[x] for x, c in steps.items())
        ends = [c * (self.sizes[x] - 1) for x, c in steps.items()]
        return (
            first,
            first + sum(min(x, 0) for x in ends),
            first + sum(max(x, 0) for x in ends),
            steps,
        )

    def padding(self, access: Any) -> Padding:
        """The margins that hold all the padded accesses of its tensor."""
        name, value = access.base.name, access.tensor.value.value
        rows = [y for x, y in self.nests.accesses.items() if x.tensor == access.tensor]
        widths = []
        for size, column in zip(self.shapes[name], zip(*rows, strict=True), strict=True):
            _, lows, highs, _ = zip(*map(self.reach, column), strict=True)
            widths.append((max(-min(lows), 0), max(max(highs) + 1 - size, 0)))
        _require(name in self.arrays and self.arrays[name].size and self.dtypes[name].isnative)
        return Padding(tuple(widths), convert(value, self.dtypes[name]))

    def locate(self, access: Access, layout: Sequence[int]) -> None:
        """Find its first element and its strides, and check that it stays within its tensor."""
        name, strides, offset = access.base.name, dict[str, int](), 0
        for axis, (subscript, step) in enumerate(
            zip(self.nests.accesses[access], layout, strict=True)
        ):
            first, low, high, steps = self.reach(subscript)
            offset += (
                first + (self.paddings[name].widths[axis][0] if name in self.paddings else 0)
            ) * step
            for index, coefficient in steps.items():
                strides[index] = strides.get(index, 0) + coefficient * step
            is_safe = self.nests.is_planned or access.tensor is not access.base
            _require(is_safe or 0 <= low <= high < self.shapes[name][axis])
        self.strides[access] = {
            x: strides[x] for x in self.moving(strides) if strides[x] or not self.sizes[x]
        }
        self.offsets[access] = offset
        if name in self.nests.written and not self.nests.is_planned:
            sizes = [self.sizes[x] for x in strides]
            _require(not may_overlap_itself(sizes, list(strides.values())))
            _require(
                name not in self.nests.filled or math.prod(sizes) == math.prod(self.shapes[name])
            )

    def arranged(self) -> Arranged:
        bands: dict[Band, list[Group]] = {}
        for found in self.nests.sums:
            bands |= self.generic_product(found) or self.contraction(found)
        loops = [bands[x] if x in bands else self.ordinary(x) for x in self.nests.bands]
        groups = [group for own in loops for group in own]
        _require(self.nests.is_planned or self.is_worth_compiling(loops, bands))
        views: dict[tuple[str, int, tuple[mapped.Axis, ...]], int] = {}
        accesses = []
        for access, strides in self.strides.items():
            own = [x for x in groups if not strides.keys().isdisjoint(x)]
            if not self.is_generic:
                # A window has two axes of unit stride. Vectors go along that of the result.
                own.sort(key=lambda group: not self.is_summed([group]))
                own.sort(key=lambda group: -min(abs(strides[x]) for x in group if x in strides))
            key = access.base.name, self.offsets[access], tuple(self.axis(x, strides) for x in own)
            accesses.append((views.setdefault(key, len(views)), tuple(own)))
        tensors = [name for name, _, _ in views]
        # Two views of a tensor that is written would hide its dependences.
        _require(all(tensors.count(name) <= 1 for name in self.nests.written))
        arrangement = Arrangement(
            tuple(map(tuple, loops)),
            tuple(self.fixed.items()),
            tuple((name, not self.dtypes[name].isnative) for name in tensors),
            tuple(accesses),
        )
        return Arranged(
            arrangement,
            [mapped.Mapping(self.dtypes[name], axes, offset) for name, offset, axes in views],
            {group: self.size(group) for group in groups},
            [self.shapes[x.name] for x in self.nests.outputs],
            self.is_generic,
            {self.nests.names.index(name): x for name, x in self.paddings.items()},
        )

    def is_worth_compiling(self, loops: list[list[Group]], contractions: Container[Band]) -> bool:
        """Merging loops over long rows of the result changes neither speed nor values."""
        return bool(self.fixed or self.paddings) or any(
            band in contractions
            or not all(group[0] in x for x in self.results or [{}])
            or (group is own[-1] and self.sizes[group[-1]] < SHORT_ROW)
            for band, own in zip(self.nests.bands, loops, strict=True)
            for group in own
            if len(group) > 1
        )

    def axis(self, group: Group, strides: Strides) -> mapped.Axis:
        parts = tuple((self.sizes[x], strides.get(x, 0)) for x in group)
        return mapped.Axis(parts, group in self.fixed, self.is_generic)

    def merged(self, indices: Sequence[str]) -> list[Group]:
        """Neighbours become one loop if every access steps through them with one stride."""
        groups: list[Group] = []
        for before, index in pairwise(["", *indices]):
            is_even = before and all(
                x.get(before, 0) == x.get(index, 0) * self.sizes[index]
                and (before in x) == (index in x)
                for x in self.operands
            )
            if is_even and self.can_join((before, index)):
                groups[-1] += (index,)
            else:
                groups.append((index,))
        return groups

    def can_join(self, indices: Iterable[str]) -> bool:
        return self.nests.pinned.keys().isdisjoint(indices)

    def ordinary(self, band: Band) -> list[Group]:
        groups = self.merged(memory_order(self.moving(band.indices), self.operands))
        while self.tables and len(groups) > MAX_LOOPS:
            if not (pairs := [a + b for a, b in pairwise(groups) if self.can_join(a + b)]):
                break
            joined = min(pairs, key=self.size)
            groups = [joined if x[0] == joined[0] else x for x in groups if x[0] not in joined[1:]]
        steps = self.size(band.around)
        for group in groups:
            if (
                1 < (size := self.size(group)) <= MAX_FIXED_LENGTH
                and steps * MAX_FIXED_LENGTH >= MIN_STEPS
            ):
                self.fixed[group] = size
            steps *= size
        is_large = steps >= MIN_STEPS and len(groups) > 1
        if is_large and self.size(groups[-1]) in GROUP_LENGTHS and self.is_summed(groups[-2:]):
            self.fixed[groups[-1]] = self.size(groups[-1])
        return groups

    def is_summed(self, groups: Sequence[Group]) -> bool:
        return all(x[0] not in result for x in groups for result in self.results)

    def generic_product(self, found: Sum) -> Mapping[Band, list[Group]]:
        """`out[b, i, j] += x[b, i, k] * y[b, k, j]` with a table on every axis, which suits any."""
        if not (
            self.nests.in_network
            and self.tables
            and len(self.operands) == 3 == len(self.nests.names)
        ):
            return {}
        band, (out, x, y) = found.bands[0], self.operands
        roles = {"batch'": (out, x, y), "row'": (out, x), "depth'": (x, y), "column'": (out, y)}
        groups = [
            [
                i
                for i in band.indices
                if all((i in z) == any(z is w for w in own) for z in self.operands)
            ]
            for own in roles.values()
        ]
        batch, rows, depth, columns = map(self.size, groups)
        if (
            sum(map(len, groups)) < len(band.indices)
            or batch * max(rows, 4) * max(depth, 16) * max(columns, 16) >= MAX_GENERIC_WORK
        ):
            return {}
        for (spare, own), group in zip(roles.items(), groups, strict=True):
            group.append(spare)  # so that there is a loop for each role
            self.sizes[spare] = 1
            for strides in own:
                strides[spare] = 0
        self.is_generic = True
        return {band: list(map(tuple, groups))}

    def contraction(self, found: Sum) -> Mapping[Band, list[Group]]:
        """One loop each for the batch, the rows, the depth and the columns, if it is one."""
        result = self.strides[found.result]
        indices = self.moving(x for band in found.bands for x in band.indices)
        kept = memory_order([x for x in indices if x in found.result.names], [result])
        summed = [x for x in indices if x not in kept]
        has_epilogue = len(found.bands) > 1
        if (
            not self.can_join(indices)
            or (has_epilogue and summed != self.moving(found.bands[1].indices))
            or not (groups := found.summand.groups(kept, summed))
            or is_too_thin_to_pack(*map(self.size, groups))
        ):
            return {}
        batch, rows, depth, columns = (self.merged(self.cheapest_order(x)) for x in groups)
        if self.tables:
            sides = [sum(x, ()) for x in (rows, columns)]
            for side, whole, other in zip((rows, columns), sides, sides[::-1], strict=True):
                is_even = self.axis(whole, result).stride is not None
                if self.size(side[-1]) >= LONG_RUN and not (
                    is_even and self.size(other) >= MANY_USES
                ):
                    batch, side[:] = batch + side[:-1], side[-1:]
                elif side is columns and not is_even and (cut := self.even_tail(side, result)):
                    batch, side[:] = batch + side[:cut], side[cut:]
            batch, rows, depth, columns = (
                [sum(x, ())] if x else [] for x in (batch, rows, depth, columns)
            )
        loops = (
            [batch + rows + columns, depth] if has_epilogue else [batch + rows + depth + columns]
        )
        return dict(zip(found.bands, loops, strict=True))

    def even_tail(self, groups: list[Group], result: Strides) -> int:
        """Where the last groups begin that are one long row of the result, or else 0."""
        tails = ((n, self.axis(sum(groups[n:], ()), result)) for n in range(len(groups)))
        return next((n for n, x in tails if x.stride == 1 and x.size >= LONG_ROW), 0)

    def cheapest_order(self, indices: list[str]) -> list[str]:
        """That of the access for which another order would cost most."""

        def loss(strides: Strides) -> int:
            is_innermost = min(strides, key=lambda index: abs(strides[index])) in indices
            return self.size(strides) * STRIDED_ACCESS_COST**is_innermost

        spanning = [x for x in self.operands if x and x.keys() >= set(indices)]
        return memory_order(indices, sorted(spanning, key=loss)[-1:])
