"""A kernel compiled for given FTypes."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import Parameter, Signature
from operator import call, itemgetter
from typing import Any

import numpy as np

from finchlite import config, display, pickling
from finchlite.algebra.ftypes import FType, NumberFType, can_store, convert, is_scalar
from finchlite.arrays.array import holding
from finchlite.assembly import Function as Assembly
from finchlite.assembly.parser import parse
from finchlite.driver import replay
from finchlite.driver.program import Program, compiling
from finchlite.driver.reference import interpreted
from finchlite.errors import (
    ArgumentError,
    DTypeError,
    FinchError,
    ShapeError,
    UnsupportedError,
    located,
)
from finchlite.kernels.arguments import Arguments, blame, ftype, signature, wrap
from finchlite.notation import Function as Notation
from finchlite.notation.messages import outdated
from finchlite.notation.queries import written_tensors
from finchlite.tensors.dense import BufferizedNDArray, BufferizedNDArrayFType
from finchlite.tensors.sparse import SparseFType, SparseTensor


def call_signature(function: Notation) -> Signature:
    positional = len(function.parameters) - function.keyword_only
    return Signature(
        [
            Parameter(
                p.name,
                Parameter.POSITIONAL_OR_KEYWORD if place < positional else Parameter.KEYWORD_ONLY,
                default=function.defaults.get(p.name, Parameter.empty),
            )
            for place, p in enumerate(function.parameters)
        ],
        __validate_parameters__=False,
    )


def bind(
    function: Notation, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Any, ...]:
    """A value for each parameter."""
    closure = function.closure
    if closure and not keywords and len(arguments) + len(closure.names) == len(function.parameters):
        return arguments + closure.arguments()
    names = [parameter.name for parameter in function.parameters[len(arguments) :]]
    values = function.current_defaults | keywords
    if len(arguments) > len(function.parameters):
        problem = f"takes {len(function.parameters)} arguments, not {len(arguments)}"
    elif stray := [name for name in keywords if name not in names]:
        problem = f"has no parameter {stray[0]} that is still without a value"
    elif missing := [name for name in names if name not in values]:
        problem = f"needs a value for {', '.join(missing)}"
    else:
        return (*arguments, *(values[name] for name in names))
    raise ArgumentError(f"{function.name} {problem}", function.position)


def written_places(function: Notation) -> frozenset[int]:
    written = written_tensors(function.body)
    return frozenset(place for place, p in enumerate(function.parameters) if p.name in written)


class CompiledKernel:
    """A kernel for given FTypes, with each stage of its compilation. It runs on any shapes."""

    def __init__(
        self,
        program: Program,
        remake: Callable[..., Any],
        *,
        interpreted: bool = False,
        sized: Callable[[Sequence[Any]], tuple["CompiledKernel", Any]] | None = None,
    ) -> None:
        self._program = program
        #: Gives the version that suits some arguments, and the guard of a replay of it.
        self._sized = sized
        #: Compiles it again, with the assembly `edited` if that is given.
        self._remake = remake
        self._interpreted = interpreted
        self._function = program.notation
        self._written = written_places(program.notation)
        self._replays: dict[Any, replay.Replay] = {}

    @property
    def notation(self) -> Notation:
        """The program as it was scheduled."""
        return self._function

    @property
    def assembly(self) -> Assembly:
        """The optimized assembly, which prints as text that parses back."""
        return self._program.assembly

    @property
    def source(self) -> str:
        """The backend's code."""
        return str(self.notation) if self._interpreted else self._program.executable.source

    @property
    def llvm(self) -> str:
        """The optimized LLVM IR."""
        return self._native("llvm")

    @property
    def machine_code(self) -> str:
        """The processor's instructions, as text."""
        return self._native("machine_code")

    def _native(self, stage: str) -> str:
        with compiling():
            text = getattr(self._program.executable, stage, None)
        if text is None:
            raise UnsupportedError(f"this kernel's backend makes no {stage}")
        return text

    def with_assembly(self, edited: Assembly | str) -> "CompiledKernel":
        """A copy that runs edited assembly, as text or as nodes, with every access checked."""
        with compiling():
            if not isinstance(edited, str | Assembly):
                raise ArgumentError(
                    f"expected assembly, or its text, not a {type(edited).__name__}"
                )
            program = self._program.with_assembly(
                parse(edited) if isinstance(edited, str) else edited
            )
            return CompiledKernel(program, partial(self._remake, edited=str(edited)))

    def __reduce__(self) -> Any:
        """Machine code is for one processor, so the other side compiles its own."""
        return call, (self._remake,)

    def __dask_tokenize__(self) -> Any:
        return "finchlite.compiled", pickling.token(self._remake)

    def __repr__(self) -> str:
        types = ", ".join(map(repr, self._program.ftypes))
        return f"<compiled kernel {self._function.name}({types})>"

    def _repr_html_(self) -> str:
        return display.card(
            repr(self)[1:-1],
            display.beside(display.code(str(self.notation)), display.code(str(self.assembly))),
        )

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if not self._function.is_current:
            raise UnsupportedError(outdated(self._function.name), self._function.position)
        if keywords or len(arguments) != len(self._function.parameters):
            arguments = bind(self._function, arguments, keywords)
        key, plain = signature(arguments)
        if (known := self._replays.get(key)) and (
            result := known(arguments, plain, config.current().threads)
        ) is not replay.DECLINED:
            return result
        wrapped = wrap(self._function, arguments, self._written)
        for place, wanted in enumerate(self._program.ftypes):
            try:
                _conform(wrapped, place, wanted, place in self._written)
            except FinchError as error:
                raise blame(error, self._function, place) from None
        version, guard = self._sized(wrapped.values) if self._sized else (self, None)
        return version.run(arguments, wrapped, self._replays, key, guard)

    def run(
        self,
        given: Sequence[Any],
        wrapped: Arguments,
        replays: dict[Any, replay.Replay],
        key: Any,
        guard: Any,
    ) -> Any:
        """The long way through a call, which leaves a replay for the next if it can."""
        program = self._program
        with located(self._function.position):
            if self._interpreted:
                return self._interpret(given, wrapped)
            values, returned = program.run(wrapped.values)
        wrapped.write_back()
        finish = _finisher(program, wrapped.has_array)
        if not wrapped.copied and (
            recorded := replay.record(
                program, signature(given)[1], values, self._written, finish, guard
            )
        ):
            if len(replays) >= replay.MAX_REPLAYS:
                replays.clear()
            replays[key] = recorded
        return finish([*given, *(output.to_numpy() for output in values[len(given) :]), *returned])

    def _interpret(self, given: Sequence[Any], wrapped: Arguments) -> Any:
        results = interpreted(self._program, wrapped.values)
        wrapped.write_back()
        own = {
            id(value): x
            for value, x in zip(wrapped.values, given, strict=True)
            if not is_scalar(value)
        }

        def result(value: Any) -> Any:
            value = value.to_numpy() if isinstance(value, BufferizedNDArray) else value
            return (
                holding(value)
                if wrapped.has_array or isinstance(value, SparseTensor)
                else np.asarray(value)[()]
            )

        return _shaped(self._function, [own[id(x)] if id(x) in own else result(x) for x in results])


def _finisher(program: Program, has_array: bool) -> Callable[[list[Any]], Any]:
    """From the arguments, the outputs and the returned values, to what the kernel gives."""
    function, lowered = program.notation, program.lowered
    ftypes = [*program.ftypes, *(output.ftype for output in lowered.outputs), *lowered.returned]

    def getter(place: int) -> Callable[[list[Any]], Any]:
        ftype = ftypes[place]
        if place < len(program.ftypes):
            return itemgetter(place)
        if has_array or isinstance(ftype, SparseFType):
            return lambda values: holding(values[place])
        if place >= len(ftypes) - len(lowered.returned) or getattr(ftype, "ndim", 1) == 0:
            return lambda values: np.asarray(values[place])[()]
        return itemgetter(place)

    getters = [getter(place) for place in lowered.results]
    if function.result and not isinstance(function.result.value, tuple):
        return getters[0]
    return lambda values: _shaped(function, [get(values) for get in getters])


def _shaped(function: Notation, results: list[Any]) -> Any:
    if function.result is None:
        return None
    return tuple(results) if isinstance(function.result.value, tuple) else results[0]


def _conform(wrapped: Arguments, place: int, wanted: FType, written: bool) -> None:
    """Fit an argument to the FType that was compiled for, without changing its values."""
    value = wrapped.values[place]
    if (found := ftype(value)) == wanted:
        return
    mismatch = f"this was compiled for {wanted!r}, not {found!r}"
    if getattr(found, "ndim", None) != getattr(wanted, "ndim", None):
        raise ShapeError(mismatch)
    if isinstance(wanted, NumberFType) and isinstance(found, NumberFType):
        if not (
            can_store(found, wanted.dtype) if found.weak else np.can_cast(found.dtype, wanted.dtype)
        ):
            raise DTypeError(mismatch)
        wrapped.values[place], wrapped.copied = convert(value, wanted.dtype), True
    elif (
        isinstance(wanted, BufferizedNDArrayFType)
        and isinstance(value, BufferizedNDArray)
        and value.element_type == wanted.element_type
    ):
        if not wanted.holds(value):
            wrapped.copied = True
            if written:
                wrapped.borrowed.setdefault(place, value.to_numpy())
        wrapped.values[place] = wanted(value)
    elif isinstance(value, SparseTensor) and (wide := value.widened()).ftype == wanted:
        wrapped.values[place], wrapped.copied = wide, True
    else:
        raise DTypeError(mismatch)
