"""Decide which terms are materialized (kept), and in which loop each of the others is computed.

Pointwise terms are computed where they are used. A reduction joins its user's kernel if that
computes each of its elements once and reads memory in order, as the sums of a softmax do:

    for i:
        for j: m = max(m, x[i, j])
        for j: s += exp(x[i, j] - m)
        for j: y[i, j] = exp(x[i, j] - m) / s

So does a contraction that has only an epilogue after it, and a dense sum under a sparse mask.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from finchlite.algebra import ops
from finchlite.errors import Position
from finchlite.logic.graph import along, ordered
from finchlite.logic.terms import (
    POINTWISE,
    Align,
    Constant,
    Convert,
    Count,
    Input,
    Keep,
    Map,
    Reduce,
    Reshape,
    Routine,
    Slice,
    Term,
    Windows,
)
from finchlite.planning.estimates import Estimates
from finchlite.schedule.analysis.cost import is_costly
from finchlite.schedule.analysis.size_classes import MAX_EPILOGUE_DEPTH
from finchlite.schedule.regroup.arrange import MAX_FIXED_LENGTH, MIN_STEPS

#: From this many steps, a costly function under a broadcast is materialized, not recomputed.
MIN_REPEATED = 4096
#: These take their operands from memory.
_UNFUSED = Slice | Reshape | Windows | Routine


@dataclass(eq=False)
class Index:
    size: int


#: None stands for the only element on an axis of size 1.
Indices = tuple[Index | None, ...]
#: A term at some indices.
Element = tuple[Term, Indices]


@dataclass(eq=False)
class Nest:
    """Loops over `own`, which run once for each value of the `outer` indices."""

    own: list[Index]
    outer: frozenset[Index] = frozenset()
    parent: "Nest | None" = None
    #: The reductions that it computes, each with the element that it takes in.
    sums: dict[Element, Element] = field(default_factory=dict)
    #: What its innermost body computes or reads, operands first.
    elements: dict[Element, None] = field(default_factory=dict)
    inner: list["Nest"] = field(default_factory=list)

    def everywhere(self) -> Iterator["Nest"]:
        yield self
        for nest in self.inner:
            yield from nest.everywhere()


@dataclass(eq=False)
class Stage:
    """One kernel. Its result at `indices` is `value`, or the reduction in `nest.sums` of it."""

    term: Term
    indices: Indices
    value: Element
    nest: Nest
    #: The elements that it reads from memory.
    reads: dict[Element, None]
    is_contraction: bool = False

    @property
    def letters(self) -> dict[Index, str]:
        """The user's own names for some of its indices."""
        found: dict[Index, str] = {}
        for nest in self.nest.everywhere():
            own = (x for x in nest.elements if x not in self.reads and type(x[0]) is not Reduce)
            for term, indices in (*own, *((x[0], y[1]) for x, y in nest.sums.items())):
                pairs = zip(indices, term.origin.letters, strict=False)
                found |= {index: letter for index, letter in pairs if index and letter}
        return found

    @property
    def position(self) -> Position | None:
        """The line of its largest sum, or else of its result."""
        sums = [term for nest in self.nest.everywhere() for term, _ in nest.sums]
        sums.sort(key=lambda x: -x.operands[0].ndim)
        terms = (*sums, *ordered([self.term], {x for x, _ in self.reads})[::-1])
        return next(filter(None, (x.origin.position for x in terms)), None)


def needs_no_kernel(term: Term, kept: set[Term]) -> bool:
    return isinstance(term, _UNFUSED) or (isinstance(term, Align) and term.operands[0] in kept)


def stages(outputs: Sequence[Term], estimates: Estimates, kept: set[Term]) -> list[Stage | Term]:
    """The kernels, and the views and routines of kept terms, in an order in which they can run."""
    terms = ordered(outputs)
    kept = {*kept, *outputs, *(x for x in terms if isinstance(x, Input | Keep | _UNFUSED))}
    kept |= {x for term in terms if isinstance(term, _UNFUSED) for x in term.operands}
    kept |= {
        x.operands[0]
        for x in outputs
        if isinstance(x, Align) and x.operands[0].size == x.size and x.operands[0].operands
    }
    while True:
        before, homes = set(kept), dict[Term, object]()
        made = [
            term if needs_no_kernel(term, kept) else _Fuser(term, kept, homes, estimates).stage
            for term in reversed(terms)
            if term in kept and not isinstance(term, Input)
        ]
        kernels = [x for x in made if isinstance(x, Stage)]
        if streams := _streams(terms, kernels, kept, estimates, is_settled=kept == before):
            kept = before | streams
        elif kept == before:
            return made[::-1]
        # A contraction was just materialized, so retry the fusions that it blocked.
        elif contractions := {x for x in kept - before if _is_contraction(x, estimates)}:
            kept = before | contractions


def _is_contraction(term: Term, estimates: Estimates) -> bool:
    return isinstance(term, Reduce) and estimates.groups(term) is not None


def _is_window(term: Term) -> bool:
    """Whether it sums a few taps in two or more directions, which fit in registers."""
    (x,), axes = term.operands, term.detail.axes
    return (
        len(axes) > 1 and all(x.shape[a] <= MAX_FIXED_LENGTH for a in axes) and x.size >= MIN_STEPS
    )


def _streams(
    terms: Sequence[Term],
    made: Sequence[Stage],
    kept: set[Term],
    estimates: Estimates,
    *,
    is_settled: bool,
) -> set[Term]:
    """The values that later layers read, such as a residual stream, which are cheaper to keep.

    Otherwise each layer would compute all earlier ones again, and no two kernels would be equal.
    """
    readers: dict[Term, set[Stage]] = {}
    for stage in made:
        for term, _ in (x for nest in stage.nest.everywhere() for x in nest.elements):
            readers.setdefault(term, set()).add(stage)
    inlined = [x for x in terms if isinstance(x, POINTWISE) and x in readers and x not in kept]
    # Where a term has no more readers than its user, only the user is worth keeping.
    covered = {x for term in inlined for x in term.operands if readers.get(x) == readers[term]}
    sources: dict[Term, set[Term]] = {}
    found: set[Term] = set()
    for term in inlined:
        own = set().union(*(sources.get(x, {x}) for x in term.operands))
        if (
            len(readers[term]) > 1
            and term not in covered
            and isinstance(term, Map)
            and not term.has_sparse
        ):
            whole = [x for x in own if x.ndim and x.size == term.size]
            is_sum = len(whole) > 1 and any(
                x in found or _is_contraction(x, estimates) for x in whole
            )
            is_chain = len(readers[term]) > 2 and whole and any(isinstance(x, Reduce) for x in own)
            if is_sum or (is_chain and is_settled):
                found.add(term)
                continue
        sources[term] = own
    return found


def stage_of(term: Term, estimates: Estimates) -> Stage:
    """The kernel for one operation on a term that is in memory."""
    return _Fuser(term, {term, *term.operands}, {}, estimates).stage


class _Fuser:
    """Builds one stage. A term that it cannot fuse is added to `kept`, to be materialized."""

    def __init__(
        self, term: Term, kept: set[Term], homes: dict[Term, object], estimates: Estimates
    ) -> None:
        self.kept, self.homes, self.estimates = kept, homes, estimates
        self.levels: dict[Term, int] = {}
        self.root = value = term
        # A kernel rounds a sum of narrow floats itself, as it stores the result.
        is_rounding = isinstance(term, Convert) and term.type == term.operands[0].type
        if isinstance(term, Keep) or (
            is_rounding and term.type.kind == "f" and not term.has_sparse
        ):
            value = term.operands[0]
        is_own = value is term or value not in kept
        body = value.operands[0] if isinstance(value, Reduce) and is_own else value
        self.is_sparse = body.has_sparse and (
            estimates[body].reads_sparse
            or (body is not term and body in kept and estimates[body].is_sparse)
        )
        self.is_masked = self.is_sparse and estimates[body].is_sparse
        indices = self.fresh(term.shape)
        nest = Nest(list(filter(None, indices)))
        self.stage = Stage(term, indices, (value, indices), nest, {})
        if (
            isinstance(value, Reduce)
            and is_own
            and (self.is_sparse or estimates.groups(value) or not self.sums_rows(value))
        ):
            self.claim(value, indices)
            operand, _ = self.opened(value, indices)
            nest.own = list(filter(None, operand[1]))
            nest.sums[value, indices] = self.stage.value = operand
            self.stage.is_contraction = not self.is_sparse and bool(estimates.groups(value))
        self.visit(*self.stage.value, nest)
        match nest.inner:
            case [inner] if [*inner.sums] == [self.stage.value] and not (inner.inner or nest.sums):
                # A sum that nothing follows goes straight into the result.
                self.stage.nest = Nest(
                    nest.own + inner.own, sums=inner.sums, elements=inner.elements
                )
                self.stage.value = inner.sums[self.stage.value]

    def fresh(self, shape: Sequence[int]) -> Indices:
        """A sparse result has a level even for an axis of size 1."""
        return tuple(Index(size) if size != 1 or self.is_sparse else None for size in shape)

    def opened(self, term: Term, indices: Indices) -> tuple[Element, Indices]:
        """The operand of a reduction, and the indices that it is summed over."""
        (x,), axes = term.operands, term.detail.axes
        summed = self.fresh([x.shape[a] for a in axes])
        rest = iter(indices)
        return (
            x,
            tuple(summed[axes.index(a)] if a in axes else next(rest) for a in range(x.ndim)),
        ), summed

    def sums_rows(self, term: Term) -> bool:
        order = self.estimates.order(term.operands[0])
        return not order or order[-1] in term.detail.axes or term.size == term.operands[0].size

    def claim(self, term: Term, indices: Indices) -> bool:
        """A reduction is computed once. If it is wanted twice, it is kept."""
        if self.homes.setdefault(term, (self.root, indices)) != (self.root, indices):
            self.kept.add(term)
        return term not in self.kept or term is self.root

    def visit(self, term: Term, indices: Indices, nest: Nest) -> None:
        if (term, indices) in nest.elements:
            return
        if term is self.root or term not in self.kept:
            if isinstance(term, Reduce):
                # Under a sparse mask few elements are needed, so each user recomputes them.
                is_mine = self.is_masked or self.claim(term, indices)
                if not (is_mine and self.take_in(term, indices, nest)):
                    self.kept.add(term)
            elif self.is_repeated(term, nest) or self.is_sampled(term, indices):
                self.kept.add(term)
            elif isinstance(term, POINTWISE):
                for operand in along(term, indices):
                    self.visit(*operand, nest)
        if term in self.kept and term is not self.root and not isinstance(term, Constant | Count):
            self.stage.reads[term, indices] = None
        nest.elements[term, indices] = None

    def is_repeated(self, term: Term, nest: Nest) -> bool:
        if self.is_sparse and isinstance(term, Map) and term.ndim == 1 and len(nest.own) > 1:
            # Each entry would gather from several vectors, or divide.
            vectors = {x for x in ordered([term]) if x.ndim and not isinstance(x, POINTWISE)}
            is_dense = not any(self.estimates[x].is_sparse for x in ordered([term]) if x in vectors)
            is_slow = len(vectors) > 1 or term.detail is ops.divide or is_costly(term.detail)
            return is_dense and is_slow and any(x.size == term.size for x in vectors)
        if (
            not (isinstance(term, Map) and is_costly(term.detail) and term.ndim)
            or self.is_masked
            or self.stage.is_contraction
        ):
            return False
        steps = 1
        for index in (*nest.own, *nest.outer):
            steps *= index.size
        return steps >= max(4 * term.size, MIN_REPEATED) and not self.level(term)

    def is_sampled(self, term: Term, indices: Indices) -> bool:
        """Whether it masks a dense sum that this stage cannot take in, and so is kept instead."""
        if not (isinstance(term, Map) and term.ndim > 1 and self.estimates[term].is_sparse):
            return False
        sums = (x for x in term.operands if x.size == term.size and self.level(x))
        is_dense = any(not self.estimates[x].is_sparse and x not in self.kept for x in sums)
        return is_dense and not {*indices}.issuperset(self.stage.nest.own)

    def level(self, term: Term) -> int:
        """The longest chain of reductions, not kept, that ends in a term."""
        if term not in self.levels:
            below = [self.level(x) for x in term.operands if x not in self.kept]
            self.levels[term] = max(below, default=0) + isinstance(term, Reduce)
        return self.levels[term]

    def take_in(self, term: Term, indices: Indices, nest: Nest) -> bool:
        free, top = frozenset(filter(None, indices)), self.stage.nest
        if any((term, indices) in other.sums for other in top.everywhere()):
            return True
        while nest.parent and free.isdisjoint(nest.own):
            nest = nest.parent
        (x,), is_last = term.operands, nest is top and free.issuperset(top.own)
        is_diagonal = len(free) < len(list(filter(None, indices)))
        if self.stage.is_contraction or (x.has_sparse and self.estimates[x].reads_sparse):
            return False
        if self.is_sparse:
            if not (self.is_masked and is_last):
                return False
        elif self.estimates.groups(term) and not is_diagonal:
            if not is_last or top.inner or top.sums or x.size > MAX_EPILOGUE_DEPTH * term.size:
                return False
            self.stage.is_contraction = True
        elif not (
            (is_diagonal or self.sums_rows(term) or (is_last and _is_window(term)))
            and nest.outer <= free
            and all(free <= other.outer or other.outer <= free for other in nest.inner)
        ):
            return False
        inner = self.sibling(term, indices, nest)
        if inner is None:
            operand, summed = self.opened(term, indices)
            nest.inner.append(inner := Nest(list(filter(None, summed)), free, nest))
        else:
            operand = x, next(iter(inner.sums.values()))[1]
        inner.sums[term, indices] = operand
        self.visit(*operand, inner)
        nest.inner.sort(key=lambda other: self.level(next(iter(other.sums))[0]))
        return True

    def sibling(self, term: Term, indices: Indices, nest: Nest) -> Nest | None:
        """An independent reduction with the same loops, whose nest this one can share."""
        for inner in nest.inner:
            other, at = next(iter(inner.sums))
            is_alike = (other.operands[0].shape, other.detail.axes, at) == (
                term.operands[0].shape,
                term.detail.axes,
                indices,
            )
            if is_alike and self.level(other) == self.level(term):
                return inner
        return None
