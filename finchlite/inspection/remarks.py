"""What the schedule decided for a kernel, and why, in a line each."""

from collections.abc import Iterator

from finchlite.algebra import ops
from finchlite.assembly.nodes import Store
from finchlite.codegen.target import host
from finchlite.errors import ScheduleError
from finchlite.inspection.activity import Activity
from finchlite.inspection.gaps import visited_densely
from finchlite.inspection.origins import Line, Origin
from finchlite.notation.nests import perfect_nest
from finchlite.notation.nodes import Access, Declare, Function, Loop, Range, Update
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.analysis.dependence import Dependences
from finchlite.schedule.analysis.fills import sparse_accesses
from finchlite.schedule.analysis.legality import check_formats
from finchlite.schedule.dense.tags import why_scalar
from finchlite.symbolic.expressions import Body, Call, Literal, Statement, integer_value
from finchlite.symbolic.linear import difference
from finchlite.symbolic.node import contains, find
from finchlite.symbolic.statements import blocks
from finchlite.tensors.mapped import MappedFType

#: Why the schedule makes a tensor, by the ending of its name.
_PURPOSES = {
    "_panels": "packs a block of an operand, so that tiles read it in order whatever its strides "
    "and type",
    "_tile": "holds a tile of the result in vector registers",
    "_block": "holds a block of sums until the epilogue reads them",
    "_parts": "holds a partial result for each chunk, so that threads share nothing",
    "_transposed": "is a transposed copy, since the loops run against the order of its storage",
    "_work": "is a workspace, since the result is not written in the order of its storage",
    "_row": "caches one row, since it is used several times",
    "_column": "holds one column of a narrow product contiguously, so that it can be vectorized",
    "_product": "holds a block of rows of a product, which is taken out of its loop to be packed",
    "_sum": "accumulates in a wider type, so that the result rounds once",
}
Remark = tuple[str, Statement | None]


def remarks(activity: Activity, is_planned: bool) -> list[Line]:
    """Of the code that ran. Those on the hot loop come first."""
    kernel, found = activity.kernel, dict[str, Origin]()
    if (target := kernel.program.target) is not host():
        text = f"Target: this code is for {target.cpu}, and was not run. Times are this machine's."
        found[text] = Origin()
    if kernel.is_edited:
        found["Assembly: it was edited. The remarks and passes are those from before the edit."] = (
            Origin()
        )
    own = [*_on_the_hot_loop(activity), *_Remarks(activity, is_planned).of(kernel.notation)]
    is_long = not kernel.position and len([*_perfect_nests(kernel.written.body)]) > 1
    for text, node in own:
        if not activity.is_idle(origin := kernel.origin(node)):
            line = f" (line {origin.position.line})" if is_long and origin.position else ""
            found.setdefault(f"{text[:-1]}{line}.", origin)
    return [Line(*pair) for pair in found.items()]


def _on_the_hot_loop(activity: Activity) -> Iterator[Remark]:
    if not activity.loops:
        return
    name, node = activity.name, activity.statement
    yield (
        f"Hot loop: {name} does about {activity.share:.0%} of the work, with {activity.variant}.",
        node,
    )
    widest, is_used = activity.vectors()
    if widest and is_used:
        target = activity.kernel.program.target
        registers = -(-widest.lanes * widest.dtype.itemsize // target.vector_bytes)
        yield (
            f"Vector width: {widest}, which takes {registers} of this processor's "
            f"{target.vector_registers} registers of {target.vector_bytes} bytes.",
            node,
        )
    elif widest:
        yield f"Vector width: {name} is too short here to fill its vectors of {widest}.", node
    for choice, holds in activity.choices():
        test = " ".join(str(choice.condition).split())
        yield (
            f"Variant: `{test}` is {holds}, so the other version of its loops did not run.",
            choice,
        )


class _Remarks:
    def __init__(self, activity: Activity, is_planned: bool) -> None:
        self.program = program = activity.kernel.program
        self.typing, self.is_planned = activity.typing, is_planned
        self.written = program.request.written
        self.is_automatic = program.request.steps is None
        self.is_tiny = any(x.is_tiny for _, x in program.request.variant.size_classes)
        self.own = {x.index.name for x in find(self.written, Loop)}
        #: The middle of a loop that was split is one iteration, of which there is nothing to say.
        self.pivots: list[Statement] = []

    def of(self, function: Function) -> Iterator[Remark]:
        made = [x for x in find(function, Declare) if x.tensor.name not in self.written.names]
        self.is_recipe = any(x.tensor.name.endswith("_tile") for x in made)
        if not self.is_automatic:
            yield "Schedule: the kernel runs exactly as it was scheduled.", None
        elif self.is_tiny:
            yield (
                "Loop order: a contraction so small that only scalar loops are compiled. A larger "
                "call gets code that is blocked for the caches, as `compile` shows.",
                None,
            )
            return
        elif self.is_recipe:
            yield (
                "Loop order: a contraction, so its loops are blocked for the caches. The smallest "
                "products take scalar loops.",
                None,
            )
        else:
            yield from self.orders(function)
        if not self.is_planned and any(isinstance(x, MappedFType) for x in self.program.ftypes):
            merged = ", ".join(x.index.name for x in find(self.program.request.function, Loop))
            yield f"Loops: regrouped into {merged}, for the strides of these arguments.", None
        elif self.is_automatic:
            yield from self.fusions()
        yield from self.block(function.body, Context.of(function, self.typing))
        for node in find(function, Declare):
            yield from self.declaration(node, node in made)

    def fusions(self) -> Iterator[Remark]:
        fused = self.program.request.function
        (old, before), (new, after) = (
            (len(find(x, Loop)), {y.tensor.name for y in find(x, Declare)})
            for x in (self.written, fused)
        )
        # A product that is taken out of a loop brings three loops, and one over its blocks.
        if (count := old - new + 4 * len(after - before)) > 0:
            gone = f", and {', '.join(sorted(before - after))} need no memory" * bool(
                before - after
            )
            yield (
                f"Fusion: {count} loops are merged with others over the same elements{gone}.",
                None,
            )

    def declaration(self, node: Declare, is_made: bool) -> Iterator[Remark]:
        name, format = node.tensor.name, self.typing.variable(node.tensor).type.format
        ending = f"_{name.rstrip('_0123456789').rpartition('_')[2]}"
        if ending in _PURPOSES and (is_made or (ending == "_row" and self.is_planned)):
            shape = list(map(integer_value, node.shape if isinstance(node.shape, tuple) else ()))
            detail = "" if format.is_dense else f" ({format})"
            if shape and all(shape):
                detail = f" ({' x '.join(map(str, shape))})"
            kind = "Copy" if ending == "_transposed" else "Workspace"
            yield f"{kind}: {name}{detail} {_PURPOSES[ending]}.", node
        elif not format.is_dense:
            fill = node.init.value if isinstance(node.init, Literal) else node.init
            yield f"Format: {name} is {format}, with the fill {fill}.", node

    def orders(self, function: Function) -> Iterator[Remark]:
        """A remark for each perfect nest that was written, wherever its loops stand now."""
        for before in _perfect_nests(self.written.body):
            for path in _paths(function.body):
                loops = [x for x in path if x.index.name in before]
                order = list(dict.fromkeys(x.index.name for x in loops))
                if len(order) == len(before) > 1:
                    is_sparse = sparse_accesses(loops[0], self.typing)
                    change = "as written" if order == before else f"instead of {', '.join(before)}"
                    near = "sparse storage" if is_sparse else "the strides"
                    why = f"{change}, the nearest to {near} that the dependences allow"
                    if function.is_ordered:
                        why = "the cheapest by the operands' entries and fibers"
                    yield f"Loop order: {', '.join(order)}, {why}.", loops[0]
                    break

    def block(self, body: Body, context: Context) -> Iterator[Remark]:
        for first, *others in zip(body, body[1:], body[2:], strict=False):
            if isinstance(first, Loop) and _is_cut(first, *others):
                self.pivots.append(others[0])
                yield (
                    f"Split: {first.index} is cut at the iteration whose results the others read, "
                    "so that those before it and after it are independent.",
                    first,
                )
        for node, here in context.along(body):
            if isinstance(node, Loop):
                if not any(node is x for x in self.pivots):
                    yield from self.loop(node, here)
                if node.vectorized:
                    continue
                here = here.inside(node)
            for inner in blocks(node):
                yield from self.block(inner, here)

    def loop(self, loop: Loop, context: Context) -> Iterator[Remark]:
        name, is_own = loop.index.name, loop.index.name in self.own and not self.is_recipe
        assert loop.extent is not None
        if name.endswith(("_tile", "_block")) and loop.extent.step > 1:
            why = ", so that what it reuses stays in cache" * self.is_automatic
            yield (
                f"Tiles: {name} steps by {loop.extent.step}{why}.",
                loop,
            )
        if listed := visited_densely(loop, self.typing):
            yield f"Gaps: {name} also visits the unstored elements of {listed[0].base}.", loop
        if name.endswith("_band"):
            yield (
                f"Time tiles: each {name} takes several steps on a band of rows, while that is in "
                "cache. A second pass fills the wedges between the bands.",
                loop,
            )
        if loop.grain is not None and _only_packs(loop):
            yield "Threads: they share the packing of operands.", loop
        elif loop.grain is not None:
            by = ", in shares of equally many entries" * bool(sparse_accesses(loop, self.typing))
            when = " once there is enough work" * self.is_automatic
            yield f"Threads: they share {name}{by}{when}, as its iterations are independent.", loop
        elif (
            not context.depth
            and is_own
            and self.is_automatic
            and not any(x.grain is not None for x in find(loop, Loop))
        ):
            why = self.obstacle(loop, context) or "it may have far fewer entries than indices"
            yield (
                f"No threads for {name}: {why}.",
                loop,
            )
        if loop.vectorized and listed:
            yield f"No vectors for {name}: it alternates between entries and gaps.", loop
        elif loop.vectorized and not self.is_recipe:
            around = ", each with its own run of the loops inside" * contains(loop.body, Loop)
            yield f"Vectors: {name} runs in lanes{around}.", loop
        elif is_own and self.appends_vectors(loop):
            yield (
                f"Vectors: {name} appends several entries at once, since the position of each is "
                "known.",
                loop,
            )
        elif is_own and not loop.vectorized and not contains(loop.body, Loop):
            reason = (
                why_scalar(loop, self.typing)
                or self.obstacle(loop, context)
                or "the schedule does not ask for it"
            )
            yield f"No vectors for {name}: {reason}.", loop

    def appends_vectors(self, loop: Loop) -> bool:
        """The passes over assembly decide this, so the loop has no tag to show it."""
        match loop.body:
            case (*_, Update() as update) if sparse_accesses(update.target, self.typing):
                return any(
                    x.buffer.name == update.variable.name and x.value.type.lanes > 1
                    for x in find(self.program.stages.assembly, Store)
                )
        return False

    def obstacle(self, loop: Loop, context: Context) -> str | None:
        try:
            check_formats(loop, self.typing)
            Dependences([loop], context, exact=True).reductions("share it")
        except ScheduleError as error:
            return error.message.partition(": ")[2]
        return None


def _only_packs(loop: Loop) -> bool:
    written = [x.variable.name for x in find(loop, Update) if isinstance(x.target, Access)]
    return bool(written) and all("_panels" in x for x in written)


def _is_cut(first: Loop, middle: Statement, last: Statement) -> bool:
    """Whether these are one loop's iterations before, at and after one of them."""
    match middle, last:
        case Loop(extent=Range(Call(ops.maximum, (at, _)), Call(ops.minimum, (after, _)))), Loop():
            return first.index == middle.index == last.index and difference(after, at) == 1
    return False


def _perfect_nests(body: Body) -> Iterator[list[str]]:
    for node in body:
        if isinstance(node, Loop):
            nest = perfect_nest(node)
            yield [loop.index.name for loop in nest]
            node = nest[-1]
        for inner in blocks(node):
            yield from _perfect_nests(inner)


def _paths(body: Body) -> Iterator[list[Loop]]:
    """Each loop, after those that enclose it."""
    for node in body:
        own = [node] if isinstance(node, Loop) else []
        yield own
        for inner in blocks(node):
            yield from (own + path for path in _paths(inner))
