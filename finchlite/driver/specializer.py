"""Choose and compile the version of a function that suits some arguments.

Kernels and the stages of plans take the same way: their loops may be regrouped for the arguments'
strides, their sizes choose a variant, and that variant is compiled when it is first needed.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from finchlite.algebra.ftypes import FType, is_scalar, scalar_ftype
from finchlite.driver.cache import persistent
from finchlite.driver.call import Allocation, Call, as_raw, as_tensor
from finchlite.driver.compiling import compiling
from finchlite.driver.pipeline import Analysis, Regroups, Steps, analyse
from finchlite.driver.program import Program, Request
from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import Function
from finchlite.schedule.regroup.arrange import Arrangement, arrange
from finchlite.schedule.regroup.nests import Nests
from finchlite.schedule.regroup.rewrite import Regrouped, regrouped
from finchlite.schedule.variants import Variant
from finchlite.tensors.storage import declared_ftype


class Specializer:
    def __init__(self, function: Function, steps: Steps, *, regroups: Regroups = None) -> None:
        self.function, self._steps = function, steps
        self._regroups = regroups if steps is None else None
        #: What a report shows as the source of its programs.
        self._written = function
        self._analyses: dict[tuple[FType, ...], Analysis] = {}
        self._programs: dict[Any, Program] = {}
        self._regrouped: dict[Any, Regrouper] = {}

    def _analysis(self, ftypes: tuple[FType, ...], backend: Any) -> Analysis:
        if ftypes not in self._analyses:
            key = self.function, ftypes, self._steps, self._regroups
            with compiling():
                self._analyses[ftypes] = persistent(key, backend, partial(analyse, *key))
        return self._analyses[ftypes]

    def program(self, ftypes: tuple[FType, ...], backend: Any, variant: Variant) -> Program:
        programs = self._programs
        if (key := (ftypes, backend, variant)) not in programs:
            if general := programs.get((ftypes, backend, variant.general)):
                return general
            function = self._analysis(ftypes, backend).function
            request = Request(self._written, function, ftypes, self._steps, variant, backend)
            with compiling():
                if key not in programs:
                    programs[key] = Program.of(request)
        return programs[key]

    def call(
        self, arguments: Sequence[Any], backend: Any, compiled_for: tuple[FType, ...] | None = None
    ) -> Call:
        """The arguments are scalars, NumPy arrays and storage.

        With the FTypes that it was `compiled_for`, the code for any size is used.
        """
        tensors, any_size = list(map(as_tensor, arguments)), compiled_for is not None
        ftypes = compiled_for or tuple(
            scalar_ftype(x) if is_scalar(x) else x.ftype for x in tensors
        )
        if not any_size and (call := self.regrouped_call(arguments, backend, ftypes)):
            return call
        variant, guard = self._analysis(ftypes, backend).variants.choose(tensors, any_size=any_size)
        wider = partial(self.program, ftypes, backend, replace(variant, has_wide_indices=True))
        return Call.of(self.program(ftypes, backend, variant), tensors, guard=guard, wider=wider)

    def regrouped_call(
        self, arguments: Sequence[Any], backend: Any, ftypes: tuple[FType, ...]
    ) -> Call | None:
        if not (nests := self._analysis(ftypes, backend).nests):
            return None
        regrouper = self._regrouped.setdefault(ftypes, Regrouper(nests, ftypes, self))
        return regrouper.call(list(map(as_raw, arguments)), backend)

    def of_regrouped(self, function: Function) -> "Specializer":
        other = Specializer(function, None)
        other._written = self._written
        return other


class Regrouper:
    """The regrouped versions of one function. That of a kernel has its FTypes and `Specializer`."""

    def __init__(
        self, nests: Nests, ftypes: Sequence[FType] = (), kernel: Specializer | None = None
    ) -> None:
        self._nests, self._ftypes, self._kernel = nests, ftypes, kernel
        self._versions: dict[Arrangement, tuple[Regrouped, Specializer] | None] = {}

    def call(self, arguments: Sequence[Any], backend: Any) -> Call | None:
        """None if the function is to run as it was written."""
        # The reference interpreter works on NumPy arrays, which have no tables of offsets.
        arranged = arrange(self._nests, arguments, tables=backend != "notation")
        if not (arranged and (version := self._version(arranged.arrangement))):
            return None
        (_, numbers, loops), specializer = version
        mappings = [*arranged.mappings, *[None] * (len(numbers) - len(arranged.mappings))]
        sources = list(zip(numbers, mappings, strict=True))
        extents = [arranged.lengths[loop] for loop in loops]
        # A mapping has all that the choice of a variant needs to know of a tensor.
        tensors: list[Any] = [*(x or arguments[n] for n, x in sources), *extents]
        any_size = tuple(x.ftype for x in tensors) if arranged.is_generic else None
        inner = specializer.call(tensors, backend, any_size)
        outputs = [
            Allocation(x.name, shape, x.dtype, x.order, x.position)
            for x, shape in zip(self._nests.outputs, arranged.shapes, strict=True)
        ]
        paddings = {}
        for number, padding in arranged.paddings.items():
            function, own = padding.function(arguments[number].shape)
            paddings[number] = shared(function).call([arguments[number], *own], backend), own
        count = len(arguments)
        return Call(inner.program, outputs, sources, extents, count, inner.guard, None, paddings)

    def _version(self, arrangement: Arrangement) -> tuple[Regrouped, Specializer] | None:
        if arrangement not in self._versions:
            nests, kernel = self._nests, self._kernel
            with compiling():
                typing = Typing(nests.function, self._ftypes, declared_ftype) if kernel else None
                found = regrouped(nests, arrangement, typing)
            make = kernel.of_regrouped if kernel else shared
            self._versions[arrangement] = found and (found, make(found.function))
        return self._versions[arrangement]


@lru_cache(maxsize=2048)
def shared(function: Function, steps: tuple[()] | None = None) -> Specializer:
    """For a function that finchlite wrote itself, so that equal ones are compiled once."""
    return Specializer(function, steps)


@lru_cache(maxsize=2048)
def planned(function: Function, in_network: bool, has_letters: bool) -> Regrouper:
    """For a dense stage of a plan, which is always regrouped."""
    return Regrouper(
        Nests(function, is_planned=True, in_network=in_network, renames=not has_letters)
    )
