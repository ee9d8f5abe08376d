"""The Numba backend: assembly becomes Python source, which Numba compiles.

Numba itself is imported only by that source, so a process that finds its kernels in the cache
never loads it.
"""

import re
from functools import lru_cache
from typing import Any

from finchlite.assembly.nodes import Function
from finchlite.codegen import machine
from finchlite.codegen.cache import Artifact, cached
from finchlite.codegen.frame import ENTRY, NativeExecutable
from finchlite.codegen.locations import with_locations
from finchlite.codegen.numba_backend.source import SHARED, generate, module
from finchlite.codegen.support import support
from finchlite.codegen.target import Target, current_target
from finchlite.errors import FinchError, InternalError


class NumbaBackend:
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
    parts = [machine.Part(cached(source, lambda: _build(source, ENTRY)))]
    for found in re.finditer(rf"^@{SHARED}\ndef (\w+).*?(?=\n\n\n)", source, re.M | re.DOTALL):
        own = module(found[0])
        offset = source.count("\n", 0, found.start()) - own.count("\n", 0, own.index(found[0]))
        parts.append(machine.Part(_shared(own, found[1], current_target()), offset))
    return parts


@lru_cache(maxsize=256)
def _shared(source: str, name: str, target: Target) -> Artifact:
    return cached(source, lambda: _build(source, name))


def _build(source: str, exported: str) -> Artifact:
    namespace: dict[str, Any] = {"__name__": "finchlite_kernel"}
    try:
        exec(compile(source, "<finchlite kernel>", "exec"), namespace)
        functions = namespace.values() if exported == ENTRY else [namespace[exported].compiled()]
        modules = [with_locations(x.llvm_ir) for x in functions if hasattr(x, "llvm_ir")]
        return machine.build(modules, [exported])
    except (FinchError, RecursionError, MemoryError):
        raise
    except Exception as error:
        raise InternalError(f"Numba could not compile the generated source: {error}") from None
