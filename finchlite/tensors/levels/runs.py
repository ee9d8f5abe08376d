"""The runs level: intervals of indices that share one child, with the fill between them."""

from collections.abc import Sequence

from finchlite.algebra.ftypes import number
from finchlite.lowering.builder import Builder
from finchlite.lowering.looplets import Looplet, Run, Stepper, Thunk
from finchlite.lowering.looplets import Sequence as Then
from finchlite.symbolic.expressions import Expression, Variable, constant
from finchlite.tensors.levels.base import Level, Span

_APPEND = """
if start != previous:
    if count == len(starts):
        resize(starts, 2 * count + 16)
        resize(stops, 2 * count + 16)
    starts[count] = start
    stops[count] = stop
    previous = start
    count += 1
"""
_TRIM = """
resize(starts, count)
resize(stops, count)
"""
_JOIN = """
count = 0
first = 0
for parent in range(parents):
    last = pointers[parent + 1]
    for run in range(first, last):
        joins = run > first
        if joins:
            joins = (stops[count - 1] == starts[run]) & {same}
        if not joins:
            starts[count] = starts[run]
            {move}
            count += 1
        stops[count - 1] = stops[run]
    pointers[parent + 1] = count
    first = last
"""
_SAME = "(({a} == {b}) | isnan({a}) & isnan({b}))"


class Runs(Level):
    buffers = ("pointers", "starts", "stops")

    def unfurl(self, code: Builder, parent: Expression) -> Looplet:
        def chunk(q: Expression, _: Expression) -> Looplet:
            return Thunk(
                lambda code: Then(
                    Run(self.fill),
                    code.index(f"{self.name}_start", self.at("starts", q)),
                    Run(self.child(q)),
                )
            )

        first, last = self.children(code, parent)
        return Stepper(
            first, last, lambda q: self.at("stops", q), chunk, self.fill, (constant(0), self.size)
        )

    def append(self, code: Builder, parent: Expression, spans: Sequence[Span]) -> Expression:
        self.open(code, parent)
        self.run(code, _APPEND, start=spans[0][0], stop=spans[0][1])
        return self.state["count"] - 1

    def finish(self, code: Builder, parents: Expression) -> Expression:
        self.close(code, parents)
        self.run(code, _TRIM)
        return self.state["count"]

    def compact(self, code: Builder, parents: Expression, values: Variable | None) -> None:
        """Make one run of neighbours that have one value."""
        if values is None:
            self.run(code, _JOIN.format(same="True", move="pass") + _TRIM, parents=parents)
        else:
            wide = number(values.type.element_type).widened
            same = _SAME.format(a=f"{wide}(values[count - 1])", b=f"{wide}(values[run])")
            text = _JOIN.format(same=same, move="values[count] = values[run]")
            self.run(code, f"{text}{_TRIM}resize(values, count)", parents=parents, values=values)
