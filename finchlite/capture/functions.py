"""Stand-ins for the user's functions and modules.

A function's stand-in runs the same code with other globals and closure cells, which read the real
ones through the tape. That needs no source, and reaches every function that it calls in turn.
"""

import builtins
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CellType, FunctionType, ModuleType
from typing import Any

from finchlite.capture.arrays import Traced
from finchlite.capture.containers import Dict
from finchlite.capture.library import LibraryFunction
from finchlite.capture.objects import Class, Instance, Super, real_class
from finchlite.capture.origins import is_library
from finchlite.capture.proxy import Proxy, kind_of
from finchlite.capture.syntax import FLOW, rewritten
from finchlite.capture.tape import MISS, Tape


def stand_in_function(tape: Tape, name: str) -> FunctionType:
    real = tape.values[name]
    tape.guard(f"{name}.__code__ is {tape.constant(real.__code__)}")
    if name.startswith("v"):
        tape.guard(f"{name}.__globals__ is {tape.constant(real.__globals__)}")
    scope = real.__globals__ if is_library(real) else _globals(tape, real.__globals__)._overlay
    code = real.__code__ if is_library(real) else rewritten(real)
    numbers = map(real.__code__.co_freevars.index, code.co_freevars)
    names = [tape.read(f"{name}.__closure__[{n}]") for n in numbers]
    cells = [tape.known(x) for x in names]
    new = [(x, OutsideCell(tape, x)) for x, cell in zip(names, cells, strict=True) if cell is MISS]
    for x, cell in new:
        tape.remember(x, cell, distinct_as=CellType)
    closure = tuple(tape.known(x).cell for x in names)
    function = tape.remember(name, FunctionType(code, scope, real.__name__, None, closure))
    function.__qualname__ = real.__qualname__
    for _, cell in new:  # only now, since a cell may hold the function itself
        cell.load()
    if real.__defaults__:
        function.__defaults__ = tape.stand_in(tape.read(f"{name}.__defaults__"))
    if real.__kwdefaults__:
        function.__kwdefaults__ = dict(tape.stand_in(tape.read(f"{name}.__kwdefaults__")))
    attributes = Dict(tape, f"{name}.__dict__")
    tape.guard(f"len({name}.__dict__) == {len(vars(real))}")
    attributes._stored = {key: attributes[key] for key in vars(real)}
    attributes._overlay = function.__dict__ = attributes._stored.copy()
    return function


class OutsideCell:
    def __init__(self, tape: Tape, name: str) -> None:
        self.tape, self.name, self.cell, self.stored = tape, name, CellType(), MISS
        tape.mutables.append(self)

    @property
    def is_bound(self) -> bool:
        return self.stored is not MISS

    def load(self) -> None:
        with suppress(ValueError):  # not assigned yet
            name = self.tape.read(f"{self.name}.cell_contents")
            self.cell.cell_contents = self.stored = self.tape.stand_in(name)

    def _stores(self, real: Callable[[Any], str]) -> Iterator[str]:
        try:
            value = self.cell.cell_contents
        except ValueError:
            value = MISS
        if value is not self.stored:
            self.stored, target = value, f"{self.name}.cell_contents"
            yield f"del {target}" if value is MISS else f"{target} = {real(value)}"


def _globals(tape: Tape, real: dict[str, Any]) -> Dict:
    """Its overlay serves as the globals, so Python looks in `_Builtins` for all that is not set."""
    if (known := tape.known(name := tape.constant(real))) is MISS:
        known = tape.remember(name, Dict(tape, name))
    if "__builtins__" not in known._overlay:
        fixed = {"__builtins__": _Builtins(tape, known), "__name__": real.get("__name__")}
        known._overlay.update(fixed)
        known._stored.update(fixed)
    return known


class _Builtins(dict[str, Any]):
    def __init__(self, tape: Tape, scope: Dict) -> None:
        self.tape, self.scope = tape, scope
        self["__import__"] = self.imported  # Python does not ask `__missing__` for this one
        self[FLOW] = tape.flow

    def __missing__(self, name: str) -> Any:
        if (value := self.scope.get(name, MISS)) is not MISS:
            return value
        if name in ("globals", "id"):
            return self.identity if name == "id" else lambda: self.scope
        return _REPLACED.get(name) or self.tape.stand_in(self.tape.constant(vars(builtins)[name]))

    def identity(self, value: Any) -> Any:
        tape = self.tape
        origin = value._origin if isinstance(value, Traced) else tape.origin(value)
        return tape.stand_in(tape.read(f"id({origin})")) if origin in tape.values else id(value)

    def imported(self, name: str, _: Any = None, *rest: Any) -> Any:
        module = __import__(name, self.tape.values[self.scope._source], *rest)
        return self.tape.stand_in(self.tape.constant(module))


class Module(Proxy):
    __slots__ = ("_real", "_scope", "_tape")
    _kind = ModuleType

    def __init__(self, tape: Tape, real: ModuleType) -> None:
        for name, value in {"_tape": tape, "_real": real}.items():
            object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        tape, real = self._tape, self._real
        if not is_library(real):
            if (value := _globals(tape, vars(real)).get(name, MISS)) is not MISS:
                return value
        elif isinstance(value := getattr(real, name), int | float):
            return value
        elif callable(value) or isinstance(value, ModuleType) or real.__name__ == "numpy":
            return tape.stand_in(tape.constant(value))
        return tape.stand_in(tape.read(tape.call_text(getattr, *map(tape.constant, (real, name)))))

    def __setattr__(self, name: str, value: Any) -> None:
        if is_library(self._real):
            raise self._tape.refuse(
                f"fl.jit cannot set {self._real.__name__}.{name}; set it outside"
            )
        _globals(self._tape, vars(self._real))[name] = value


def _real_classes(classes: Any) -> Any:
    if isinstance(classes, tuple):
        return tuple(map(_real_classes, classes))
    if isinstance(classes, LibraryFunction):
        return classes._real
    return type if classes is _type else real_class(classes)


def _isinstance(value: Any, classes: Any) -> bool:
    if isinstance(value, Proxy | Instance):
        return _issubclass(kind_of(value), classes)
    return isinstance(
        _real_classes(value) if isinstance(value, Class) else value, _real_classes(classes)
    )


def _issubclass(cls: Any, classes: Any) -> bool:
    return issubclass(_real_classes(cls), _real_classes(classes))


def _type(*arguments: Any) -> Any:
    return kind_of(*arguments) if len(arguments) == 1 else type(*arguments)


def _hasattr(value: Any, name: str) -> bool:
    if not isinstance(value, Proxy) or hasattr(value._kind, name):
        return isinstance(value, Proxy) or hasattr(value, name)
    return not hasattr(type(value), name) and hasattr(value, name)


def _super(*arguments: Any) -> Any:
    if not arguments:
        frame = sys._getframe(1)
        arguments = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    cls, owner = arguments
    return Super(cls, owner) if isinstance(owner, Instance | Class) else super(cls, owner)


#: The builtins that would see through a stand-in.
_REPLACED = {x.__name__[1:]: x for x in (_isinstance, _issubclass, _type, _hasattr, _super)}
