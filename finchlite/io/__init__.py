"""Files and wire formats. `fl.load` and `fl.save` are in `files`, and each format has a module."""

from importlib import import_module
from typing import TYPE_CHECKING

from finchlite.io.tensor_proto import pack_tensor, unpack_proto

if TYPE_CHECKING:
    from finchlite.io import xnnpack
else:

    def __getattr__(name: str) -> object:
        """`xnnpack` is slow to import, so it is imported when it is first used."""
        if name != "xnnpack":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module("finchlite.io.xnnpack")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = ["pack_tensor", "unpack_proto", "xnnpack"]
