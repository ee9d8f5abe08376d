"""A view as a first index, a step and an axis for each axis of its base."""

from typing import Any, NamedTuple

import numpy as np

from finchlite.logic import shapes
from finchlite.logic.terms import Align, Input, Slice, Term
from finchlite.tensors.buffer import as_strided


class Window(NamedTuple):
    starts: tuple[Any, ...]
    steps: tuple[Any, ...]
    #: The axis of the view that each axis of the base lies along, if any.
    axes: tuple[int | None, ...]
    shape: tuple[Any, ...]

    @classmethod
    def of(cls, view: Term) -> "Window | None":
        """None for a reshape."""
        if isinstance(view, Input):
            return cls((0,) * view.ndim, (1,) * view.ndim, tuple(range(view.ndim)), view.shape)
        if not isinstance(view, Slice | Align) or (inner := cls.of(view.operands[0])) is None:
            return None
        if isinstance(view, Align):
            axes = tuple(None if a is None else view.detail[a] for a in inner.axes)
            return inner._replace(axes=axes, shape=view.shape)
        own = [(0, 1) if a is None else view.detail[a] for a in inner.axes]
        rows = list(zip(inner.starts, inner.steps, own, strict=True))
        starts = tuple(start + first * step for start, step, (first, _) in rows)
        return cls(starts, tuple(step * x for _, step, (_, x) in rows), inner.axes, view.shape)

    def __call__(self, base: Term, /) -> Term:
        sizes = tuple(1 if a is None else self.shape[a] for a in self.axes)
        part = shapes.window(base, tuple(zip(self.starts, self.steps, strict=True)), sizes)
        return shapes.align(part, self.axes, self.shape)


def view_of(base: np.ndarray, *parts: Any) -> np.ndarray:
    """The view of a real array, for the parts of a window whose sizes are known."""
    starts, steps, axes, shape = parts
    strides = [0] * len(shape)
    for stride, step, axis in zip(base.strides, steps, axes, strict=True):
        if axis is not None:
            strides[axis] += stride * step
    corner: Any = *(slice(x, None) for x in starts), ...
    return as_strided(base[corner], shape, strides)
