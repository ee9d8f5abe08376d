"""The Numba backend: assembly becomes Python source, which Numba compiles.

Numba itself is imported only by that source, so a process that finds its kernels in the cache
never loads it.
"""

from finchlite.assembly.nodes import Function
from finchlite.codegen import machine
from finchlite.codegen.cache import Artifact, cached
from finchlite.codegen.frame import ENTRY, NativeExecutable
from finchlite.codegen.numba_backend.source import generate
from finchlite.codegen.support import support
from finchlite.errors import FinchError, InternalError


class NumbaBackend:
    def source_of(self, function: Function) -> str:
        return generate(function)[0]

    def compile(self, function: Function) -> NativeExecutable:
        source, outlined, failures = generate(function)
        return NativeExecutable(outlined, failures, source, _load)


def _load(source: str) -> machine.Library:
    artifact = cached(source, lambda: _build(source))
    support()  # the kernel is linked to it on loading
    return machine.Library(artifact)


def _build(source: str) -> Artifact:
    namespace: dict[str, object] = {"__name__": "finchlite_kernel"}
    try:
        exec(compile(source, "<finchlite kernel>", "exec"), namespace)
        modules = [value.llvm_ir for value in namespace.values() if hasattr(value, "llvm_ir")]
        return machine.build(modules, [ENTRY])
    except (FinchError, RecursionError, MemoryError):
        raise
    except Exception as error:
        raise InternalError(f"Numba could not compile the generated source: {error}") from None
