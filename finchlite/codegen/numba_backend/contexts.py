"""Numba's typing and lowering, with only what generated source uses: scalars, ranges and pointers.

The usual contexts load Numba's versions of NumPy and SciPy, which takes longer than compiling a
small kernel, and then try those for every operator. `numba.extending.intrinsic` loads them too.
"""

import copy
import inspect
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from numba.core import cpu, registry, types, typing
from numba.core.datamodel import models
from numba.cpython import builtins, iterators, numbers, rangeobj, tupleobj  # noqa: F401
from numba.extending import register_model, typeof_impl


class Intrinsic(types.Callable, types.Dummy):
    """`definition` takes the types of a call, and gives its signature and what emits its code."""

    def __init__(self, definition: Callable[..., Any], keeps_literals: bool = False) -> None:
        super().__init__(f"intrinsic {definition.__name__}")
        self.definition, self.keeps_literals = definition, keeps_literals
        self.emitters: dict[Any, Any] = {}

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        own = arguments if self.keeps_literals else map(types.unliteral, arguments)
        signature, emit = self.definition(*own)
        self.emitters[signature.args] = emit
        return signature.replace(pysig=inspect.signature(self.definition))

    def get_call_signatures(self) -> Any:
        return (), True

    def get_impl_key(self, signature: Any) -> Any:
        return self


intrinsic_of_literals = partial(Intrinsic, keeps_literals=True)
register_model(Intrinsic)(models.OpaqueModel)
typeof_impl.register(Intrinsic, lambda value, _: value)


class _Typing(typing.BaseContext):
    def __init__(self) -> None:
        self._signatures: dict[Any, Any] = {}
        super().__init__()

    def install_registry(self, declared: Any) -> None:
        """Without overloaded attributes, each of which would load the usual contexts."""
        if not self._registries:
            own, overloaded = copy.copy(declared), typing.templates._OverloadAttributeTemplate
            own.attributes = [x for x in own.attributes if not issubclass(x, overloaded)]
            super().install_registry(own)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if (key := (function, tuple(arguments))) not in self._signatures:
            self._signatures[key] = super().resolve_function_type(function, arguments, keywords)
        return self._signatures[key]


class _Lowering(cpu.CPUContext):
    def load_additional_registries(self) -> None:
        """None, and no memory manager."""

    def post_lowering(self, module: Any, library: Any) -> None:
        """This would link the memory manager."""

    def get_function(self, function: Any, signature: Any, **options: Any) -> Any:
        if not isinstance(function, Intrinsic):
            return super().get_function(function, signature, **options)
        emit = function.emitters[signature.args]
        return lambda builder, values, location=None: emit(builder, *values)


class _Target(registry.CPUTarget):
    @cached_property
    def _toplevel_typing_context(self) -> Any:
        return _Typing()

    @cached_property
    def _toplevel_target_context(self) -> Any:
        return _Lowering(self.typing_context)


TARGET = _Target("cpu")
