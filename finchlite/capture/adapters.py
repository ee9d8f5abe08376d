"""How a replay reaches the state of a real object, past the methods that have been traced."""

from collections import OrderedDict
from collections.abc import Iterator
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

#: The built-in containers that a class may extend.
CONTAINERS = (OrderedDict, dict, list)


def container_of(cls: type) -> Any:
    return next((x for x in CONTAINERS if issubclass(cls, x)), None)


def rebuilt(cls: type, fields: dict[str, Any], contents: Any, made: Any = None) -> Any:
    """A real object for one that the traced function has made. `made` is one to fill again."""
    container = container_of(cls)
    if made is None:
        made = (container or (cls if cls is SimpleNamespace else object)).__new__(cls)
    for name, value in fields.items():
        Attributes(made, object)[name] = value
    if container:
        container.clear(made)
        container.__init__(made, contents)
    return made


def slots_of(cls: type) -> list[str]:
    members = (item for base in cls.__mro__ for item in vars(base).items())
    return [x for x, raw in members if isinstance(raw, MemberDescriptorType) and x[:2] != "__"]


class Attributes:
    """The attributes of a real object or class as a mapping, past any hooks of its class."""

    __slots__ = ("base", "owner")

    def __init__(self, owner: Any, base: Any) -> None:
        self.owner, self.base = owner, base

    def __contains__(self, name: str) -> bool:
        slot = getattr(type(self.owner), name, None)
        if not isinstance(slot, MemberDescriptorType):
            return name in getattr(self.owner, "__dict__", ())
        try:
            slot.__get__(self.owner)
        except AttributeError:
            return False
        return True

    def __iter__(self) -> Iterator[str]:
        names = *slots_of(type(self.owner)), *getattr(self.owner, "__dict__", ())
        return filter(self.__contains__, names)

    def __getitem__(self, name: str) -> Any:
        return self.base.__getattribute__(self.owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        self.base.__setattr__(self.owner, name, value)

    def __delitem__(self, name: str) -> None:
        self.base.__delattr__(self.owner, name)


class Contents:
    """The items of a real dict or list, past any methods of its subclass."""

    def __init__(self, owner: Any, base: type) -> None:
        self.owner, self.base = owner, base


def _forwarded(name: str) -> Any:
    return lambda contents, *rest: getattr(contents.base, name)(contents.owner, *rest)


for _name in ("contains", "iter", "len", "getitem", "setitem", "delitem"):
    setattr(Contents, f"__{_name}__", _forwarded(f"__{_name}__"))
Contents.extend = _forwarded("extend")  # type: ignore[attr-defined]
