"""From LLVM IR to machine code in this process."""

import zlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

import llvmlite.binding as llvm

from finchlite.codegen import locations
from finchlite.codegen.cache import Artifact
from finchlite.codegen.target import current_target


class Part(NamedTuple):
    """Machine code for a part of a source, whose lines are counted from so far into the whole."""

    artifact: Artifact
    offset: int = 0


def build(modules: Sequence[str], exported: Collection[str]) -> Artifact:
    """Link, optimize and emit modules, of which only the `exported` functions stay visible."""
    machine = current_target().machine()
    module, *others = map(llvm.parse_assembly, modules)
    for other in others:
        module.link_in(other)
    module.triple, module.data_layout = current_target().triple, str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in exported:
            value.linkage = "internal"
    module.verify()
    # Vectors and unrolling are the schedule's choice, and LLVM would only redo the remainder loops.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    text = str(module)
    return Artifact(machine.emit_object(module), zlib.compress(text.encode()))


class Code:
    """Machine code for the current target, which can be read but is not loaded."""

    def __init__(self, *parts: Part) -> None:
        self._parts, self._target = parts, current_target()

    def listing(self, name: str) -> locations.Listing:
        texts = (locations.shifted(x.llvm, offset) for x, offset in self._parts)
        module, *others = map(llvm.parse_assembly, map(locations.with_directives, texts))
        for other in others:
            module.link_in(other)
        if name == "llvm":
            return locations.llvm_listing(str(module))
        return locations.machine_listing(self._target.machine().emit_assembly(module))


class Library(Code):
    """Loaded machine code. It is unloaded when this object goes."""

    def __init__(self, *parts: Part) -> None:
        super().__init__(*parts)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._target.machine())
        for artifact, _ in parts:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(artifact.object_code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return self._engine.get_function_address(name)

    def publish(self, name: str) -> None:
        """Let the libraries that are loaded later call a function of this one."""
        llvm.add_symbol(name, self.address(name))
