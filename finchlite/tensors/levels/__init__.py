"""The levels of a sparse tensor. Each is one file, which says how it is read and appended to."""

from importlib import import_module

from finchlite.algebra.formats import LEVELS
from finchlite.tensors.levels.base import Level

#: The level `band` is the class `Band` in `band.py`.
CLASSES: dict[str, type[Level]] = {
    name: getattr(import_module(f"{__name__}.{name}"), name.title()) for name in LEVELS
}
