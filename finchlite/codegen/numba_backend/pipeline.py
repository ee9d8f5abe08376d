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
from numba.core import cgutils, codegen, compiler, registry, typed_passes, types, untyped_passes
from numba.core.compiler_machinery import PassManager

from finchlite.algebra.ftypes import INT64
from finchlite.codegen import frame
from finchlite.codegen.numba_backend.calls import TASK, slot_pointer, task_symbol
from finchlite.codegen.numba_backend.contexts import TARGET
from finchlite.codegen.numba_backend.emit import I64, Value
from finchlite.codegen.numba_backend.types import ftype_of

_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.IRLegalization,
    typed_passes.AnnotateTypes,
    typed_passes.NativeLowering,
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
    """Compile a kernel's main function, which finds its arguments in the frame."""

    def unpack(context: Any, builder: ir.IRBuilder, parameters: list[Any]) -> list[Value]:
        (pointer,) = builder.function.args
        ftypes = [INT64 if isinstance(t, types.CPointer) else ftype_of(t) for t in parameters[1:]]
        places = zip(parameters[1:], frame.slots(ftypes, frame.ARGUMENTS), strict=False)
        return [
            pointer,
            *(
                context.unpack_value(
                    builder, t, slot_pointer(context, builder, pointer, I64(slot), t)
                )
                for t, slot in places
            ),
        ]

    return _njit(function, frame.ENTRY, ir.FunctionType(ir.VoidType(), [I64.as_pointer()]), unpack)


def njit_task(function: Callable[..., None]) -> Any:
    """Compile the body of a parallel loop, which finds its arguments in a closure."""

    def unpack(context: Any, builder: ir.IRBuilder, parameters: list[Any]) -> list[Value]:
        pointer, closure, first, last = builder.function.args
        layout = ir.LiteralStructType([context.get_value_type(t) for t in parameters[3:]])
        captured = builder.load(builder.bitcast(closure, layout.as_pointer()))
        return [
            pointer,
            first,
            last,
            *cgutils.unpack_tuple(builder, captured, len(layout.elements)),
        ]

    return _njit(function, task_symbol(function.__name__), TASK, unpack)


def njit_shared(function: Callable[..., None]) -> Any:
    """Declare a function that kernels share. Its `compiled()` compiles it, once for them all."""
    declared = _Dispatcher(function, targetoptions=dict(_OPTIONS), pipeline_class=_Compiler)
    parameters = map(declared.targetctx.get_value_type, function.__annotations__.values())
    c_type = ir.FunctionType(ir.VoidType(), list(parameters))
    declared.compiled = partial(
        _njit, function, function.__name__, c_type, lambda _, x, __: x.function.args
    )
    return declared


def _njit(
    function: Any, symbol: str, c_type: ir.FunctionType, unpack: Callable[..., list[Value]]
) -> Any:
    parameters = list(function.__annotations__.values())
    dispatcher = _Dispatcher(function, targetoptions=dict(_OPTIONS), pipeline_class=_Compiler)
    dispatcher.compile(types.none(*parameters))
    dispatcher.disable_compile()
    (result,) = dispatcher.overloads.values()
    context, module = result.target_context, result.library.module
    inner = module.get_global(result.fndesc.llvm_func_name)
    inner.attributes.add("alwaysinline")
    # The runtime sees to it that no buffer that is written overlaps another.
    for argument in context.call_conv.get_arguments(inner)[1:]:
        if isinstance(argument.type, ir.PointerType):
            argument.add_attribute("noalias")
    builder = ir.IRBuilder(ir.Function(module, c_type, symbol).append_basic_block())
    context.call_conv.call_function(
        builder, inner, types.none, parameters, unpack(context, builder, parameters)
    )
    builder.ret_void()
    # Numba promises LLVM that signed sums do not overflow. In assembly, as in NumPy, they wrap.
    dispatcher.llvm_ir = re.sub(r" = (add|sub) nsw ", r" = \1 ", str(module))
    return dispatcher
