"""The names of a kernel's enclosing scope, read once, when the kernel is defined."""

import ast
import builtins
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from finchlite.algebra.formats import Format
from finchlite.notation.constructs import FL
from finchlite.symbolic.source import Source

#: What `Scope.value` gives for an expression that is not a value of the enclosing scope.
NOT_STATIC: Any = object()
_DESCRIBE_TYPES = (np.dtype, np.iinfo, np.finfo)


class Scope:
    def __init__(self, source: Source, outer: Mapping[str, Any], local_names: set[str]) -> None:
        self.source = source
        self.outer = outer
        self.local_names = local_names

    def value(self, node: ast.expr, *, called: bool = False) -> Any:
        """The object that a name, an attribute or a constant stands for.

        A kernel's own variables are never functions or modules, so they hide neither.
        """
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if called or name not in self.local_names:
                if name in self.outer:
                    return self.outer[name]
                if hasattr(builtins, name):
                    return getattr(builtins, name)
                if name in self.local_names:
                    raise self.source.fail(f"{name} is a variable, and cannot be called", node)
                raise self.source.fail(f"the name {name} is not defined", node)
            case ast.Attribute(owner, name):
                return self._attribute(owner, name, node)
            case ast.Subscript(owner, ast.Constant(key)):
                container = self.value(owner)
                if isinstance(container, tuple | dict):
                    try:
                        return container[key]  # type: ignore[index]
                    except (LookupError, TypeError):
                        raise self.source.fail(
                            f"{ast.unparse(node)} does not exist", node
                        ) from None
            case ast.Call(callee, arguments, keywords) if self.value(callee, called=True) is Format:
                try:
                    options = {
                        str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords
                    }
                    return Format(*map(self.value, arguments), **options)
                except (TypeError, ValueError) as error:
                    raise self.source.fail(f"cannot make this format: {error}", node) from None
            case ast.Call(callee, [argument], []):
                function = self.value(callee, called=True)
                text = isinstance(argument, ast.Constant) and isinstance(argument.value, str)
                if any(function is f for f in _DESCRIBE_TYPES) or (function is float and text):
                    try:
                        return function(self.value(argument))
                    except (TypeError, ValueError, SyntaxError):
                        raise self.source.fail(
                            f"cannot evaluate {ast.unparse(node)}", node
                        ) from None
        return NOT_STATIC

    def _attribute(self, owner: ast.expr, name: str, node: ast.expr) -> Any:
        if isinstance(owner, ast.Name) and owner.id in self.local_names:
            value = self.outer.get(owner.id)
            is_module = value is FL or isinstance(value, ModuleType)
            if not is_module or name in ("shape", "dtype", "real", "imag"):
                return NOT_STATIC
        elif (value := self.value(owner)) is NOT_STATIC:
            return NOT_STATIC
        if getattr(value, "__name__", None) == "finchlite" and not hasattr(value, name):
            value = FL
        if name.startswith("__") or not hasattr(value, name):
            raise self.source.fail(f"{ast.unparse(node)} is not defined", node)
        return getattr(value, name)
