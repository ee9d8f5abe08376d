"""One variant of a function, compiled for given FTypes on one backend."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from finchlite import config
from finchlite.algebra.ftypes import FType
from finchlite.assembly import Function as Assembly
from finchlite.assembly.balance import spelled_out
from finchlite.assembly.checker import check
from finchlite.assembly.passes.bounds import add_bounds_checks
from finchlite.codegen import Backend, Executable
from finchlite.codegen.c_backend import CBackend
from finchlite.codegen.interpreted import InterpreterBackend
from finchlite.codegen.llvm_backend import LLVMBackend
from finchlite.codegen.numba_backend import NumbaBackend
from finchlite.codegen.target import Target, host
from finchlite.driver.cache import persistent
from finchlite.driver.compiling import compiling, progress
from finchlite.driver.pipeline import Stages, Steps, translate
from finchlite.errors import AssemblyError
from finchlite.lowering.functions import Lowered
from finchlite.lowering.protocol import StorageFType
from finchlite.notation import Function
from finchlite.schedule.variants import Variant

_BACKENDS: dict[str, Backend] = {
    "numba": NumbaBackend(),
    "llvm": LLVMBackend(),
    "c": CBackend(),
    "assembly": InterpreterBackend(),
    "notation": InterpreterBackend(),  # it runs only edited assembly
}


class Request(NamedTuple):
    """All that a program depends on."""

    #: The function as it was written, and as it was analysed.
    written: Function
    function: Function
    ftypes: tuple[FType, ...]
    steps: Steps
    variant: Variant
    #: A name, or the user's own backend.
    backend: Any


@dataclass(eq=False)
class Program:
    request: Request
    #: How it is called. Its function has no body.
    lowered: Lowered
    executable: Executable
    is_edited: bool = False
    _stages: Stages | None = field(default=None, repr=False)
    #: The processor that it was compiled for.
    target: Target = field(default_factory=host, repr=False)

    @classmethod
    def of(cls, request: Request) -> "Program":
        """From the disk cache, or else by running every pass."""
        stages = None

        def compiled() -> tuple[Lowered, Executable]:
            nonlocal stages
            with progress(request.written.name):
                stages = translate(*request[1:-1])
                header = replace(stages.lowered, function=stages.lowered.function.replace(body=()))
                # A backend of the user's own need not know the helpers.
                code = (
                    stages.assembly
                    if request.backend in config.BACKENDS
                    else spelled_out(stages.assembly)
                )
                return header, _backend(request).compile(code)

        lowered, executable = persistent(request[1:], request.backend, compiled)
        return cls(request, lowered, executable, _stages=stages)

    @property
    def stages(self) -> Stages:
        """A program from the disk cache runs its passes only when someone asks to see them."""
        if self._stages is None:
            with compiling():
                self._stages = translate(*self.request[1:-1])
        return self._stages

    @property
    def ftypes(self) -> tuple[FType, ...]:
        return self.request.ftypes

    @property
    def backend(self) -> Backend:
        return _backend(self.request)

    @property
    def is_interpreted(self) -> bool:
        """Whether the reference interpreter runs its notation."""
        return self.request.backend == "notation" and not self.is_edited

    def with_assembly(self, edited: Assembly) -> "Program":
        """Edited assembly is shown as it is, and compiled with bounds checks added."""
        check(edited)
        for what in ("parameters", "results"):
            old, new = ([x.type for x in getattr(f, what)] for f in (self.stages.assembly, edited))
            if old != new:
                raise AssemblyError(
                    f"the {what} must keep the types {old}, not {new}", edited.position
                )
        executable = self.backend.compile(add_bounds_checks(edited))
        stages = self.stages._replace(assembly=edited)
        return Program(self.request, self.lowered, executable, True, stages)

    def rebuild(self, returned: Sequence[Any]) -> list[Any]:
        """The scalars and tensors whose fields the executable returned."""
        fields = iter(returned)
        return [
            t.rebuild(fields) if isinstance(t, StorageFType) else next(fields)
            for t in self.lowered.returned
        ]


def _backend(request: Request) -> Backend:
    return _BACKENDS[request.backend] if isinstance(request.backend, str) else request.backend
