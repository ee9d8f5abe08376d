"""The names of a kernel's enclosing scope, as they are while it is parsed."""

import ast
import builtins
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from finchlite.algebra.formats import Format
from finchlite.errors import DTypeError, FinchError
from finchlite.notation.constructs import FL
from finchlite.symbolic.source import Source

#: What `Scope.value` gives for an expression that is not a value of the enclosing scope.
NOT_STATIC: Any = object()
_LIBRARIES = ("finchlite", "numpy", "math", "ml_dtypes", "operator")
_DESCRIBE_TYPES = (np.dtype, np.iinfo, np.finfo)
_PLAIN = re.compile(r"[<>=|]?[\w?]+")


class Scope:
    def __init__(self, source: Source, outer: Mapping[str, Any], local_names: set[str]) -> None:
        self.source = source
        self.outer = outer
        self.local_names = local_names
        #: The expressions that were evaluated, and that may have another value later.
        self.reads: dict[ast.expr, Any] = {}

    def value(self, node: ast.expr, *, called: bool = False) -> Any:
        """The object that a name, an attribute or a constant stands for.

        A kernel's own variables are never functions or modules, so they hide neither.
        """
        value = self._value(node, called)
        if value is not NOT_STATIC and any(map(self._may_change, ast.walk(node))):
            self.reads[node] = value
        return value

    def _may_change(self, node: ast.AST) -> bool:
        if not (isinstance(node, ast.Name) and node.id in self.outer):
            return False
        value = self.outer[node.id]
        return not isinstance(value, ModuleType) or value.__name__ not in _LIBRARIES

    def _value(self, node: ast.expr, called: bool = False) -> Any:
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
                return self._attribute(owner, name, node, called)
            case ast.Subscript(owner, ast.Constant(key)):
                container = self._value(owner)
                if isinstance(container, tuple | dict):
                    try:
                        return container[key]  # type: ignore[index]
                    except (LookupError, TypeError):
                        raise self.source.fail(
                            f"{ast.unparse(node)} does not exist", node
                        ) from None
            case ast.Call():
                return self._call(node)
        return NOT_STATIC

    def dtype(self, node: ast.expr) -> Any:
        """A value that is about to be given to `np.dtype`."""
        value = self.value(node)
        # NumPy's own grammar is much wider, and some of it, such as "M8[s/0]", ends the process.
        if isinstance(value, bytes) or (isinstance(value, str) and not _PLAIN.fullmatch(value)):
            raise DTypeError(f"{value!r} is not an element type", self.source.position(node))
        return value

    @contextmanager
    def evaluating(self, node: ast.expr) -> Iterator[None]:
        """Around the code of other libraries, which may raise anything, warnings included."""
        try:
            yield
        except FinchError as error:
            error.position = error.position or self.source.position(node)
            raise
        except RecursionError:
            raise
        except Exception as error:
            raise self.source.fail(f"cannot evaluate {ast.unparse(node)}: {error}", node) from None

    def _call(self, node: ast.Call) -> Any:
        function = self.value(node.func, called=True)
        if function is Format:
            try:
                options = {str(x.arg): ast.literal_eval(x.value) for x in node.keywords}
                return Format(*map(self.value, node.args), **options)
            except (OverflowError, TypeError, ValueError) as error:
                raise self.source.fail(f"cannot make this format: {error}", node) from None
        match node:
            case ast.Call(_, [ast.Constant(str(text))], []) if function is float:
                with self.evaluating(node):
                    return float(text)
            case ast.Call(_, [argument], []) if any(function is f for f in _DESCRIBE_TYPES):
                with self.evaluating(node):
                    return function(self.dtype(argument))
        return NOT_STATIC

    def _attribute(self, owner: ast.expr, name: str, node: ast.expr, called: bool) -> Any:
        if isinstance(owner, ast.Name) and owner.id in self.local_names:
            value = self.outer.get(owner.id)
            is_module = value is FL or isinstance(value, ModuleType)
            if not is_module or (not called and name in ("shape", "dtype", "real", "imag")):
                return NOT_STATIC
        elif (value := self._value(owner)) is NOT_STATIC:
            return NOT_STATIC
        with self.evaluating(node):
            if getattr(value, "__name__", None) == "finchlite" and not hasattr(value, name):
                value = FL
            if name.startswith("__") or not hasattr(value, name):
                raise self.source.fail(f"{ast.unparse(node)} is not defined", node)
            return getattr(value, name)
