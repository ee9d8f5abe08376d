"""Stand-ins for classes that are written in Python, and for their instances.

They follow Python's rules for attributes, so that methods and properties are traced too. The
stand-in for a class is a class, and that for an object is an instance of it.
"""

import inspect
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from enum import Enum
from types import (
    BuiltinFunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from finchlite.capture.adapters import CONTAINERS, Attributes, Contents, container_of, slots_of
from finchlite.capture.containers import Dict, List
from finchlite.capture.origins import is_library
from finchlite.capture.proxy import ClassProxy, is_internal_caller
from finchlite.capture.tape import MISS, Tape

_BUILT_IN = BuiltinFunctionType | MethodDescriptorType | WrapperDescriptorType
#: Special names that the stand-in for a class does not simply forward.
_NOT_FORWARDED = {
    *("__class__", "__dict__", "__getattr__", "__getattribute__", "__setattr__", "__delattr__"),
    *("__init__", "__new__", "__del__", "__init_subclass__", "__class_getitem__"),
    *("__subclasshook__", "__set_name__", "__reduce__", "__reduce_ex__"),
}


class ClassInfo:
    """Looks up attributes in a real class and its bases."""

    def __init__(self, tape: Tape, real: type) -> None:
        self.tape, self.real = tape, real
        self.container = container_of(real)
        target = tape.constant(Attributes(real, type))
        self.namespace = Dict(tape, tape.constant(vars(real)), target=target)

    def lookup(self, name: str, after: type | None = None) -> Any:
        """The attribute before it is bound, or else MISS. `after` is the class of a `super`."""
        order = self.real.__mro__
        for base in order[order.index(after) + 1 :] if after else order:
            raw = vars(base).get(name, MISS)
            is_special = name.startswith("__") and name.endswith("__") and not callable(raw)
            if not (is_library(base) or is_special or isinstance(raw, MemberDescriptorType)):
                raw = info_of(stand_in_class(self.tape, base)).namespace.get(name, MISS)
            if raw is not MISS:
                return raw
        return MISS


class Class(ClassProxy):
    def __getattribute__(cls, name: str) -> Any:
        info = info_of(cls)
        if name in ("__name__", "__qualname__", "__mro__", "__class__", "__flags__"):
            return type.__getattribute__(cls, name)
        if name == "__dict__":
            return info.namespace
        if issubclass(info.real, Enum) and name in info.real.__members__:
            return info.tape.stand_in(info.tape.constant(info.real[name]))
        if (raw := info.lookup(name)) is MISS:
            if is_library(type(info.real)) or name.startswith("__"):
                return getattr(info.real, name)
            raw = info_of(stand_in_class(info.tape, type(info.real))).lookup(name)
            return getattr(info.real, name) if raw is MISS else _bound(raw, cls, type(cls))
        return _bound(raw, None, cls)

    def __setattr__(cls, name: str, value: Any) -> None:
        info_of(cls).namespace[name] = value

    def __delattr__(cls, name: str) -> None:
        del info_of(cls).namespace[name]

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        info = info_of(cls)
        if issubclass(info.real, Enum):
            return info.tape.routine(info.real, arguments, keywords)
        if type(info.real).__call__ is not type.__call__ or not is_plain_class(info.real):
            raise info.tape.refuse(
                f"fl.jit cannot make a {cls.__name__}; make it outside the function"
            )
        new = info.lookup("__new__")
        is_default = isinstance(new, _BUILT_IN)
        made = _made(cls) if is_default else _bound(new, None, cls)(cls, *arguments, **keywords)
        if type(made) is cls:
            _bound(info.lookup("__init__"), made, cls)(*arguments, **keywords)
        return made

    def __iter__(cls) -> Iterator[Any]:  # over the members of an enumeration
        return iter(info_of(cls).tape.routine(tuple, (cls,), {}))

    def __getitem__(cls, key: Any) -> Any:
        info = info_of(cls)
        is_enum = issubclass(info.real, Enum)
        return info.tape.routine(operator.getitem, (cls, key), {}) if is_enum else cls

    def __instancecheck__(cls, value: Any) -> bool:
        return cls.__subclasscheck__(type(value))

    def __subclasscheck__(cls, other: Any) -> bool:
        return issubclass(real_class(other), real_class(cls))


class _Fields:
    """Has the slots, and the dict into which `object.__setattr__` writes."""

    __slots__ = ("__dict__", "__weakref__", "_stand_in_contents", "_stand_in_fields")


class Instance(_Fields):
    """One that the traced function has made keeps its attributes in its own dict."""

    __slots__ = ()

    @property
    def __dict__(self) -> Any:  # type: ignore[override]
        return fields_of(self)

    def __getattr__(self, name: str) -> Any:
        cls, info, fields = type(self), info_of(type(self)), fields_of(self)
        static = inspect.getattr_static(info.real, name, None) if name[:2] != "__" else None
        is_data = _is_data_descriptor(static) and hasattr(type(static), "__get__")
        if not is_data and (found := fields.get(name, MISS)) is not MISS:
            return found
        raw = info.lookup(name)
        if raw is not MISS and not isinstance(raw, MemberDescriptorType | GetSetDescriptorType):
            return _bound(raw, self, cls)
        if (fallback := info.lookup("__getattr__")) is MISS:
            raise AttributeError(f"{cls.__name__!r} object has no attribute {name!r}")
        return _bound(fallback, self, cls)(name)

    def __setattr__(self, name: str, value: Any) -> None:
        _bound(info_of(type(self)).lookup("__setattr__"), self, type(self))(name, value)

    def __delattr__(self, name: str) -> None:
        _bound(info_of(type(self)).lookup("__delattr__"), self, type(self))(name)

    def __repr__(self) -> str:
        if is_internal_caller():
            return f"<{type(self).__name__}>"
        return info_of(type(self)).tape.text(repr, self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """For the `copy` module."""
        if info_of(type(self)).container:
            raise info_of(type(self)).tape.refuse(
                "fl.jit cannot copy this container; use dict(...)"
            )
        return _made, (type(self),), dict(fields_of(self))


class Super:
    """What `super()` gives."""

    def __init__(self, cls: type, owner: Any) -> None:
        self._arguments = cls, owner

    def __getattribute__(self, name: str) -> Any:
        cls, owner = object.__getattribute__(self, "_arguments")
        instance, kind = (None, owner) if isinstance(owner, Class) else (owner, type(owner))
        if (raw := info_of(kind).lookup(name, after=real_class(cls))) is MISS:
            raise AttributeError(f"'super' object has no attribute {name!r}")
        return _bound(raw, instance, kind)


def info_of(cls: type) -> ClassInfo:
    return type.__getattribute__(cls, "_stand_in_info")


def real_class(cls: Any) -> Any:
    return info_of(cls).real if isinstance(cls, Class) else cls


def is_plain_class(real: type) -> bool:
    """Whether its instances hold nothing but attributes, and the items of a dict or a list."""
    is_built_in = [isinstance(vars(x).get("__new__"), _BUILT_IN) for x in real.__mro__]
    allowed = (object, SimpleNamespace, *CONTAINERS)
    bases = [x for x, built_in in zip(real.__mro__, is_built_in, strict=True) if built_in]
    return all(x in allowed for x in bases) and isinstance(real.__getattribute__, _BUILT_IN)


def stand_in_class(tape: Tape, real: type) -> Any:
    if (known := tape.known(name := tape.constant(real))) is not MISS:
        return known
    namespace: dict[str, Any] = {"__slots__": (), "__module__": real.__module__}
    for base in reversed(real.__mro__[:-1]):
        for special, raw in vars(base).items():
            is_special = special[:2] == special[-2:] == "__" and special not in _NOT_FORWARDED
            is_built_in_repr = special == "__repr__" and isinstance(raw, _BUILT_IN)
            if is_special and callable(raw) and not is_built_in_repr:
                namespace[special] = _forwarder(special)
    if "__array__" in namespace:  # NumPy insists on a real array
        as_array = namespace["__array__"]
        namespace["__array__"] = lambda self, *rest, **options: np.asarray(as_array(self))
    if real.__hash__ is None:
        namespace["__hash__"] = None
    namespace["_stand_in_info"] = ClassInfo(tape, real)
    cls: Any = type.__new__(Class, real.__name__, (Instance,), namespace)
    for interface in (Mapping, Sequence):
        if issubclass(real, interface):
            interface.register(cls)
    return tape.remember(name, cls)


def stand_in_instance(tape: Tape, name: str, is_argument: bool) -> Instance:
    real = tape.values[name]
    cls = stand_in_class(tape, type(real))
    instance = tape.remember(name, object.__new__(cls), distinct_as=type(real))
    contents: Any = None
    if container := info_of(cls).container:
        source = tape.read(tape.call_text(Contents, name, tape.constant(container)))
        kind = List if container is list else Dict
        contents = kind(tape, source, is_argument=is_argument)
    is_argument = is_argument and is_dataclass(type(real))
    if slots_of(type(real)) or not type(real).__dictoffset__:
        source = tape.read(tape.call_text(Attributes, name, "object"))
        fields = Dict(tape, source, is_argument=is_argument)
    elif vars(real) is real:
        fields = contents
    elif (fields := tape.known(source := tape.read(f"{name}.__dict__"))) is MISS:
        fields = tape.remember(source, Dict(tape, source, is_argument=is_argument))
    _Fields._stand_in_fields.__set__(instance, fields)  # type: ignore[attr-defined]
    _Fields._stand_in_contents.__set__(instance, contents)  # type: ignore[attr-defined]
    vars(_Fields)["__dict__"].__set__(instance, fields._overlay)
    return instance


def fields_of(instance: Instance) -> Any:
    try:
        return _Fields._stand_in_fields.__get__(instance)  # type: ignore[attr-defined]
    except AttributeError:
        return vars(_Fields)["__dict__"].__get__(instance)


def contents_of(instance: Instance) -> Any:
    """The items of an instance of a class that extends a dict or a list, or else None."""
    slot: Any = _Fields._stand_in_contents  # type: ignore[attr-defined]
    try:
        return slot.__get__(instance)
    except AttributeError:
        container = info_of(type(instance)).container
        slot.__set__(instance, container and container())
        return slot.__get__(instance)


def _made(cls: type) -> Any:
    return object.__new__(cls)


def _forwarder(name: str) -> Any:
    def method(self: Instance, *arguments: Any, **keywords: Any) -> Any:
        return _bound(info_of(type(self)).lookup(name), self, type(self))(*arguments, **keywords)

    return method


def _is_data_descriptor(raw: Any) -> bool:
    return hasattr(type(raw), "__set__") and not isinstance(raw, MemberDescriptorType)


def _bound(raw: Any, instance: Any, cls: type) -> Any:
    if isinstance(raw, _BUILT_IN):
        return raw if instance is None else _built_in_method(raw, instance)
    get = getattr(type(raw), "__get__", None) if not isinstance(raw, Class) else None
    return get(raw, instance, cls) if get else raw


def _built_in_method(raw: Any, instance: Instance) -> Any:
    """A method that is written in C would not work on a stand-in, so this one takes its place."""
    name, info, cls = raw.__name__, info_of(type(instance)), type(instance)
    owner = getattr(raw, "__objclass__", object)

    def set_attribute(name: str, value: Any) -> None:
        if (
            _is_data_descriptor(inspect.getattr_static(info.real, name, None))
            and name != "__dict__"
        ):
            descriptor = info.lookup(name)
            type(descriptor).__set__(descriptor, instance, value)
        elif name in ("__class__", "__dict__"):
            raise info.tape.refuse(f"fl.jit cannot set {name}; do that outside the function")
        else:
            fields_of(instance)[name] = value

    def get_item(key: Any) -> Any:
        is_missing = info.container is not list and key not in contents_of(instance)
        if is_missing and (missing := info.lookup("__missing__")) is not MISS:
            return _bound(missing, instance, cls)(key)
        return contents_of(instance)[key]

    if name in ("__setattr__", "__delattr__"):
        return set_attribute if name == "__setattr__" else fields_of(instance).__delitem__
    if owner in CONTAINERS:
        return get_item if name == "__getitem__" else getattr(contents_of(instance), name)
    if owner is object:
        return (lambda: None) if name == "__init__" else raw.__get__(instance)
    if name == "__init__":  # of a SimpleNamespace
        return fields_of(instance).update
    raise info.tape.refuse(
        f"fl.jit cannot trace {cls.__name__}.{name}; use it outside the function"
    )
