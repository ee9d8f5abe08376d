"""The LLVM backend: assembly becomes LLVM IR, as it does through Numba, but without Numba."""

import re
from functools import lru_cache

from finchlite.assembly.nodes import Function
from finchlite.codegen import machine
from finchlite.codegen.cache import Artifact, cached
from finchlite.codegen.frame import NativeExecutable
from finchlite.codegen.llvm_backend.source import generate
from finchlite.codegen.locations import with_locations
from finchlite.codegen.support import support
from finchlite.codegen.target import Target, current_target


class LLVMBackend:
    language = "llvm"

    def source_of(self, function: Function) -> str:
        return generate(function)[0]

    def compile(self, function: Function) -> NativeExecutable:
        source, outlined, failures = generate(function)
        return NativeExecutable(outlined, failures, source, _load)

    def code_of(self, source: str) -> machine.Code:
        return machine.Code(*_parts(source))


def _load(source: str) -> machine.Library:
    support()  # the kernel is linked to it on loading
    return machine.Library(*_parts(source))


def _parts(source: str) -> list[machine.Part]:
    parts, offset = list[machine.Part](), 0
    for module in re.split(r"^(?=; ModuleID)", source, flags=re.MULTILINE)[1:]:
        artifact = _shared(module, current_target()) if parts else _built(module)
        parts.append(machine.Part(artifact, offset))
        offset += module.count("\n")
    return parts


def _built(module: str) -> Artifact:
    """A module is named for the function that it exports."""
    exported = module.split('"', 2)[1]
    return cached(module, lambda: machine.build([with_locations(module)], [exported]))


@lru_cache(maxsize=256)
def _shared(module: str, target: Target) -> Artifact:
    return _built(module)
