"""Reorder sums of products, in any semiring whose product distributes over its sum.

    sum(A @ B)                            sum(A, axis=0) @ sum(B, axis=1)
    sum(M * (A @ B))                      one nest over the entries of M, with no A @ B

opt_einsum orders dense factors. Among sparse ones, the cheapest label is summed first, together
with every factor that can mask it.
"""

import math
from collections.abc import Hashable, Iterable
from itertools import count

import opt_einsum

from finchlite.algebra import ops
from finchlite.algebra.ftypes import BOOL, NumberFType
from finchlite.logic.elementwise import convert, elementwise
from finchlite.logic.graph import Rewriter, along, ordered
from finchlite.logic.products import Factor, Labels, Semiring, along_path, contract, summed_labels
from finchlite.logic.terms import Align, Constant, Map, Reduce, Routine, Term
from finchlite.planning.estimates import Estimates, volume
from finchlite.planning.nests import Nest
from finchlite.planning.range_checks import checked, is_range_checked
from finchlite.planning.sizes import approximate

#: For each sum, the products that distribute over it, and the kinds of number for which they do.
_DISTRIBUTES = {
    ops.add: {ops.multiply: "biufc"},
    ops.minimum: {ops.add: "f", ops.maximum: "biu"},
    ops.maximum: {ops.add: "f", ops.minimum: "biu"},
    ops.logical_or: {ops.logical_and: "b", ops.multiply: "b"},
}
#: Sums inside a product are opened up only until it has this many factors.
MAX_FACTORS = 10
#: The time of these searches is exponential, so for more factors they give way to a quicker one.
MAX_SEARCHED = {"optimal": 8, "branch-all": 8, "branch-2": 12}
#: A new order has to save at least this many iterations, and this fraction of them.
MIN_GAIN, MIN_SHARE = 4096, 0.5
#: The most elements of a partial product, where factors are taken from left to right.
MAX_PARTIAL = 2**28


def distributes(ring: Semiring, ftype: NumberFType) -> bool:
    return ftype.kind in _DISTRIBUTES.get(ring.sum, {}).get(ring.product, "")


def reorder_contractions(graph: Rewriter, estimates: Estimates, reassociates: bool) -> list[Term]:
    def rule(term: Term) -> Term | None:
        if isinstance(term, Reduce) and term.detail.search:
            rings = [
                Semiring(term.detail.op, op)
                for op, kinds in _DISTRIBUTES.get(term.detail.op, {}).items()
                if term.type.kind in kinds
            ]
        elif (
            isinstance(term, Map)
            and term.detail is ops.multiply
            and term.has_sparse
            and estimates[term].is_mask
        ):
            rings = [Semiring()]
        elif term.has_sparse and term.detail is ops.where and reassociates:
            return masked(term.type, *term.operands)
        else:
            return None
        products = (Product(term, ring, graph, estimates) for ring in rings)
        return next(filter(None, (x.reordered(reassociates) for x in products)), None)

    def masked(ftype: NumberFType, mask: Term, x: Term, other: Term) -> Term | None:
        """`where(M, A @ B, 0)` is `M * (A @ B)`, but for the NaNs that its check would find."""
        is_zero = isinstance(other, Constant) and other.detail.value == 0
        if not (is_zero and estimates[mask].is_mask and isinstance(x, Reduce | Routine)):
            return None
        return rule(
            elementwise(ops.multiply, convert(convert(mask, BOOL), ftype), convert(x, ftype))
        )

    return graph.apply(rule)


class _Label(int):
    """It hands an einsum's letter on to the products that it takes part in."""

    letter: str | None = None


class Product:
    """A term as one sum of one product."""

    def __init__(self, root: Term, ring: Semiring, graph: Rewriter, estimates: Estimates) -> None:
        self.root, self.ring, self.shared, self.estimates = root, ring, graph.shared, estimates
        self.sizes: dict[Hashable, int] = {}
        self.factors: list[Factor] = []
        self.scalars: list[Term] = []
        #: The sums that were opened up.
        self.sums: list[Term] = []
        #: Whether the factors were multiplied from left to right, as `contract` does it.
        self.is_in_order = True
        self.output = self.labelled(root.shape)
        self.collect(root, self.output, False)
        self.reads_sparse = any(estimates[x].reads_sparse for x, _ in self.factors)

    def labelled(self, shape: Iterable[int]) -> Labels:
        new: dict[Hashable, int] = dict(
            zip(map(_Label, count(len(self.sizes))), shape, strict=False)
        )
        self.sizes |= new
        return tuple(label if size != 1 else None for label, size in new.items())

    def collect(self, term: Term, labels: Labels, is_shared: bool) -> None:
        is_shared |= term in self.shared and term is not self.root
        is_open = not is_shared and term.type == self.root.type
        match term:
            case Routine((x, *_)) if (
                is_open and is_range_checked(term) and len(self.factors) < MAX_FACTORS
            ):
                self.collect(x, labels, False)
            case Align():
                self.collect(*along(term, labels)[0], is_shared)
            case Map(_, op) if is_open and op is self.ring.product:
                for number, (x, own) in enumerate(along(term, labels)):
                    before = len(self.factors)
                    self.collect(x, own, False)
                    self.is_in_order &= not number or len(self.factors) - before < 2
            case Reduce((x,), (op, axes, *_)) if (
                is_open
                and op is self.ring.sum
                and len(self.factors) < MAX_FACTORS
                and (term.detail.search or term.has_sparse)
            ):
                self.sums.append(term)
                kept, summed = iter(labels), iter(self.labelled(x.shape[a] for a in axes))
                inner = tuple(next(summed if a in axes else kept) for a in range(x.ndim))
                for label, letter in zip(inner, term.origin.letters, strict=False):
                    if isinstance(label, _Label):
                        label.letter = label.letter or letter
                self.collect(x, inner, False)
            case _ if term.ndim:
                self.factors.append((convert(term, self.root.type), labels))
            case _:
                self.scalars.append(term)

    def reordered(self, reassociates: bool) -> Term | None:
        if self.root.type.kind not in "fc" or self.ring != Semiring():
            return self.reassociated()
        if not reassociates:
            return self.left_to_right()
        if (result := self.reassociated()) is None:
            return None
        given = {*ordered([x for x, _ in self.factors] + self.scalars)}
        sums = [x for x in ordered([result], given) if isinstance(x, Reduce)]
        is_as_written = self.sums == [self.root] and self.is_in_order and not self.scalars
        if is_as_written and self.reads_sparse and sums == [result]:
            return result  # one nest over the same factors
        return checked(result, sums[:-1])

    def left_to_right(self) -> Term | None:
        """One sum over many factors, two at a time. Each term is then multiplied out as written."""
        if len(self.sums) != 1 or len(self.factors) < 3 or self.scalars or self.root.has_sparse:
            return None
        path = [(0, 1), *((0, n) for n in range(len(self.factors) - 2, 0, -1))]
        result = along_path(self.factors, self.output, self.sizes, self.ring, path)
        largest = max(x.size for x in ordered([result]) if isinstance(x, Reduce))
        # A large network has no order as written that could be followed.
        return result if largest <= max(MAX_PARTIAL, self.root.size) else self.reassociated()

    def reassociated(self) -> Term | None:
        present = {x for _, labels in self.factors for x in labels}
        is_whole = all(
            label in present or label in self.output
            for label, size in self.sizes.items()
            if size != 1
        )
        if len(self.factors) < 2 or not self.sums or not is_whole or 0 in self.sizes.values():
            return None
        if self.reads_sparse:
            is_dense_sum = not any(self.estimates[x.operands[0]].reads_sparse for x in self.sums)
            if isinstance(self.root, Map) and is_dense_sum:
                return None  # fusion computes it only under the mask, and with the same roundings
            result = self.sparse()
        elif (result := self.dense()) is None:  # type: ignore[assignment]
            return None
        for scalar in self.scalars:
            if self.reads_sparse:
                return None if len(self.sums) == 1 else self.scaled_inside()
            result = elementwise(self.ring.product, result, scalar)
        return result

    def scaled_inside(self) -> Term:
        """An unstored zero annihilates even an infinite scalar, so that stays among the factors."""
        term, labels = self.factors[0]
        while self.scalars:
            term = elementwise(self.ring.product, term, self.scalars.pop())
        self.factors[0] = term, labels
        return self.sparse()

    def volume(self, labels: Iterable[Hashable]) -> int:
        return math.prod(approximate(self.sizes[x]) for x in set(labels) - {None})

    @property
    def has_one_order(self) -> bool:
        """Whether every summed label is on every factor, as in a product of two matrices."""
        summed = {x for _, labels in self.factors for x in labels} - {None, *self.output}
        return all(summed.issubset(labels) for _, labels in self.factors)

    def dense(self) -> Term | None:
        if self.has_one_order and len(self.factors) == 2 and len(self.sums) == 1:
            return None
        factors, steps = [], 0
        for number, (term, labels) in enumerate(self.factors):
            needed = {
                *self.output,
                *(x for n, (_, own) in enumerate(self.factors) if n != number for x in own),
            }
            kept = tuple(x for x in dict.fromkeys(labels) if x is not None and x in needed)
            steps += self.volume(labels) * (self.volume(kept) < self.volume(labels))
            factors.append((contract([(term, labels)], kept, self.sizes, self.ring, None), kept))
        words = [
            "".join(
                opt_einsum.get_symbol(x)
                for x in labels
                if x is not None and any(x in own for _, own in factors)
            )
            for labels in (*(own for _, own in factors), self.output)
        ]
        search = self.root.detail.search if isinstance(self.root, Reduce) else "auto"
        if len(factors) > MAX_SEARCHED.get(search, len(factors)):
            search = "auto-hq"
        path, info = opt_einsum.contract_path(
            f"{','.join(words[:-1])}->{words[-1]}",
            *(tuple(map(approximate, x.shape)) for x, _ in factors),
            shapes=True,
            optimize=search,
        )
        steps += sum(
            self.volume(x for x in self.sizes if opt_einsum.get_symbol(x) in step[2])
            for step in info.contraction_list
        )
        written = sum(volume(x.operands[0]) for x in self.sums)
        if written - steps < max(MIN_GAIN, MIN_SHARE * written):
            return None
        return along_path(factors, self.output, self.sizes, self.ring, path)

    def nest(self, factors: list[Factor], output: Labels) -> Nest:
        return Nest(factors, output, self.sizes, self.ring, self.estimates)

    def contracted(self, factors: list[Factor], output: Labels) -> Term:
        term = contract(factors, output, self.sizes, self.ring, None)
        is_chain = sum(self.estimates[x].is_sparse and x.ndim > 1 for x, _ in factors) > 2
        if is_chain and isinstance(term, Reduce) and (order := self.nest(factors, output).order):
            every = [*output, *summed_labels(factors, output)]
            axes = (*(a for a, x in enumerate(every) if x is None), *map(every.index, order))
            if len(axes) == len(every):
                term.detail = term.detail._replace(order=axes)
        return term

    def sparse(self) -> Term:
        rest = list(self.factors)
        while not self.has_one_order and (summed := summed_labels(rest, self.output)):
            whole = self.nest(rest, self.output).cost
            options = sorted((self.summing(x, rest) for x in summed), key=lambda option: option[0])
            gains = (
                x for cost, x in options if x[1:] and cost + self.nest(x, self.output).cost < whole
            )
            if not (cheaper := next(gains, None)):
                break
            rest = cheaper
        return self.contracted(rest, self.output)

    def summing(self, label: Hashable, rest: list[Factor]) -> tuple[float, list[Factor]]:
        """The cost of summing over a label first, and the factors that there are then."""
        spanned = {None, *(x for _, labels in rest if label in labels for x in labels)}
        taken = [factor for factor in rest if spanned.issuperset(factor[1])]
        others = [factor for factor in rest if not spanned.issuperset(factor[1])]
        needed = {*self.output, *(x for _, labels in others for x in labels)} - {None}
        # The labels that only dense factors have come last, where a loop over them has vectors.
        by_kind = sorted(taken, key=lambda factor: not self.estimates[factor[0]].is_sparse)
        kept = tuple(
            x for x in dict.fromkeys(x for _, labels in by_kind for x in labels) if x in needed
        )
        term = self.contracted(taken, kept)
        return self.nest(taken, kept).cost + self.estimates.entries(term), [*others, (term, kept)]
