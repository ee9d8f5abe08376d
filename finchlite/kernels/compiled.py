"""A kernel compiled for given FTypes."""

from collections.abc import Callable
from functools import partial
from operator import call
from typing import Any

import numpy as np

from finchlite import config, display, pickling
from finchlite.algebra.ftypes import FType, NumberFType, can_store, convert
from finchlite.assembly import Function as Assembly
from finchlite.assembly.parser import parse
from finchlite.driver.batch import DECLINED, Replay
from finchlite.driver.call import Call
from finchlite.driver.compiling import compiling
from finchlite.driver.program import Program
from finchlite.driver.specializer import Specializer
from finchlite.errors import ArgumentError, DTypeError, FinchError, ShapeError, UnsupportedError
from finchlite.kernels.arguments import Arguments, bind, blame, ftype, signature, wrap
from finchlite.kernels.running import first_call, written_parameters
from finchlite.notation import Function as Notation
from finchlite.notation.messages import outdated
from finchlite.schedule.variants import Variant
from finchlite.tensors.dense import BufferizedNDArray, BufferizedNDArrayFType
from finchlite.tensors.sparse import SparseTensor


class CompiledKernel:
    """A kernel compiled for given FTypes, with each stage of compilation. It runs on any shapes."""

    def __init__(
        self,
        written: Notation,
        specializer: Specializer,
        ftypes: tuple[FType, ...],
        backend: Any,
        remake: Callable[[], "CompiledKernel"],
    ) -> None:
        self._written, self._specializer = written, specializer
        self._program = specializer.program(ftypes, backend, Variant())
        #: Compiles it again, in another process.
        self._remake = remake
        self._replays: dict[Any, Replay] = {}

    @property
    def notation(self) -> Notation:
        """The program after scheduling."""
        scheduled, written = self._program.stages.scheduled, self._written
        return scheduled.replace(defaults=written.defaults, closure=written.closure)

    @property
    def assembly(self) -> Assembly:
        """The optimized low-level IR. `fl.assembly.parse` accepts its `str`."""
        return self._program.stages.assembly

    @property
    def source(self) -> str:
        """The code that the backend generated: Python for Numba, LLVM IR, or C."""
        return (
            str(self.notation) if self._program.is_interpreted else self._program.executable.source
        )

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
        if not text:
            raise UnsupportedError(f"this kernel's backend does not generate .{stage}")
        return text

    def with_assembly(self, edited: Assembly | str) -> "CompiledKernel":
        """Return a copy that runs edited assembly, with every memory access checked.

        `edited` is text, or an `fl.assembly.Function`.
        """
        with compiling():
            if not isinstance(edited, str | Assembly):
                raise ArgumentError(
                    f"expected assembly, or its text, not a {type(edited).__name__}"
                )
            parsed = parse(edited) if isinstance(edited, str) else edited
            return self._running(self._program.with_assembly(parsed), str(edited))

    def _running(self, program: Program, assembly: str) -> "CompiledKernel":
        other, remake = object.__new__(CompiledKernel), partial(_edited, self._remake, assembly)
        vars(other).update(vars(self), _program=program, _remake=remake, _replays={})
        return other

    def __reduce__(self) -> Any:
        """Machine code is for one processor, so the other side compiles its own."""
        return call, (self._remake,)

    def __dask_tokenize__(self) -> Any:
        return "finchlite.compiled", pickling.token(self._remake)

    def __repr__(self) -> str:
        types = ", ".join(map(repr, self._program.ftypes))
        return f"<compiled kernel {self._written.name}({types})>"

    def _repr_html_(self) -> str:
        return display.card(
            repr(self)[1:-1],
            display.beside(display.code(str(self.notation)), display.code(str(self.assembly))),
        )

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        function, program = self._written, self._program
        if not function.is_current:
            raise UnsupportedError(outdated(function.name), function.position)
        if keywords or len(arguments) != len(function.parameters):
            arguments = bind(function, arguments, keywords)
        key, raw = signature(arguments)
        if (known := self._replays.get(key)) and (
            result := known(raw, config.current().threads, arguments)
        ) is not DECLINED:
            return result
        wrapped = wrap(function, arguments, written_parameters(program.request.function))
        for number, wanted in enumerate(program.ftypes):
            try:
                _conform(wrapped, number, wanted)
            except FinchError as error:
                raise blame(error, function, number) from None
        if program.is_edited:
            own = Call.of(program, wrapped.values)
        else:
            own = self._specializer.call(wrapped.values, program.request.backend, program.ftypes)
        return first_call(function, own, arguments, wrapped, self._replays, key)


def _edited(remake: Callable[[], CompiledKernel], assembly: str) -> CompiledKernel:
    unedited = remake()
    copies = pickling.shared(unedited._program)  # Dask unpickles a kernel for every task
    if assembly not in copies:
        copies[assembly] = unedited.with_assembly(assembly)._program
    return unedited._running(copies[assembly], assembly)


def _conform(wrapped: Arguments, number: int, wanted: FType) -> None:
    """Fit an argument to the FType that was compiled for, without changing its values."""
    value = wrapped.values[number]
    if (found := ftype(value)) == wanted:
        return
    mismatch = f"this kernel was compiled for {wanted!r}, not {found!r}"
    if getattr(found, "ndim", None) != getattr(wanted, "ndim", None):
        raise ShapeError(mismatch)
    if isinstance(wanted, NumberFType) and isinstance(found, NumberFType):
        if not (
            can_store(found, wanted.dtype) if found.weak else np.can_cast(found.dtype, wanted.dtype)
        ):
            raise DTypeError(mismatch)
        wrapped.values[number], wrapped.copied = convert(value, wanted.dtype), True
    elif (
        isinstance(wanted, BufferizedNDArrayFType)
        and isinstance(value, BufferizedNDArray)
        and value.element_type == wanted.element_type
    ):
        if not wanted.holds(value):
            wrapped.copied = True
            if number in wrapped.written:
                wrapped.borrowed.setdefault(number, value.to_numpy())
        wrapped.values[number] = wanted(value)
    elif isinstance(value, SparseTensor) and (wide := value.widened()).ftype == wanted:
        wrapped.values[number], wrapped.copied = wide, True
    else:
        raise DTypeError(mismatch)
