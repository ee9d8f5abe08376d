"""`fl.kernel` and `fl.operator`."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, overload

from finchlite import config, display, pickling
from finchlite.algebra.ftypes import FType, NumberFType
from finchlite.algebra.operator import Operator
from finchlite.assembly.parser import parse as parse_assembly
from finchlite.driver import replay
from finchlite.driver.pipeline import build, extents_of, overflows_of, sums_of
from finchlite.driver.program import Program, compiling
from finchlite.errors import DTypeError, FinchError
from finchlite.kernels.arguments import blame, ftype, signature, wrap
from finchlite.kernels.compiled import CompiledKernel, bind, call_signature, written_places
from finchlite.lowering.protocol import StorageFType
from finchlite.notation.checker import check
from finchlite.notation.elaborate import elaborate
from finchlite.notation.nodes import Function, Loop
from finchlite.notation.parser import parse, parse_kernel, parse_operator
from finchlite.notation.queries import assigned_scalars
from finchlite.schedule import transforms
from finchlite.schedule.analysis.legality import check_tags
from finchlite.schedule.contraction.blocking import LEAST_CLASSED, SizeClass
from finchlite.schedule.contraction.classes import Extents
from finchlite.symbolic.limits import refusing_deep_programs
from finchlite.symbolic.node import find, walk
from finchlite.tensors.buffer import NumpyBuffer
from finchlite.tensors.dense import BufferizedNDArray

_ANY_SIZE = SizeClass()


class Kernel:
    """A notation program. A call compiles it, once for each combination of FTypes and size class.

    It is scheduled automatically. Each schedule method instead gives a new kernel that runs
    exactly as scheduled, or raises `ScheduleError`.
    """

    def __init__(
        self, written: Function, steps: tuple[transforms.Transform, ...] | None, scheduled: Function
    ) -> None:
        self._written = written
        #: The user's schedule, or None for the automatic one.
        self._steps = steps
        self._notation = scheduled
        self._compiled: dict[Any, CompiledKernel] = {}
        self._sums: dict[tuple[FType, ...], Any] = {}
        #: The kernel for the present constants of the enclosing scope, if those have changed.
        self._successor: Kernel | None = None
        self._extents: dict[tuple[FType, ...], Extents | None] = {}
        #: These two hold no captured array, so the unpickled copies of a kernel share them.
        self._programs: dict[Any, Program] = {}
        self._replays: dict[Any, replay.Replay] = {}
        self.__name__ = self.__qualname__ = written.name
        self.__doc__ = written.doc
        self.__signature__ = call_signature(written)

    @property
    def notation(self) -> Function:
        """The program. Its `str` is source that parses back."""
        kernel = self._current()
        return kernel._notation.replace(defaults=kernel._written.current_defaults)

    def _current(self) -> "Kernel":
        if self._written.is_current:
            return self
        if (kernel := self._successor) is None or not kernel._written.is_current:
            latest = (kernel or self)._written
            kernel = _checked(latest.closure.parsed_again())
            kernel = kernel if self._steps is None else kernel.as_written()
            self._successor = kernel = functools.reduce(Kernel._then, self._steps or (), kernel)
        return kernel

    def __repr__(self) -> str:
        return f"<kernel {self.__name__}({', '.join(p.name for p in self._written.parameters)})>"

    def _repr_html_(self) -> str:
        return display.card(repr(self)[1:-1], display.code(str(self._notation)))

    def __reduce__(self) -> Any:
        kernel, notation = self._current(), self.notation
        written = kernel._written.replace(defaults=notation.defaults)
        return _unpickled, (written, self._steps, notation, kernel._identity)

    def __dask_tokenize__(self) -> Any:
        return "finchlite.kernel", self._current()._identity, pickling.token(self.notation.defaults)

    @cached_property
    def _identity(self) -> str:
        """A digest of all that its machine code and its messages depend on."""
        written = self._written.replace(defaults={})
        steps = self._steps and [
            (x.func.__name__, x.keywords) if isinstance(x, partial) else x for x in self._steps
        ]
        lines = [x.position for x in walk(self._written)]
        return pickling.digest(repr((str(written), steps, lines)).encode())

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        function = self._written
        if function.closure and not function.closure.is_current():
            return self._current()(*arguments, **keywords)
        if keywords or len(arguments) != len(function.parameters):
            arguments = bind(function, arguments, keywords)
        options = config.current()
        shapes, plain = signature(arguments)
        key = options.backend, shapes
        if (known := self._replays.get(key)) and (
            result := known(arguments, plain, options.threads)
        ) is not replay.DECLINED:
            return result
        wrapped = wrap(function, arguments, self._outputs(arguments))
        size_class = self._size_class(ftypes := wrapped.ftypes, wrapped.values)
        compiled, guard = self._sized(ftypes, options.backend, size_class, wrapped.values)
        return compiled.run(arguments, wrapped, self._replays, key, guard)

    def _sized(
        self, ftypes: tuple[FType, ...], backend: Any, size_class: SizeClass, values: Sequence[Any]
    ) -> tuple[CompiledKernel, Any]:
        """The version whose sums are accurate for these arguments, and the guard for its replay."""
        if ftypes not in self._sums:
            self._sums[ftypes] = sums_of(self._bare, ftypes), overflows_of(self._bare, ftypes)
        (sums, overflows), in_blocks = (
            self._sums[ftypes],
            self._steps is None and not size_class.is_plain,
        )
        size_class = replace(
            size_class,
            long_sums=sums.long(values, in_blocks=in_blocks),
            checks_integers=overflows.possible(values),
        )
        compiled = self._compile(ftypes, backend, size_class=size_class)
        a, b = sums.guard(values, in_blocks=in_blocks), overflows.guard(values)
        return compiled, (lambda x: a(x) and b(x)) if a and b else a or b

    @property
    def _bare(self) -> Function:
        """Without the values of the enclosing scope, which compiled code must not keep alive."""
        return self._written.replace(defaults={}, closure=None)

    def _size_class(self, ftypes: tuple[FType, ...], values: Sequence[Any]) -> SizeClass:
        """A large contraction that is thin, deep or batched gets code of its own."""
        sizes = (math.prod(x.shape) for x in values if isinstance(x, BufferizedNDArray))
        if self._steps is not None or math.prod(sizes) < LEAST_CLASSED:
            return _ANY_SIZE
        if ftypes not in self._extents:
            with compiling():
                self._extents[ftypes] = extents_of(self._written, ftypes)
        extents = self._extents[ftypes]
        return extents.size_class(values) if extents else _ANY_SIZE

    def _outputs(self, arguments: Sequence[Any]) -> frozenset[int]:
        """The places of the arguments that are written. `s += e` writes an array of rank 0."""
        assigned = assigned_scalars(self._written.body)
        bare = {place for place, p in enumerate(self._written.parameters) if p.name in assigned}
        return written_places(self._written) | bare

    def compile(self, /, *arguments: Any, **keywords: Any) -> CompiledKernel:
        """Compile for these arguments, or for these FTypes, on the current backend."""
        if not self._written.is_current:
            return self._current().compile(*arguments, **keywords)
        ftypes = []
        for place, value in enumerate(bind(self._written, arguments, keywords)):
            try:
                ftypes.append(
                    found := ftype(value.array if isinstance(value, NumpyBuffer) else value)
                )
                if not isinstance(found, StorageFType) and not (
                    isinstance(found, NumberFType) and found.lanes == 1
                ):
                    raise DTypeError(f"a kernel takes tensors and scalars, not {found}")
            except FinchError as error:
                raise blame(error, self._written, place) from None
        return self._compile(tuple(ftypes), config.current().backend)

    def _compile(
        self,
        ftypes: tuple[FType, ...],
        backend: Any,
        edited: str | None = None,
        size_class: SizeClass = _ANY_SIZE,
    ) -> CompiledKernel:
        key = backend, ftypes, edited, size_class
        if key not in self._compiled:
            with compiling():
                if key not in self._compiled:
                    self._compiled[key] = CompiledKernel(
                        self._program(ftypes, backend, edited, size_class),
                        partial(
                            self._compile, ftypes, backend, edited=edited, size_class=size_class
                        ),
                        interpreted=backend == "notation" and edited is None,
                        sized=None if edited else partial(self._sized, ftypes, backend, size_class),
                    )
        return self._compiled[key]

    def _program(
        self, ftypes: tuple[FType, ...], backend: Any, edited: str | None, size_class: SizeClass
    ) -> Program:
        if (program := self._programs.get(key := (backend, ftypes, edited, size_class))) is None:
            if edited is None:
                program = build(self._bare, ftypes, self._steps, backend, size_class=size_class)
            else:
                unedited = self._program(ftypes, backend, None, size_class)
                program = unedited.with_assembly(parse_assembly(edited))
            self._programs[key] = program
        notation = program.notation.replace(
            defaults=self._written.defaults, closure=self._written.closure
        )
        return replace(program, notation=notation, written=self._written)

    @refusing_deep_programs()
    def _then(self, step: transforms.Transform) -> "Kernel":
        return Kernel(self._written, (*(self._steps or ()), step), step(self._notation, None))

    def as_written(self) -> "Kernel":
        """Run the loops as they stand, with no automatic schedule."""
        return Kernel(self._written, self._steps or (), self._notation)

    def reorder(self, *indices: str) -> "Kernel":
        """Nest these loops in this order, outermost first."""
        return self._then(partial(transforms.reorder, indices=indices))

    def tile(self, /, **sizes: int) -> "Kernel":
        """Run these loops tile by tile. The new outer loop for `i` is named `i_tile`."""
        return self._then(partial(transforms.tile, sizes=sizes))

    def vectorize(self, index: str) -> "Kernel":
        """Run this loop in the lanes of SIMD vectors."""
        return self._then(partial(transforms.vectorize, index=index))

    def unroll(self, /, **factors: int) -> "Kernel":
        """Repeat the body of each of these loops so many times."""
        return self._then(partial(transforms.unroll, factors=factors))

    def parallelize(self, index: str) -> "Kernel":
        """Share the iterations of this loop among threads."""
        return self._then(partial(transforms.parallelize, index=index))


def _unpickled(written: Function, steps: Any, scheduled: Function, identity: str) -> Kernel:
    result, common = Kernel(written, steps, scheduled), pickling.shared(identity)
    result._identity = identity
    result._programs = common.setdefault("programs", {})
    result._replays = common.setdefault("replays", {})
    return result


@refusing_deep_programs()
def kernel(program: Callable[..., Any] | str | Function) -> Kernel:
    """Make a kernel of a Python function, of its source as text, or of a notation function.

    The program is read, not run. Each call reads the names that it takes from the enclosing scope.
    """
    if isinstance(program, Kernel):
        return program
    if isinstance(program, Function):
        check(function := program)
    else:
        function = parse(program) if isinstance(program, str) else parse_kernel(program)
    return _checked(function)


def _checked(function: Function) -> Kernel:
    check_tags(elaborate(function))
    is_scheduled = any(loop.is_tagged for loop in find(function, Loop))
    return Kernel(function, () if is_scheduled else None, function)


@overload
def operator(function: Callable[..., Any], /) -> Operator: ...
@overload
def operator(
    *,
    identity: Any = None,
    annihilator: Any = None,
    associative: bool = False,
    commutative: bool = False,
    idempotent: bool = False,
) -> Callable[[Callable[..., Any]], Operator]: ...
def operator(function: Callable[..., Any] | None = None, /, **algebra: Any) -> Any:
    """Make a scalar function that kernels can call. It is read like a kernel.

    The compiler trusts the algebra that is stated. An associative and commutative operator with an
    identity is threaded, vectorized and blocked like `+`.
    """
    return (
        partial(parse_operator, algebra=algebra)
        if function is None
        else parse_operator(function, algebra)
    )
