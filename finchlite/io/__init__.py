"""Files and wire formats. `fl.load` and `fl.save` are in `files`, and each format has a module."""

from finchlite.io import xnnpack
from finchlite.io.tensor_proto import pack_tensor, unpack_proto

__all__ = ["pack_tensor", "unpack_proto", "xnnpack"]
