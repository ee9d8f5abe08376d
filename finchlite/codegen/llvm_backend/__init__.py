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


class LLVMBackend:
    language = "llvm"

    def source_of(self, function: Function) -> str:
        return generate(function)[0]

    def compile(self, function: Function) -> NativeExecutable:
        source, outlined, failures = generate(function)
        return NativeExecutable(outlined, failures, source, _load)


def _load(source: str) -> machine.Library:
    parts, offset = list[machine.Part](), 0
    for module in re.split(r"^(?=; ModuleID)", source, flags=re.MULTILINE)[1:]:
        parts.append(machine.Part((_shared if parts else _built)(module), offset))
        offset += module.count("\n")
    support()  # the kernel is linked to it on loading
    return machine.Library(*parts)


def _built(module: str) -> Artifact:
    """A module is named for the function that it exports."""
    exported = module.split('"', 2)[1]
    return cached(module, lambda: machine.build([with_locations(module)], [exported]))


_shared = lru_cache(maxsize=256)(_built)
