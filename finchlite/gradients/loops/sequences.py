"""The backward pass of a loop whose iterations depend on one another.

Each iteration saves what it overwrites, if the backward pass reads that:

    for t in range(n):                    for t in range(n):
        s = sin(s)                            s_old[t] = s; s = sin(s)
                                          for t in reversed(range(n)):
                                              s = s_old[t]; s_grad = s_grad * cos(s)

A loop that overwrites the same elements again and again is first cut into segments. It then saves
a checkpoint for each segment, and the iterations of only one segment at a time.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from finchlite.algebra import ops
from finchlite.algebra.ftypes import WEAK_FLOAT, WEAK_INT
from finchlite.gradients.loops.liveness import changed, reads, shape_name
from finchlite.gradients.loops.saving import Box, Saved, Saver
from finchlite.notation.nodes import ZERO, Loop, Range, Update, assign
from finchlite.symbolic.expressions import (
    Body,
    Cast,
    Expression,
    If,
    Literal,
    Statement,
    Variable,
    call,
    substitute,
)
from finchlite.symbolic.linear import difference, tidy
from finchlite.symbolic.node import names_in, splice

#: The iterations of a segment take up to so many bytes, unless longer ones need less in all.
MEMORY_BUDGET = 32 * 2**20
#: A loop of so few iterations would gain little from checkpoints.
MAX_SHORT_LOOP = 16
#: What runs before the backward pass of the later statements, and what runs after it.
Passes = tuple[Body, Body]
#: The largest shape of each box.
Shapes = dict[Box, tuple[Expression, ...]]


class _Iterations(NamedTuple):
    """From `first` to before `last`, each with its statements and its backward pass."""

    step: Variable
    first: Expression
    last: Expression
    body: Body
    backward: Body


class Sequence:
    """`backward` is that of one iteration, and `needs` what it reads of earlier ones."""

    def __init__(
        self, saver: Saver, loop: Loop, guard: If | None, backward: Body, needs: Collection[str]
    ) -> None:
        self.saver, self.loop, self.guard = saver, loop, guard
        self.body, self.backward, self.needs = guard.then if guard else loop.body, backward, needs
        self.setup: list[Statement] = []

    def integer(self, hint: str, value: Expression | None = None) -> Variable:
        self.saver.typing.add_indices(name := self.saver.names.variable(hint))
        self.setup += [] if value is None else [assign(name, value)]
        return name

    def passes(self, is_read: bool, *, is_outermost: bool) -> Passes:
        saver, loop, step = self.saver, self.loop, self.integer("step")
        assert loop.extent is not None
        found = saver.boxes(self.body)
        count, shapes = self.measured(found)
        start = loop.extent.start
        start = (
            start if reads([start]).isdisjoint(changed(self.body)) else self.integer("start", start)
        )
        at = {loop.index.name: tidy(start + step * loop.extent.step)}
        steps = _Iterations(
            step, ZERO, count, *(substitute(x, at) for x in (self.body, self.backward))
        )
        shapes = {
            replace(
                box, spans=box.spans and tuple(x and substitute(x, at) for x in box.spans)
            ): shape
            for box, shape in shapes.items()
        }
        kept = {
            x: shape
            for x, shape in shapes.items()
            if x.spans is None
            or x.name in self.needs
            or (x.is_resized and shape_name(x.name) in self.needs)
        }
        stored = [x for x in kept if x.name in self.needs]
        again = [x for x in stored if step.name not in names_in(x.points.values())]
        pays = any(x.shape for x in again) or (is_outermost and again and again == stored)
        length = difference(loop.extent.stop, loop.extent.start)
        if pays and saver.has_checkpoints and (length is None or abs(length) > MAX_SHORT_LOOP):
            forward, backward, restored = self.checkpointed(steps, shapes, kept, stored, is_read)
        else:
            forward, backward, restored = self.sweeps(steps, kept, is_read)
        saving, restoring = saver.saved([x for x in saver.boxes((loop,)) if x.name not in restored])
        return (*saving, *self.setup, *forward), (*backward, *restoring)

    def measured(self, found: list[Box]) -> tuple[Expression, Shapes]:
        """A trial run on copies counts the iterations, and finds the largest shape of each box.

        Mostly nothing depends on it, and it is dropped.
        """
        loop, guard, extent = self.loop, self.guard, self.loop.extent
        assert extent is not None
        varying, stride = changed(self.body) | loop.index.names, abs(extent.step)
        length = tidy((extent.stop - extent.start) * (extent.step // stride) + (stride - 1))
        trips = call(ops.maximum, length if stride == 1 else length // stride, 0)
        count = self.integer("steps", ZERO if guard else trips)
        notes: list[Statement] = [Update(count, ops.add, Literal(1))] * bool(guard)

        def largest(width: Expression) -> Expression:
            if varying.isdisjoint(reads([width])):
                return width
            notes.append(Update(most := self.integer("most", ZERO), ops.maximum, width))
            return most

        shapes = {x: tuple(map(largest, x.shape)) for x in found}
        copies = [
            Saved(self.saver, replace(x, is_resized=False))
            for x in dict.fromkeys(x.whole for x in found)
        ]
        body = (guard.replace(then=(*notes, *guard.then)),) if guard else (*notes, *loop.body)
        if notes:
            self.setup += splice(x.copying() for x in copies)
            self.setup.append(
                substitute(loop.replace(body=body), {x.box.name: x.copy for x in copies})
            )
        return count, shapes

    def sweeps(
        self, steps: _Iterations, shapes: Shapes, is_read: bool
    ) -> tuple[Body, Body, set[str]]:
        """Also gives the tensors that are as before the loop once the backward pass has run."""
        step, first, last, body, backward = steps
        own = [Saved(self.saver, x, tidy(step - first)) for x in shapes]
        tapes = splice(x.declarations((tidy(last - first), *shapes[x.box])) for x in own)
        body = body if is_read else (If(call(ops.less, step + 1, last), body),)
        forward = Loop(step, Range(first, last), (*splice(x.saving() for x in own), *body))
        restored: list[Saved] = []
        for saved in own:
            direct = saved.read_in_place(backward)
            backward, restored = direct or backward, restored + [saved] * (not direct)
        backward = *splice(x.restoring() for x in restored), *backward
        loop = Loop(step, Range(tidy(last - 1), tidy(first - 1), -1), backward)
        return (*tapes, forward), (loop,), {x.box.name for x in restored if x.box.spans is not None}

    def checkpointed(
        self, steps: _Iterations, shapes: Shapes, kept: Shapes, stored: list[Box], is_read: bool
    ) -> tuple[Body, Body, set[str]]:
        state = {x.whole: shapes[x] if x.is_resized else x.whole.shape for x in shapes}

        def size(shapes: Shapes, boxes: Collection[Box]) -> Expression:
            widths = {x: Literal(self.saver.typing.types[x.name].dtype.itemsize) for x in boxes}
            return sum((math.prod(shapes[x], start=widths[x]) for x in boxes), Literal(1))

        each, checkpoint = (
            size(kept, stored),
            size(state, dict.fromkeys(x.whole for x in stored)),
        )
        least = call(ops.sqrt, call(ops.divide, Cast(steps.last, WEAK_FLOAT) * checkpoint, each))
        length = self.integer(
            "length", call(ops.maximum, Literal(MEMORY_BUDGET) // each, Cast(least, WEAK_INT) + 1)
        )
        segment, first, last = map(self.integer, ("segment", "first", "last"))
        ends = (
            assign(first, segment * length),
            assign(last, call(ops.minimum, first + length, steps.last)),
        )
        own = steps._replace(first=first, last=last)
        forward, backward, restored = self.sweeps(own, kept, False)
        segments = _Iterations(
            segment,
            ZERO,
            self.integer("segments", (steps.last + length - 1) // length),
            (*ends, Loop(steps.step, Range(first, last), steps.body)),
            (*ends, *forward, *backward),
        )
        forward, backward, checkpointed = self.sweeps(segments, state, is_read)
        return forward, backward, restored & checkpointed
