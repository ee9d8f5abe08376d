"""The C backend: assembly becomes C with GNU vector extensions, which the system compiles."""

from finchlite.assembly.nodes import Function
from finchlite.codegen.c_backend.compiler import SharedLibrary, system_compiler
from finchlite.codegen.c_backend.source import generate
from finchlite.codegen.frame import NativeExecutable


class CBackend:
    language = "c"

    def source_of(self, function: Function) -> str:
        return generate(function)[0]

    def compile(self, function: Function) -> NativeExecutable:
        source, outlined, failures = generate(function)
        return NativeExecutable(outlined, failures, source, _load)


def _load(source: str) -> SharedLibrary:
    return SharedLibrary(system_compiler(), source)
