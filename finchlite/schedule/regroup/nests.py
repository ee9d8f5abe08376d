"""The loops, accesses and outputs of a function whose loops can be regrouped."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.formats import resolve
from finchlite.errors import Position
from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import perfect_nest
from finchlite.notation.nodes import (
    ZERO,
    Access,
    Agree,
    Assert,
    Declare,
    Function,
    Invoke,
    Loop,
    Padded,
    Reset,
    Size,
    Stored,
    Swap,
    Update,
)
from finchlite.notation.queries import size_facts, written_tensors
from finchlite.schedule.analysis.intervals import definitions_of
from finchlite.schedule.contraction.groups import Summand, summand_of
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Expression,
    Literal,
    Variable,
    chain,
    substitute,
)
from finchlite.symbolic.linear import linearize
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, contains, find, rewrite, walk
from finchlite.symbolic.statements import blocks, map_blocks
from finchlite.tensors.dense import BufferizedNDArrayFType


class Subscript(NamedTuple):
    coefficients: dict[str, Expression]
    offset: Expression


class Output(NamedTuple):
    """A tensor that the function declares and returns. The caller allocates it."""

    name: str
    dtype: np.dtype
    shape: tuple[Expression, ...]
    order: tuple[int, ...]
    position: Position | None


class Band(NamedTuple):
    """The indices of a perfect nest, and of the loops around it."""

    indices: tuple[str, ...]
    around: tuple[str, ...]


class Sum(NamedTuple):
    """An update that may be a contraction: its bands, the element it is for, and its terms."""

    bands: tuple[Band, ...]
    result: Access
    summand: Summand[str]


class Nests:
    """The function is elaborated, all its tensors are dense, and its outputs have dtypes.

    With `is_planned`, the planner wrote it: it is known to be legal.
    With `knows_scalars`, each new value of an integer is a new call, as a new shape is.
    With `in_network`, it is one of so many different products that the small ones share a kernel.
    With `renames`, its indices are named in their new order, so that equal kernels are one.
    """

    def __init__(
        self,
        function: Function,
        *,
        is_planned: bool,
        knows_scalars: bool = True,
        in_network: bool = False,
        renames: bool = False,
    ) -> None:
        self.is_planned, self.in_network, self.renames = is_planned, in_network, renames
        self.knows_scalars = knows_scalars
        self.function = function = function.replace(body=_with_unique_indices(function))
        self.definitions = definitions_of(function)
        self.ranges = {x.index.name: x.extent for x in find(function, Loop) if x.extent}
        self.agreements = [x for x in function.body if isinstance(x, Agree)]
        returned = function.result.values if function.result else ()
        self.outputs = [
            _output(x) for x in function.body if isinstance(x, Declare) and x.tensor in returned
        ]
        #: The parameters, then the outputs.
        self.names = [p.name for p in function.parameters] + [x.name for x in self.outputs]
        self.written = written_tensors(function.body)
        #: The tensors that are set as a whole, so that an access to a part would not do.
        self.filled = {x.tensor.name for x in walk(function) if isinstance(x, Reset | Declare)}
        accesses = [x for x in find(function, Access) if x.base.name in self.names]
        self.accesses = {x: list(map(self._subscript, x.from_start())) for x in accesses}
        self.bands = list(_bands(function.body, ()))
        self.sums = list(self._sums(function.body))

        # What rewriting leaves alone may still use indices and sizes.
        rest = rewrite(function.body, before=self._unless_rewritten)
        used = {x.name for x in find(rest, Variable)}
        sizes = [x for x in find(rest, Size) if x.tensor.name in self.names]
        #: The loops that stay apart, each with the first such loop of the same length.
        self.pinned: dict[str, str] = {}
        #: For each size that is still used, a loop of that length.
        self.lengths: dict[Size, str | None] = {}
        if sizes or not used.isdisjoint(self.ranges):
            facts = size_facts(function)

            def first_of_length(length: Expression) -> str | None:
                whole = (name for name, x in self.ranges.items() if x.start == ZERO)
                return next((x for x in whole if facts.equal(self.ranges[x].stop, length)), None)

            self.lengths = {x: first_of_length(x) for x in sizes}
            for name in filter((used | {*self.lengths.values()}).__contains__, self.ranges):
                self.pinned[name] = first = first_of_length(self.ranges[name].stop) or name
                self.pinned[first] = first

    @property
    def can_regroup(self) -> bool:
        """Whether everything is affine, which `arrange` then checks for the sizes of a call."""
        accessed = {x.base.name for x in self.accesses}
        return (
            all(x.tensor is x.base or self._can_pad(x) for x in self.accesses)
            and all(x.step == 1 for x in self.ranges.values())
            and all(self.ranges[name].start == ZERO for name in self.pinned)
            and None not in self.lengths.values()
            and accessed >= self.written.intersection(self.names)
            and not contains(self.function, Stored, Swap, Invoke, Assert)
            and not any(x.guard for x in find(self.function, Loop))
            and not any(
                contains((x.offset, *x.coefficients.values()), Access)
                for own in self.accesses.values()
                for x in own
            )
        )

    def _can_pad(self, access: Access) -> bool:
        """A window reads each element many times, which pays for a copy with margins."""
        own = {x.tensor for x in self.accesses if x.base == access.base} - {access.base}
        return (
            isinstance(access.tensor, Padded)
            and isinstance(access.tensor.value, Literal)
            and len(own) == 1
            and access.base.name not in self.written
            and any(len(x.coefficients) > 1 for x in self.accesses[access])
        )

    def _subscript(self, index: Expression) -> Subscript:
        form, coefficients = linearize(index), {}
        for term, number in form.terms.items():
            factors = (
                term.children if isinstance(term, Call) and term.op is ops.multiply else (term,)
            )
            indices = [x for x in factors if isinstance(x, Variable) and x.name in self.ranges]
            if len(indices) == 1 and indices[0].name not in coefficients:
                step = chain(
                    ops.multiply, [Literal(number), *(x for x in factors if x not in indices)]
                )
                form, coefficients[indices[0].name] = form.without(term), step
        return Subscript(coefficients, form.expression(None))

    def _unless_rewritten(self, node: Node) -> Node | Body | None:
        match node:
            case Access() if node in self.accesses:
                return Access(node.base, ())
            case Agree() if node in self.agreements:
                return ()
            case Declare(tensor) if tensor.name in self.names:
                return node.replace(shape=())
            case Loop():
                return rewrite(node.body, before=self._unless_rewritten)
        return None

    def _sums(self, body: Body) -> Iterator[Sum]:
        bands = {band.indices[0]: band for band in self.bands}
        for loop in (x for x in body if isinstance(x, Loop)):
            match perfect_nest(loop)[-1].body:
                case (Update(Access() as result, op, value),) if op is not ops.overwrite:
                    loops = [loop]
                case (Update(Variable()), Loop() as inner, *_, Update(Access() as result)):
                    loops = [loop, inner]
                    match perfect_nest(inner)[-1].body:
                        case (Update(Variable(), _, value),):
                            pass
                        case _:
                            continue
                case _:
                    continue
            if result in self.accesses:
                yield Sum(tuple(bands[x.index.name] for x in loops), result, summand_of(value))


def nests_of(function: Function, typing: Typing, *, knows_scalars: bool) -> Nests | None:
    """The nests of an elaborated kernel, if it is dense and affine."""
    tensors = (typing.variable(Variable(name)).type for name in typing.ranks)
    if not contains(function, Loop) or not all(type(x) is BufferizedNDArrayFType for x in tensors):
        return None
    body = (
        x.replace(dtype=typing.types[x.tensor.name].strong) if isinstance(x, Declare) else x
        for x in function.body
    )
    nests = Nests(function.replace(body=tuple(body)), is_planned=False, knows_scalars=knows_scalars)
    padded = (x for x in find(function, Access) if x.tensor is not x.base)
    keeps_types = all(typing.type_of(x) == typing.types[x.base.name] for x in padded)
    return nests if nests.can_regroup and keeps_types else None


def _output(node: Declare) -> Output:
    assert isinstance(node.shape, tuple) and not isinstance(node.dtype, Variable | None)
    order = resolve(node.format or "dense", len(node.shape)).order
    return Output(node.tensor.name, node.dtype.dtype, node.shape, order, node.position)


def _bands(body: Body, around: tuple[str, ...]) -> Iterator[Band]:
    for node in body:
        indices: tuple[str, ...] = ()
        if isinstance(node, Loop):
            nest = perfect_nest(node)
            node, indices = nest[-1], tuple(x.index.name for x in nest)
            yield Band(indices, around)
        for inner in blocks(node):
            yield from _bands(inner, (*around, *indices))


def _with_unique_indices(function: Function) -> Body:
    names, seen = Namespace(function.names), set()

    def block(body: Body) -> Body:
        return tuple(map_blocks(renamed(x) if isinstance(x, Loop) else x, block) for x in body)

    def renamed(loop: Loop) -> Loop:
        if (name := loop.index.name) in seen:
            return substitute(loop, {name: names.variable(name)})
        seen.add(name)
        return loop

    return block(function.body)
