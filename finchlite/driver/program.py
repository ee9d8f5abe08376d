"""Scheduled notation, compiled for given FTypes on one backend."""

import gc
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from finchlite.algebra.ftypes import FType, convert
from finchlite.assembly import Function as Assembly
from finchlite.assembly.checker import check
from finchlite.assembly.interpreter import evaluate
from finchlite.assembly.passes import optimize
from finchlite.assembly.passes.bounds import add_bounds_checks
from finchlite.codegen import Backend, Executable
from finchlite.codegen.c_backend import CBackend
from finchlite.codegen.interpreted import InterpreterBackend
from finchlite.codegen.numba_backend import NumbaBackend
from finchlite.codegen.target import host
from finchlite.driver import watch
from finchlite.errors import AssemblyError, IndexOverflowError, InternalError, located
from finchlite.lowering.functions import Lowered, lower
from finchlite.lowering.protocol import StorageFType
from finchlite.notation import Function as Notation
from finchlite.notation.dtypes import Storage, Typing
from finchlite.notation.lifecycle import infer_lifecycle
from finchlite.notation.messages import allocating
from finchlite.symbolic.limits import refusing_deep_programs

_BACKENDS: dict[str, Backend] = {
    "numba": NumbaBackend(),
    "c": CBackend(),
    "assembly": InterpreterBackend(),
    "notation": InterpreterBackend(),  # it runs only edited assembly
}

_lock = threading.Lock()
# A child must not inherit this lock, or those of Numba and LLVM under it, from a thread it lacks.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@contextmanager
def compiling() -> Iterator[None]:
    """One thread compiles at a time, so that none repeats another's work."""
    with _lock, refusing_deep_programs():
        collects = gc.isenabled()
        gc.disable()  # compiling makes many objects and few cycles
        try:
            yield
        finally:
            if collects:
                gc.enable()


@dataclass(frozen=True)
class Program:
    notation: Notation
    typed: Notation
    ftypes: tuple[FType, ...]
    lowered: Lowered
    #: What is shown. An edited copy is compiled with bounds checks added.
    assembly: Assembly
    backend: Backend
    executable: Executable
    #: Makes the same program with int64 indices, for results that outgrow int32.
    wider: Callable[[], "Program"] | None = None
    #: The program before it was scheduled, and whether the compiler chose the schedule.
    written: Notation | None = None
    is_automatic: bool = False

    def with_assembly(self, edited: Assembly) -> "Program":
        check(edited)
        for what, parts in (
            ("parameters", lambda f: f.parameters),
            ("results", lambda f: f.results),
        ):
            old, new = ([value.type for value in parts(f)] for f in (self.assembly, edited))
            if old != new:
                raise AssemblyError(
                    f"the {what} must keep the types {old}, not {new}", edited.position
                )
        return replace(
            self,
            assembly=edited,
            executable=self.backend.compile(add_bounds_checks(edited)),
            wider=None,
        )

    def run(self, arguments: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The arguments followed by the outputs, and the values that are returned."""
        watch.note(self)
        values, fields = self.prepare(arguments)
        try:
            return values, self.rebuild(self.executable(*fields))
        except IndexOverflowError:
            if self.wider is None:
                raise
        with compiling():
            wider = self.wider()
        return wider.run(arguments)

    def prepare(self, arguments: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The arguments followed by new outputs, and the fields of them all."""
        values = list(arguments)
        fields = [
            x
            for ftype, value in zip(self.ftypes, values, strict=True)
            for x in _flatten(ftype, value)
        ]
        if self.lowered.outputs:
            known = dict(zip(self.lowered.function.parameters, fields, strict=False))
            sizes = {
                p.name: convert(x, p.type.dtype)
                for p, x in known.items()
                if p.name in self.lowered.size_names
            }
            for output in self.lowered.outputs:
                with located(output.position):
                    shape = [int(evaluate(size, sizes)) for size in output.shape]
                    with allocating(output.name, shape):
                        values.append(output.ftype.empty(shape))
                fields += output.ftype.flatten(values[-1])
        return values, fields

    def rebuild(self, returned: Sequence[Any]) -> list[Any]:
        """The scalars and tensors whose fields the executable returned."""
        fields = iter(returned)
        return [
            t.rebuild(fields) if isinstance(t, StorageFType) else next(fields)
            for t in self.lowered.returned
        ]


def compile_program(
    function: Notation, ftypes: Sequence[FType], storage: Storage, backend: Any
) -> Program:
    """Compile an elaborated function exactly as it is scheduled."""
    function = infer_lifecycle(function)
    typed = Typing(function, ftypes, storage).typed()
    lowered = lower(typed)
    optimized = optimize(lowered.function, host().vector_bytes)
    try:
        check(optimized)
    except AssemblyError as error:
        raise InternalError(
            f"lowering made invalid assembly: {error.message}", error.position
        ) from None
    backend = _BACKENDS[backend] if isinstance(backend, str) else backend
    return Program(
        function, typed, tuple(ftypes), lowered, optimized, backend, backend.compile(optimized)
    )


def _flatten(ftype: FType, value: Any) -> tuple[Any, ...]:
    return ftype.flatten(value) if isinstance(ftype, StorageFType) else (value,)
