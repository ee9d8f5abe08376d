"""A sparse tensor inside a kernel: read level by level, and appended to in storage order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import groupby

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.formats import LEVELS, Format
from finchlite.algebra.ftypes import BOOL, FLOAT64, INT64, BufferFType, same_value
from finchlite.assembly.nodes import Allocate, Assign, Load, Store
from finchlite.errors import AllocationError, UnsupportedError
from finchlite.lowering.builder import Builder
from finchlite.lowering.fragments import inline
from finchlite.lowering.looplets import AcceptRun, Child, Fiber, Leaf, Lookup, Looplet, element
from finchlite.lowering.places import Unstored
from finchlite.lowering.protocol import View
from finchlite.symbolic.expressions import (
    Expression,
    Literal,
    Variable,
    call,
    cast,
    chain,
    constant,
)
from finchlite.tensors.counted import Append, counted_appends
from finchlite.tensors.indices import require_room
from finchlite.tensors.levels import CLASSES, Level
from finchlite.tensors.levels.base import LevelFiber, Span

#: The most positions that dense levels may make of one, so that none can overflow.
_MAX_DENSE = 2.0**48

_REACH = """
if position >= filled:
    if position >= len(values):
        resize(values, 2 * position + 16)
    {gap}
    values[position] = fill
    filled = position + 1
"""
_GAP = "for gap in range(filled, position): values[gap] = fill"
_FINISH = """
resize(values, count)
for gap in range(filled, count):
    values[gap] = fill
"""


def level_groups(format: Format) -> list[tuple[type[Level], tuple[int, ...]]]:
    """Each level's class, with its axes. Neighbouring coo axes make one level."""
    pairs = list(zip(format.levels, format.order, strict=True))
    groups = groupby(pairs, lambda pair: pair[0] if pair[0] == "coo" else pair)
    return [
        (CLASSES[group[0][0]], tuple(axis for _, axis in group))
        for group in (list(g) for _, g in groups)
    ]


class SparseView(View):
    def __init__(
        self,
        code: Builder,
        name: str,
        format: Format,
        fill: Literal | Variable,
        shape: Sequence[Expression],
        index_type: np.dtype,
        writable: bool,
        is_appended: bool,
    ) -> None:
        self.name, self.is_appended = name, is_appended
        self.is_in_place = writable and not is_appended
        self.format = format
        self.order = format.order
        self.shape = tuple(shape)
        self.fill = fill
        self.levels: list[Level] = []
        self.buffers: list[Variable] = []
        self.index_type, unstored = index_type, fill_leaf(fill)
        for depth, (kind, axes) in enumerate(level_groups(format)):
            level = kind(
                f"{name}{depth}", [shape[a] for a in axes], unstored, partial(self.child, depth + 1)
            )
            for buffer in kind.buffer_names(len(axes)):
                dtype = {"flags": BOOL.dtype, "table": INT64.dtype}.get(buffer, index_type)
                level.state[buffer] = code.names.variable(
                    f"{level.name}_{buffer}", BufferFType(dtype, is_appended)
                )
            self.buffers += level.state.values()
            self.levels.append(level)
        self.values = (
            None if format.pattern else Variable(name, BufferFType(fill.type.dtype, writable))
        )
        self.buffers += [self.values] if self.values else []
        self.fields = (*self.buffers, *self.shape, *[fill] * isinstance(fill, Variable))
        self.filled: Variable | None = None
        #: How a loop that has counted first appends. Such a loop is all that writes the tensor.
        self.counted: Append | None = None

        #: Reads and updates in place share it, so that they walk the entries together.
        self._root = self.child(0, constant(0))

    def root(self) -> Child:
        return self._root

    def child(self, depth: int, position: Expression) -> Child:
        if depth < len(self.levels):
            return LevelFiber(self.levels[depth], position)
        if self.values and self.is_in_place:
            return element(self.values, position)
        return Leaf(Load(self.values, position) if self.values else constant(1, self.fill.type))

    def stored(self) -> Expression:
        if self.filled is not None:
            return super().stored()  # its buffers are valid only at some points of the kernel
        return _positions(self.levels, constant(1))

    def stored_before(self, index: Expression) -> Expression | None:
        if self.filled is not None or self.format.levels[0] != "dense":
            return None
        return _positions(self.levels[1:], index)

    def output(self) -> Child:
        return self.root() if self.filled is None else _Appender(self, ())

    def allocate(self, code: Builder) -> None:
        dense = [
            cast(self.shape[a], FLOAT64)
            for level, a in zip(self.format.levels, self.order, strict=True)
            if LEVELS[level].is_full
        ]
        if dense:
            fits = call(ops.less, chain(ops.multiply, dense), constant(_MAX_DENSE, FLOAT64))
            code.check(fits, AllocationError, f"no memory for the dense levels of {self.name}")
        require_room(code, self.index_type, *self.shape)
        code.emit(*(Allocate(buffer, (constant(0),)) for buffer in self.buffers))
        for level in self.levels:
            level.state |= {
                name: code.variable(f"{level.name}_{name}", constant(0)) for name in level.counters
            }
        self.filled = code.variable(f"{self.name}_filled", constant(0))

    def declare(self, code: Builder, init: Expression) -> None:
        if self.filled is None:
            return super().declare(code, init)
        require_fill(self.name, self.fill, init)
        for level in self.levels:
            level.begin(code)
        return code.emit(Assign(self.filled, constant(0)))

    def append(
        self, spans: Sequence[Span], code: Builder, update: Callable[[Expression], Expression]
    ) -> None:
        if self.counted:
            return self.counted(spans, code, update)
        if self.values is None:
            return code.branch(cast(update(self.fill), BOOL), partial(self._position, code, spans))
        position = self._position(code, spans)
        assert self.filled is not None
        text = _REACH.format(gap=_GAP if self.levels[-1].leaves_gaps else "pass")
        inline(
            code, text, position=position, filled=self.filled, values=self.values, fill=self.fill
        )
        return code.emit(Store(self.values, position, update(Load(self.values, position))))

    def counted_runs(self, code: Builder, once: bool) -> Iterator[None]:
        rows = self.shape[self.order[0]]
        for append in counted_appends(code, self.buffers, rows, self.fill, once):
            self.counted = append
            yield

    def _position(self, code: Builder, spans: Sequence[Span]) -> Expression:
        position: Expression = constant(0)
        for level in self.levels:
            own, spans = spans[: len(level.sizes)], spans[len(level.sizes) :]
            position = code.bind(
                f"{level.name}_at", code.simplify(level.append(code, position, own))
            )
            require_room(
                code,
                self.index_type,
                *(level.state[x] for x in ("count", "total") if x in level.state),
            )
        return position

    def freeze(self, code: Builder) -> None:
        if self.filled is None or self.counted:
            return
        count: Expression = constant(1)
        for level in self.levels:
            parents = count
            count = code.bind(f"{level.name}_positions", code.simplify(level.finish(code, count)))
        if self.values:
            inline(
                code, _FINISH, values=self.values, count=count, filled=self.filled, fill=self.fill
            )
        self.levels[-1].compact(code, parents, self.values)


def _positions(levels: Sequence[Level], fibers: Expression) -> Expression:
    return reduce(lambda count, level: level.positions(count), levels, fibers)


def fill_leaf(fill: Literal | Variable) -> Leaf:
    return Leaf(Unstored(fill.value) if isinstance(fill, Literal) else fill)


def require_fill(name: str, fill: Literal | Variable, init: Expression) -> None:
    is_constant = isinstance(init, Literal) and isinstance(fill, Literal)
    if not (same_value(init.value, fill.value) if is_constant else init == fill):  # type: ignore[attr-defined, union-attr]
        raise UnsupportedError(f"{name} is sparse, so it can be reset only to its fill, {fill}")


@dataclass(frozen=True, eq=False)
class _Appender(Fiber):
    """Collects the indices of an update. Nothing is appended until a leaf is really written."""

    view: SparseView
    spans: tuple[Span, ...]

    def unfurl(self, code: Builder) -> Looplet:
        if LEVELS[self.view.format.levels[len(self.spans)]].has_runs:
            return AcceptRun(lambda _, start, stop: self.further(start, stop))
        return Lookup(lambda _, i: self.further(i, i + 1))

    def further(self, start: Expression, stop: Expression) -> Child:
        spans = (*self.spans, (start, stop))
        if len(spans) < len(self.view.order):
            return _Appender(self.view, spans)
        return Leaf(self.view.fill, partial(self.view.append, spans))
