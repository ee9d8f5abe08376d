"""The JSON that describes a Binsparse tensor: its shape, its levels and the types of its arrays."""

import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from finchlite.errors import FormatError
from finchlite.io.values import MAX_RANK, shown
from finchlite.tensors.interchange import MAX_AXIS

#: The reference implementation in Python refuses "0.1".
_VERSION = "0.1.0"
_STRUCTURE = re.compile(r"(symmetric|skew_symmetric|hermitian)_(lower|upper)")


class Level(NamedTuple):
    is_sparse: bool
    #: How many axes it stands for.
    rank: int


_DENSE, _LIST, _PAIRS = Level(False, 1), Level(True, 1), Level(True, 2)
#: The levels of each predefined format, and its order of axes. An alias follows the usual name.
_PREDEFINED = {
    "DVEC": ((_DENSE,), (0,)),
    "DMATR": ((_DENSE, _DENSE), (0, 1)),
    "DMAT": ((_DENSE, _DENSE), (0, 1)),
    "DMATC": ((_DENSE, _DENSE), (1, 0)),
    "CVEC": ((_LIST,), (0,)),
    "CSR": ((_DENSE, _LIST), (0, 1)),
    "CSC": ((_DENSE, _LIST), (1, 0)),
    "DCSR": ((_LIST, _LIST), (0, 1)),
    "DCSC": ((_LIST, _LIST), (1, 0)),
    "COOR": ((_PAIRS,), (0, 1)),
    "COO": ((_PAIRS,), (0, 1)),
    "COOC": ((_PAIRS,), (1, 0)),
}


@dataclass(frozen=True)
class Descriptor:
    shape: tuple[int, ...]
    levels: tuple[Level, ...]
    #: The axes that the levels stand for, outermost first. Binsparse calls it `transpose`.
    order: tuple[int, ...]
    #: The number of stored values.
    count: int
    #: The type of each array, by its name.
    types: dict[str, Any]
    has_fill: bool
    structure: str | None = None


def parse(text: str | bytes) -> Descriptor:
    try:
        document = json.loads(text)
    except (RecursionError, ValueError) as error:
        raise FormatError(f"the descriptor is not JSON: {error}") from None
    fields = _field(document, "binsparse", dict)
    if not re.fullmatch(r"0\.1(\.\d+)?", version := _field(fields, "version", str)):
        raise FormatError(f"finchlite reads version 0.1 of Binsparse, not {shown(version)}")
    shape = tuple(_field(fields, "shape", list))
    if len(shape) > MAX_RANK or any(type(n) is not int or not 0 <= n <= MAX_AXIS for n in shape):
        raise FormatError(f"no array has the shape {shown(shape)}")
    if (name := _field(fields, "format", str)) == "custom":
        levels, order = _custom(_field(fields, "custom", dict), len(shape))
    elif name in _PREDEFINED:
        levels, order = _PREDEFINED[name]
    else:
        raise FormatError(f"{shown(name)} is not a format of Binsparse")
    if (rank := sum(level.rank for level in levels)) != len(shape):
        raise FormatError(f"the format has {shown(rank)} axes, but the shape is {shape}")
    structure = _field(fields, "structure", str) if "structure" in fields else None
    if structure is not None and not _STRUCTURE.fullmatch(structure):
        raise FormatError(f"{shown(structure)} is not a structure of Binsparse")
    if structure and not (rank == 2 and shape[0] == shape[1] and levels[-1].is_sparse):
        raise FormatError(f"only a square, sparse matrix can be {structure}")
    count = _field(fields, "number_of_stored_values", int)
    has_fill = "fill" in fields and _field(fields, "fill", bool)
    types = _field(fields, "data_types", dict)
    return Descriptor(shape, levels, order, count, types, has_fill, structure)


def _field(fields: Any, key: str, kind: type) -> Any:
    if not isinstance(fields, dict) or key not in fields:
        raise FormatError(f"the descriptor lacks {key!r}")
    if type(value := fields[key]) is not kind:
        raise FormatError(f"the descriptor's {key!r} must be a {kind.__name__}, not {shown(value)}")
    return value


def _custom(custom: dict[str, Any], rank: int) -> tuple[tuple[Level, ...], tuple[int, ...]]:
    levels, level = [], _field(custom, "level", dict)
    while (name := _field(level, "level_desc", str)) != "element":
        if name not in ("dense", "sparse"):
            raise FormatError(f"a level is dense, sparse or element, not {shown(name)}")
        if _field(level, "rank", int) < 1:
            raise FormatError(f"the rank of a level is at least 1, not {level['rank']}")
        levels.append(Level(name == "sparse", level["rank"]))
        level = _field(level, "level", dict)
    order = _field(custom, "transpose", list) if "transpose" in custom else [*range(rank)]
    if any(type(axis) is not int for axis in order) or sorted(order) != [*range(rank)]:
        raise FormatError(f"the transpose {shown(order)} is not an order of {rank} axes")
    return tuple(levels), tuple(order)


def text_of(descriptor: Descriptor) -> str:
    layout = descriptor.levels, descriptor.order
    fields: dict[str, Any] = {
        "version": _VERSION,
        "format": next((name for name, own in _PREDEFINED.items() if own == layout), "custom"),
        "shape": descriptor.shape,
        "number_of_stored_values": descriptor.count,
        "data_types": descriptor.types,
    }
    if descriptor.has_fill:
        fields["fill"] = True
    if fields["format"] == "custom":
        level: dict[str, Any] = {"level_desc": "element"}
        for is_sparse, rank in reversed(descriptor.levels):
            level = {"level_desc": "sparse" if is_sparse else "dense", "rank": rank, "level": level}
        fields["custom"] = {"level": level}
        if list(descriptor.order) != sorted(descriptor.order):
            fields["custom"]["transpose"] = descriptor.order
    return json.dumps({"binsparse": fields}, indent=2)
