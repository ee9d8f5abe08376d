"""Compile the kernels that a call ran once more, for another processor, to show their code."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from finchlite.assembly.passes.bounds import add_bounds_checks
from finchlite.codegen.llvm_backend import LLVMBackend
from finchlite.codegen.locations import Listing
from finchlite.codegen.numba_backend import NumbaBackend
from finchlite.codegen.target import Target, targeting
from finchlite.driver.compiling import compiling, progress
from finchlite.driver.pipeline import translate
from finchlite.driver.program import Program
from finchlite.driver.watch import Run
from finchlite.errors import InternalError, UnsupportedError


@dataclass(frozen=True)
class _Unloaded:
    """Takes the place of an executable."""

    source: str
    listing: Callable[[str], Listing]

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        raise InternalError("code for another processor cannot be run")


def retargeted(runs: list[Run], target: Target) -> list[Run]:
    """The same runs, with the target's programs in place of those that ran."""
    programs = dict.fromkeys(x.subject for x in runs if isinstance(x.subject, Program))
    compiled = {x: _compiled(x, target) for x in programs}
    return [replace(x, subject=compiled.get(x.subject, x.subject)) for x in runs]


def _compiled(program: Program, target: Target) -> Program:
    backend, request = program.backend, program.request
    if not isinstance(backend, NumbaBackend | LLVMBackend):
        raise UnsupportedError(
            f'target= needs the backend "numba" or "llvm", but {request.written.name} ran on '
            f"{request.backend!r}"
        )
    with compiling(), progress(request.written.name), targeting(target):
        stages = program.stages if program.is_edited else translate(*request[1:-1])
        source = backend.source_of(
            add_bounds_checks(stages.assembly) if program.is_edited else stages.assembly
        )
        code = _Unloaded(source, backend.code_of(source).listing)
    return replace(program, executable=code, _stages=stages, target=target)
