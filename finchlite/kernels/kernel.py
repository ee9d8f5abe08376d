"""`fl.kernel` and `fl.operator`."""

import functools
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, overload

from finchlite import config, display, pickling
from finchlite.algebra.ftypes import FType, NumberFType
from finchlite.algebra.operator import Operator
from finchlite.driver.batch import DECLINED, Replay
from finchlite.driver.specializer import Specializer
from finchlite.driver.watch import watchers
from finchlite.errors import DTypeError, FinchError
from finchlite.execution.evaluate import remember
from finchlite.kernels.arguments import bind, blame, call_signature, ftype, signature, wrap
from finchlite.kernels.compiled import CompiledKernel
from finchlite.kernels.running import first_call, shortcut_for, written_parameters
from finchlite.lowering.protocol import StorageFType
from finchlite.notation.checker import check
from finchlite.notation.elaborate import elaborate
from finchlite.notation.jumps import without_jumps
from finchlite.notation.nodes import Function, Loop
from finchlite.notation.parser import parse, parse_kernel, parse_operator
from finchlite.notation.queries import assigned_scalars
from finchlite.schedule import transforms
from finchlite.schedule.analysis.legality import check_tags
from finchlite.symbolic.limits import refusing_deep_programs
from finchlite.symbolic.node import Node, find, rewrite, walk
from finchlite.tensors.buffer import NumpyBuffer
from finchlite.tracebacks import shorten, with_short_tracebacks


class Kernel:
    """A function of loops. A call compiles it, once for each set of FTypes and size class.

    It is scheduled automatically. Each schedule method instead returns a new kernel that runs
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
        #: The kernel for the present constants of the enclosing scope, if those have changed.
        self._successor: Kernel | None = None
        #: These two hold nothing of the enclosing scope, so unpickled copies share them.
        bare = written.replace(defaults={}, closure=None)
        self._specializer = Specializer(bare, steps, regroups="nests")
        self._replays: dict[Any, Replay] = {}
        #: For small calls, by signature: the backend, a `Shortcut`, and its call. And the latest.
        self._shortcuts: dict[Any, Any] = {}
        self._shortcut: Any = None, None, None
        self.__name__ = self.__qualname__ = written.name
        self.__doc__ = written.doc
        self.__signature__ = call_signature(written)

    @property
    def notation(self) -> Function:
        """The parsed program. Its `str` is source that `fl.kernel` accepts."""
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
        try:
            if keywords or len(arguments) != len(function.parameters):
                arguments = bind(function, arguments, keywords)
            options = config.current()
            backend, shortcut, _ = self._shortcut
            if backend is options.backend and not watchers:
                result = shortcut(options.threads, *arguments)
                if result is not None:
                    return result
            return self._run(arguments, options)
        except FinchError as error:
            shorten(error)
            raise

    def _run(self, arguments: tuple[Any, ...], options: config.Options) -> Any:
        shapes, raw = signature(arguments)
        key = options.backend, shapes
        if (known := self._replays.get(key)) and (
            result := known(raw, options.threads, arguments)
        ) is not DECLINED:
            self._shortcut = self._shortcuts.get(key, self._shortcut)
            return result
        function = self._written
        # `s += e` writes an array of rank 0.
        written = written_parameters(function, assigned_scalars(function.body))
        wrapped = wrap(function, arguments, written)
        call = self._specializer.call(wrapped.values, options.backend)
        if shortcut := shortcut_for(function, call, arguments, wrapped):
            remember(self._shortcuts, key, (options.backend, shortcut, call))
        return first_call(function, call, arguments, wrapped, self._replays, key)

    @with_short_tracebacks
    def compile(self, /, *arguments: Any, **keywords: Any) -> CompiledKernel:
        """Compile for these arguments or FTypes on the current backend, without running.

        The result is callable, and has each stage of compilation as an attribute.
        """
        if not self._written.is_current:
            return self._current().compile(*arguments, **keywords)
        ftypes = []
        for number, value in enumerate(bind(self._written, arguments, keywords)):
            try:
                ftypes.append(
                    found := ftype(value.array if isinstance(value, NumpyBuffer) else value)
                )
                if not isinstance(found, StorageFType) and not (
                    isinstance(found, NumberFType) and found.lanes == 1
                ):
                    raise DTypeError(f"a kernel takes tensors and scalars, not {found}")
            except FinchError as error:
                raise blame(error, self._written, number) from None
        return self._compile(tuple(ftypes), config.current().backend)

    def _compile(self, ftypes: tuple[FType, ...], backend: Any) -> CompiledKernel:
        if (key := (ftypes, backend)) not in self._compiled:
            remake = partial(self._compile, *key)
            compiled = CompiledKernel(self._written, self._specializer, *key, remake)
            self._compiled.setdefault(key, compiled)
        return self._compiled[key]

    @refusing_deep_programs()
    def _then(self, step: transforms.Transform) -> "Kernel":
        scheduled = step(without_jumps(self._notation), None)
        return Kernel(self._written, (*(self._steps or ()), step), scheduled)

    def unscheduled(self) -> "Kernel":
        """Return a kernel with the automatic schedule, ignoring any tags in the source."""
        written = self._current()._written
        if self._steps is None:
            return self

        def bare(node: Node) -> Node | None:
            return (
                node.replace(grain=None, vectorized=False, unroll=1)
                if isinstance(node, Loop)
                else None
            )

        return _checked(rewrite(written, bare))

    def as_written(self) -> "Kernel":
        """Return a kernel that runs the loops as written, with no automatic schedule."""
        return Kernel(self._written, self._steps or (), self._notation)

    @with_short_tracebacks
    def reorder(self, *indices: str) -> "Kernel":
        """Return a kernel with the named loops nested in this order, outermost first."""
        return self._then(partial(transforms.reorder, indices=indices))

    @with_short_tracebacks
    def tile(self, /, **sizes: int) -> "Kernel":
        """Return a kernel whose named loops run in tiles of these sizes, as in `tile(i=64)`.

        The new outer loop for `i` is named `i_tile`.
        """
        return self._then(partial(transforms.tile, sizes=sizes))

    @with_short_tracebacks
    def vectorize(self, index: str) -> "Kernel":
        """Return a kernel that runs the named loop in SIMD lanes."""
        return self._then(partial(transforms.vectorize, index=index))

    @with_short_tracebacks
    def unroll(self, /, **factors: int) -> "Kernel":
        """Return a kernel with the named loops unrolled by these factors, as in `unroll(i=4)`."""
        return self._then(partial(transforms.unroll, factors=factors))

    @with_short_tracebacks
    def parallelize(self, index: str) -> "Kernel":
        """Return a kernel that divides the iterations of the named loop among threads."""
        return self._then(partial(transforms.parallelize, index=index))


def _unpickled(written: Function, steps: Any, scheduled: Function, identity: str) -> Kernel:
    result, common = Kernel(written, steps, scheduled), pickling.shared(identity)
    result._identity = identity
    result._specializer = common.setdefault("specializer", result._specializer)
    result._replays = common.setdefault("replays", {})
    return result


@with_short_tracebacks
@refusing_deep_programs()
def kernel(program: Callable[..., Any] | str | Function) -> Kernel:
    """Make a kernel from a function of loops over single elements. Use it as a decorator.

    `program` is a Python function, its source as a string, or an `fl.notation.Function`. The source
    is compiled at the first call, and Python never runs it. Each call sees the current values of
    the globals and closure variables that it uses.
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
    """Define a scalar function that kernels can call. Use it as a decorator.

    The keywords state its algebraic properties, which the compiler uses without checking them: the
    values `identity` and `annihilator` (1 and 0 for a product), and the flags `associative`,
    `commutative` and `idempotent`. A reduction with an associative and commutative operator that
    has an identity is threaded, vectorized and tiled like a sum.
    """
    define = with_short_tracebacks(partial(parse_operator, algebra=algebra))
    return define if function is None else define(function)
