"""The coo level. Neighbouring coo axes share one list of entries, sorted by all their indices."""

from collections.abc import Sequence
from dataclasses import dataclass

from finchlite.assembly.nodes import Resize
from finchlite.lowering.builder import Builder
from finchlite.lowering.fragments import search
from finchlite.lowering.looplets import Child, Fiber, Looplet, Stepper, Thunk
from finchlite.symbolic.expressions import Expression
from finchlite.tensors.levels.base import Level, Span


class Coo(Level):
    @classmethod
    def buffer_names(cls, axes: int) -> tuple[str, ...]:
        return "pointers", *(f"indices{axis}" for axis in range(axes))

    def unfurl(self, code: Builder, parent: Expression) -> Looplet:
        return self.along(0, self.children(code, parent))

    def along(self, axis: int, span: Span) -> Stepper:
        """One axis of the entries at these positions, which agree on the axes before it."""
        is_last = axis == len(self.sizes) - 1

        def child(position: Expression, index: Expression) -> Child:
            return self.child(position) if is_last else _Group(self, axis, position, span[1], index)

        return self.entries(span, f"indices{axis}", child, self.sizes[axis], repeats=not is_last)

    def append(self, code: Builder, parent: Expression, spans: Sequence[Span]) -> Expression:
        self.open(code, parent)
        axes = range(len(spans))
        lines = [
            "is_new = previous < 0",
            "if not is_new:",
            "    is_new = " + " | ".join(f"(indices{a}[count - 1] != i{a})" for a in axes),
            "if is_new:",
            "    if count == len(indices0):",
            *(f"        resize(indices{a}, 2 * count + 16)" for a in axes),
            *(f"    indices{a}[count] = i{a}" for a in axes),
            "    previous = 0",
            "    count += 1",
        ]
        self.run(code, "\n".join(lines), **{f"i{a}": spans[a][0] for a in axes})
        return self.state["count"] - 1

    def finish(self, code: Builder, parents: Expression) -> Expression:
        self.close(code, parents)
        for axis in range(len(self.sizes)):
            code.emit(Resize(self.state[f"indices{axis}"], self.state["count"]))
        return self.state["count"]


@dataclass(frozen=True, eq=False)
class _Group(Fiber):
    """The entries from `first` on that have one index on an axis."""

    level: Coo
    axis: int
    first: Expression
    limit: Expression
    index: Expression

    def unfurl(self, code: Builder) -> Looplet:
        def group(code: Builder) -> Looplet:
            last = search(
                code,
                self.first,
                self.limit,
                lambda q: self.level.at(f"indices{self.axis}", q),
                self.index,
            )
            return self.level.along(self.axis + 1, (self.first, last))

        return Thunk(group)
