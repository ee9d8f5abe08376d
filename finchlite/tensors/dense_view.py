"""A dense tensor inside a kernel: each axis is a `Lookup` that moves along by its stride."""

from dataclasses import dataclass

from finchlite.algebra import ops
from finchlite.assembly.nodes import Store
from finchlite.lowering.builder import Builder
from finchlite.lowering.looplets import Child, Fiber, Lookup, Looplet, element
from finchlite.lowering.protocol import View
from finchlite.symbolic.expressions import Expression, Variable, chain, constant


@dataclass(eq=False)
class DenseView(View):
    buffer: Variable
    shape: tuple[Expression, ...]
    #: The axes from the outermost in memory.
    memory_order: tuple[int, ...]
    offset: Expression
    strides: tuple[Expression, ...]
    contiguous: bool
    fields: tuple[Expression, ...]

    def __post_init__(self) -> None:
        self.order, self.is_dense = tuple(range(len(self.shape))), True

    def root(self) -> Child:
        return self.child(0, self.offset)

    def child(self, axis: int, position: Expression) -> Child:
        if axis < len(self.shape):
            return DenseFiber(self, axis, position)
        return element(self.buffer, position)

    def distance(self, axis: int, index: Expression) -> Expression:
        """From the start of an axis to an index."""
        return index * self.strides[axis]

    def strided(self) -> list[Expression]:
        return [self.buffer, self.offset, *self.shape, *self.strides]

    def declare(self, code: Builder, init: Expression) -> None:
        axes = [(self.shape[axis], axis) for axis in self.memory_order]
        if self.contiguous and axes:
            axes = [(code.simplify(chain(ops.multiply, list(self.shape))), axes[-1][1])]

        def fill(depth: int, position: Expression) -> None:
            if depth == len(axes):
                return code.emit(Store(self.buffer, position, init))
            size, axis = axes[depth]
            return code.loop(
                "p",
                constant(0),
                size,
                lambda p: fill(depth + 1, position + self.distance(axis, p)),
                vectorized=code.simplify(self.strides[axis]) == constant(1),
            )

        fill(0, self.offset)


@dataclass(frozen=True, eq=False)
class DenseFiber(Fiber):
    view: DenseView
    axis: int
    position: Expression

    def unfurl(self, code: Builder) -> Looplet:
        return Lookup(
            lambda _, i: self.view.child(
                self.axis + 1, self.position + self.view.distance(self.axis, i)
            )
        )
