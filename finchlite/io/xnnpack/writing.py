"""Dataclasses to flatbuffers, with the builder of the `flatbuffers` package."""

from typing import Any

import numpy as np

from finchlite.errors import FormatError
from finchlite.io.extras import require
from finchlite.io.xnnpack.layout import ENUM, OneOf, Scalar, Vector, is_enum, layout

ALIGNMENT = 16


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def write(root: Any, identifier: bytes) -> bytes:
    library = require("flatbuffers", "xnnpack")
    builder = library.Builder(1024)
    try:
        builder.Finish(_table(builder, root, type(root)), identifier)
    except library.builder.BuilderSizeError:
        raise FormatError("a flatbuffer cannot hold 2 GiB or more") from None
    return bytes(builder.Output())


def _child(builder: Any, value: Any, kind: Any) -> int:
    if kind is str:
        return builder.CreateString(value)
    if kind is bytes:
        builder.Prep(ALIGNMENT, len(value))
        return builder.CreateByteVector(value)
    if not isinstance(kind, Vector):
        return _table(builder, value, type(value) if isinstance(kind, OneOf) else kind)
    if isinstance(kind.item, Scalar):
        return builder.CreateNumpyVector(np.array(value, "<" + kind.item.code))
    items = [_child(builder, item, kind.item) for item in value]
    builder.StartVector(4, len(items), 4)
    for item in reversed(items):
        builder.PrependUOffsetTRelative(item)
    return builder.EndVector()


def _table(builder: Any, table: Any, kind: type) -> int:
    slots: list[tuple[int, str, Any]] = []
    for name, id, own, is_optional in layout(kind):
        value = getattr(table, name)
        # An empty key counts as a key for the runtime, which then crashes.
        if value is None or (is_optional and own is str and not value):
            continue
        if isinstance(own, OneOf):
            slots.append((id, "Uint8", own.members.index(type(value)) + 1))
            id += 1
        if isinstance(own := ENUM if is_enum(own) else own, Scalar):
            slots.append((id, own.name, float(value) if own.code in "fd" else int(value)))
        else:
            slots.append((id, "UOffsetTRelative", _child(builder, value, own)))
    builder.StartObject(max((id + 1 for id, _, _ in slots), default=0))
    for id, name, value in slots:
        # A float is always written, as -0.0 would pass for the default.
        getattr(builder, f"Prepend{name}Slot")(id, value, None if "Float" in name else 0)
    return builder.EndObject()
