"""`numba.njit` for generated functions, up to LLVM IR.

Numba types and lowers each function. The functions of a kernel are then linked and optimized
together, once, and called through a frame, so Numba's own optimizer and wrappers are left out. This
file and `contexts.py` hold all that depends on Numba's compiler classes.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import (
    codegen,
    compiler,
    lowering,
    registry,
    transforms,
    typed_passes,
    types,
    untyped_passes,
)
from numba.core.compiler_machinery import PassManager, register_pass

from finchlite.codegen.emitters import calls
from finchlite.codegen.numba_backend.contexts import TARGET


class _Lower(lowering.Lower):
    """Says in a comment which line of the source the following instructions are for."""

    def lower_inst(self, inst: Any) -> None:
        if (place := (self.builder.block, inst.loc.line)) != getattr(self, "place", None):
            self.builder.comment(str(inst.loc.line))
            self.place = place
        super().lower_inst(inst)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Translation(untyped_passes.TranslateByteCode):
    """From bytecode to Numba's IR, without the steps that take quadratic time.

    One is the liveness analysis, which only places `del`s. Generated code counts no references.
    """

    _name = "finchlite_translation"

    def run_pass(self, state: Any) -> bool:
        state.bc.labels = set(state.bc.labels)  # it is searched at every instruction
        super().run_pass(state)
        state.func_ir.blocks = transforms.canonicalize_cfg(state.func_ir.blocks)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name, lowering_class = "finchlite_lowering", _Lower


_PASSES = (
    _Translation,
    untyped_passes.FixupArgs,
    typed_passes.NopythonTypeInference,
    _Lowering,
    typed_passes.NoPythonBackend,
)
_OPTIONS = {
    "nopython": True,
    "nogil": True,
    "error_model": "numpy",
    "boundscheck": False,
    "debug": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


class _Recorder(codegen.JITCodeLibrary):
    """Keeps the module that Numba lowers a function to."""

    def add_ir_module(self, module: ir.Module) -> None:
        self.module = module


class _Compiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        self.state.flags.no_compile = True
        self.state.library = _Recorder(self.state.targetctx.codegen(), "kernel")
        manager = PassManager("finchlite")
        for step in _PASSES:
            manager.add_pass(step)
        manager.finalize()
        return [manager]


class _Dispatcher(registry.CPUDispatcher):
    """The class behind `numba.njit`, for functions that Python never calls."""

    targetdescr = TARGET

    def add_overload(self, result: Any) -> None:
        self.overloads[tuple(result.signature.args)] = result


def njit_entry(function: Callable[..., None]) -> Any:
    """Compile a kernel's main function."""
    return _njit(function, calls.of_entry)


def njit_task(function: Callable[..., None]) -> Any:
    """Compile the body of a parallel loop."""
    return _njit(function, calls.of_task)


def njit_shared(function: Callable[..., None]) -> Any:
    """Declare a function that kernels share. Its `compiled()` compiles it, once for them all."""
    declared = _Dispatcher(function, targetoptions=dict(_OPTIONS), pipeline_class=_Compiler)
    declared.compiled = partial(_njit, function, calls.of_shared)
    return declared


def _njit(function: Any, convention_of: Callable[..., calls.Convention]) -> Any:
    parameters = list(function.__annotations__.values())
    dispatcher = _Dispatcher(function, targetoptions=dict(_OPTIONS), pipeline_class=_Compiler)
    dispatcher.compile(types.none(*parameters))
    dispatcher.disable_compile()
    (result,) = dispatcher.overloads.values()
    context, module = result.target_context, result.library.module
    inner = module.get_global(result.fndesc.llvm_func_name)
    calls.as_inner(inner, context.call_conv.get_arguments(inner)[1:])
    convention = convention_of(function.__name__, list(map(context.get_value_type, parameters[1:])))
    builder = ir.IRBuilder(calls.declared(module, convention).append_basic_block())
    arguments = convention.arguments(builder)
    context.call_conv.call_function(builder, inner, types.none, parameters, arguments)
    builder.ret_void()
    # Numba promises LLVM that signed sums do not overflow. In assembly, as in NumPy, they wrap.
    dispatcher.llvm_ir = re.sub(r" = (add|sub) nsw ", r" = \1 ", str(module))
    return dispatcher
