"""The levels of a sparse tensor. Each is one file, which says how it is read and appended to."""

from finchlite.tensors.levels.band import Band
from finchlite.tensors.levels.base import Level
from finchlite.tensors.levels.blocks import Blocks
from finchlite.tensors.levels.bytemap import Bytemap
from finchlite.tensors.levels.coo import Coordinates
from finchlite.tensors.levels.dense import Dense
from finchlite.tensors.levels.hash import Hash
from finchlite.tensors.levels.list import List
from finchlite.tensors.levels.runs import Runs

LEVELS: dict[str, type[Level]] = {
    "dense": Dense,
    "list": List,
    "coo": Coordinates,
    "bytemap": Bytemap,
    "hash": Hash,
    "runs": Runs,
    "band": Band,
    "blocks": Blocks,
}
