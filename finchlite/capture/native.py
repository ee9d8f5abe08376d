"""A region as a replay runs it. It is written as notation when it first runs, and then cached."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from finchlite import config
from finchlite.algebra import ops
from finchlite.algebra.ftypes import is_scalar, scalar_ftype
from finchlite.arrays.array import evaluated
from finchlite.driver.batch import DECLINED, Replay, can_replay, replay_of
from finchlite.driver.call import as_raw
from finchlite.driver.compiling import compiling
from finchlite.driver.reference import run
from finchlite.driver.specializer import Specializer
from finchlite.driver.watch import as_callback, is_watched, watchers
from finchlite.errors import TraceError, located
from finchlite.execution.evaluate import remember
from finchlite.kernels.arguments import overlap, signature, wrap
from finchlite.kernels.running import written_parameters
from finchlite.logic.terms import Term
from finchlite.notation.copies import without_copies
from finchlite.notation.jumps import initialized, without_jumps
from finchlite.notation.nodes import Access, Agree, Break, Function, Loop, Size, Swap, assign
from finchlite.notation.queries import mutable_scalars
from finchlite.planning.program import statistics_of
from finchlite.planning.programs import ProgramWriter
from finchlite.symbolic.callbacks import callbacks
from finchlite.symbolic.expressions import TRUE, Body, Call, Expression, If, Variable, substitute
from finchlite.symbolic.facts import Facts
from finchlite.symbolic.limits import refusing_deep_programs
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, find, names_in, rewrite, splice, walk
from finchlite.tensors.buffer import as_strided
from finchlite.tensors.dense import is_addressable

#: The numbers of some arguments that share memory.
Group = tuple[int, ...]


@lru_cache(maxsize=1024)
def _specializer(function: Function, positions: Any) -> Specializer:
    """Traces for other sizes give the same function, and so share its machine code."""
    return Specializer(function, None, regroups="convolution")


class NativeProgram:
    def __init__(
        self,
        function: Function,
        extents: Mapping[str, Expression],
        tensors: set[str],
        inputs: Sequence[Any],
    ) -> None:
        self._function, self._extents, self._inputs = function, extents, inputs
        self._tensors = [n for n, x in enumerate(function.parameters) if x.name in tensors]
        self._versions: dict[Any, Specializer] = {}
        self._replays: dict[Any, Replay] = {}

    @property
    def parameters(self) -> tuple[Variable, ...]:
        return self._function.parameters

    def run(
        self, values: list[Any], functions: Sequence[Callable[..., None]], options: config.Options
    ) -> list[Any]:
        token = callbacks.set(
            [*map(as_callback, functions)] if watchers and is_watched() else functions
        )
        try:
            key = options.backend, signature(values)[0]
            # A call that was regrouped suits only the same integers.
            known = self._replays.get(key) or self._replays.get(
                (*key, *filter(_is_integer, values))
            )
            if known and (results := known(values, options.threads, values)) is not DECLINED:
                return results
            with located(self._function.position):
                return self._first_run(list(values), key, options.backend)
        finally:
            callbacks.reset(token)

    def _first_run(self, given: list[Any], key: Any, backend: Any) -> list[Any]:
        values = given.copy()
        for number in self._tensors:
            value = evaluated([x])[0] if isinstance(x := values[number], Term) else x
            values[number] = np.asarray(value) if is_scalar(value) else value
        specializer = self._version(values, ())
        if groups := self._overlapping(values, written_parameters(specializer.function)):
            specializer, values = self._version(values, groups), self._flattened(values, groups)
        function = specializer.function
        wrapped = wrap(function, values, () if groups else written_parameters(function))
        is_converted = _with_equal_layouts(function, wrapped.values) or wrapped.copied
        ftypes = tuple(scalar_ftype(x) if is_scalar(x) else x.ftype for x in wrapped.values)
        if regrouped := specializer.regrouped_call(wrapped.values, backend, ftypes):
            key = *key, *filter(_is_integer, given)
        call = regrouped or specializer.call(wrapped.values, backend, ftypes)

        def finish(values: list[Any]) -> list[Any]:
            return [as_raw(values[number]) for number in call.results]

        is_as_given = all(map(lambda a, b: a is b, values, given)) and not groups
        if is_as_given and not is_converted and can_replay(call, values):
            remember(self._replays, key, replay_of(call, values, wrapped.written, finish=finish))
        try:
            return finish(run(call, wrapped.values))
        finally:
            wrapped.write_back()

    @refusing_deep_programs()
    def _version(self, values: list[Any], groups: tuple[Group, ...]) -> Specializer:
        sparse = {
            x.name: y
            for x, y in zip(self._function.parameters, values, strict=True)
            if hasattr(y, "ftype")
        }
        key = groups, *(x.ftype for x in sparse.values())
        with compiling():
            if key not in self._versions:
                function = self.notation(sparse, groups, values)
                self._versions[key] = _specializer(
                    function, tuple(x.position for x in walk(function))
                )
        return self._versions[key]

    def notation(
        self, sparse: Mapping[str, Any], groups: tuple[Group, ...] = (), values: Sequence[Any] = ()
    ) -> Function:
        """It is planned for these values of the sparse parameters."""
        for term in (x for x in self._inputs if x.token in sparse):
            term.detail, term.value = sparse[term.token].ftype, statistics_of(sparse[term.token])
        function = self._function
        tokens = (str(x.token) for x in self._inputs)
        names = Namespace([*function.names, *tokens, *names_in(self._extents.values())])
        traced = {*names.taken}
        memories = {
            function.parameters[n].name: function.parameters[x[0]].name for x in groups for n in x
        }
        writer = ProgramWriter(names, self._extents, mutable_scalars(function), memories)
        # A loop over a sparse tensor then needs no code for indices beyond its shape.
        shapes = {x.token: x.shape for x in self._inputs if x.token in sparse}
        sizes = [
            (Size(Variable(x), a), writer.size(n)) for x in shapes for a, n in enumerate(shapes[x])
        ]
        agreed = (Agree(*x) for x in sizes if x[1].names <= names_in(function.parameters))
        body = writer.block(function.body, Facts().with_sizes(*function.extents))
        function = function.replace(body=(*agreed, *body))
        function = _in_shared_memory(function, groups, values, names) if groups else function
        function = without_jumps(rewrite(without_copies(function, traced), _with_test_in_header))
        return function.replace(body=initialized(function.body, names_in(function.parameters)))

    def _overlapping(self, values: list[Any], written: frozenset[int]) -> tuple[Group, ...]:
        groups = {n: {n} for n in self._tensors if type(values[n]) is np.ndarray}
        for a, b in combinations(groups, 2):
            if (
                written & {a, b}
                and np.may_share_memory(values[a], values[b])
                and overlap(values[a], values[b])
            ):
                groups |= dict.fromkeys(both := groups[a] | groups[b], both)
        numbers = {x: n for n, x in enumerate(self._function.parameters)}
        pairs = [
            [numbers[y] for y in x.children]
            for x in find(self._function, Swap)
            if x.first in numbers
        ]
        for a, b in pairs * len(pairs):  # arrays that trade places must lie in the same vector
            if len(both := groups[a] | groups[b]) > 2 or groups[a] == groups[b]:
                groups |= dict.fromkeys(both, both)
        return tuple(dict.fromkeys(tuple(sorted(x)) for x in groups.values() if len(x) > 1))

    def _flattened(self, values: list[Any], groups: tuple[Group, ...]) -> list[Any]:
        """The first of each group becomes all of its memory. Offsets and strides come first."""
        values, layout = values.copy(), list[int]()
        for group in groups:
            arrays, width = [values[n] for n in group], values[group[0]].itemsize
            low, high = (
                end(x)
                for end, x in zip(
                    (min, max), zip(*map(byte_bounds, arrays), strict=True), strict=True
                )
            )
            names = [self._function.parameters[n].name for n in group]
            is_alike = all(
                x.dtype == arrays[0].dtype
                and is_addressable(x)
                and not (x.ctypes.data - low) % width
                for x in arrays
            )
            if not is_alike:
                raise TraceError(
                    f"{' and '.join(names)} share memory in a way that fl.jit cannot follow; "
                    "copy one of them"
                )
            first = next(x for x in arrays if x.flags.writeable)
            ends = as_strided(first, (2,), (low - first.ctypes.data,))
            for number, array in zip(group, arrays, strict=True):
                layout += [(array.ctypes.data - low) // width, *(x // width for x in array.strides)]
                values[number] = 0
            values[group[0]] = as_strided(ends[1:], ((high - low) // width,), (width,))
        return layout + values


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer)


def _in_shared_memory(
    function: Function, groups: tuple[Group, ...], values: Sequence[Any], names: Namespace
) -> Function:
    """Arrays that overlap become one vector, so that no pass takes them to be apart."""
    layouts: dict[Variable, tuple[Variable, list[Variable]]] = {}
    for group in groups:
        for number in group:
            tensor = function.parameters[number]
            own = ["offset", *(f"stride{a}" for a in range(values[number].ndim))]
            layouts[tensor] = (
                function.parameters[group[0]],
                [names.variable(f"{tensor}_{x}") for x in own],
            )

    def rule(node: Node) -> Node | Body | None:
        if isinstance(node, Swap) and node.first in layouts:
            pairs = zip(layouts[node.first][1], layouts[node.second][1], strict=True)
            held = names.variable("held")
            return splice((assign(held, a), assign(a, b), assign(b, held)) for a, b in pairs)
        if isinstance(node, Access) and node.base in layouts:
            memory, (offset, *strides) = layouts[node.base]
            position = sum(map(lambda a, b: a * b, node.indices, strides), offset)
            return node.replace(tensor=memory, indices=(position,))
        return None

    renamed = {tensor.name: memory for tensor, (memory, _) in layouts.items()}
    body = substitute(rewrite(function.body, rule), renamed)
    return function.replace(
        parameters=(*(x for _, own in layouts.values() for x in own), *function.parameters),
        body=body,
    )


def _with_equal_layouts(function: Function, tensors: list[Any]) -> bool:
    """Arguments that are swapped need one FType. Tells whether that took a change."""
    swapped = names_in(find(function, Swap))
    numbers = [n for n, x in enumerate(function.parameters) if x.name in swapped]
    if len({(tensors[n].ftype.layout, tensors[n].ftype.order) for n in numbers}) < 2:
        return False
    for n in numbers:
        tensors[n] = replace(tensors[n].ftype, layout="strided", order=())(tensors[n])
    return True


def _with_test_in_header(node: Node) -> Node | None:
    match node:
        case Loop(
            body=(
                If(condition, (If(Call(ops.logical_not, (test,)), (Break(),), ()), *rest)) as guard,
            )
        ) if node.is_while and condition == TRUE:
            return node.replace(body=(guard.replace(condition=test, then=rest),))
    return None
