"""A model in several safetensors files, which `model.safetensors.index.json` lists.

{"metadata": {"total_size": 48}, "weight_map": {"w": "model-00001-of-00002.safetensors", ...}}
"""

import os
from collections.abc import Callable
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from finchlite.errors import FormatError
from finchlite.io import safetensors
from finchlite.io.source import Source
from finchlite.io.values import shown

#: These only add up the shards, and would be wrong after a cast or a choice of arrays.
_TOTALS = ("total_size", "total_parameters")


def read(source: Source, path: str, load: Callable[[str], Any]) -> dict[str, np.ndarray]:
    """The arrays of all shards, with the metadata of the index and of the shards together."""
    if len(data := source.read(safetensors.MAX_HEADER + 1)) > safetensors.MAX_HEADER:
        raise FormatError(f"an index of shards has at most {safetensors.MAX_HEADER} bytes")
    index = safetensors.json_object(data, "the index")
    shard_of = index.get("weight_map")
    if not isinstance(shard_of, dict) or not all(isinstance(x, str) for x in shard_of.values()):
        raise FormatError("JSON is read only as an index of shards, which needs a weight_map")
    if not os.path.isfile(path):
        raise FormatError("an index of shards must be loaded by its path, to find the shards")
    paths = {name: _beside(path, name) for name in dict.fromkeys(shard_of.values())}
    shards = {name: load(path) for name, path in paths.items()}
    for key, name in shard_of.items():
        if key not in shards[name]:
            raise FormatError(f"it lists {shown(key)} in {shown(name)}, which has no such array")
    arrays = {key: shards[name][key] for key, name in shard_of.items()}
    metadata = safetensors.as_metadata(index.get("metadata"))
    metadata = {key: value for key, value in metadata.items() if key not in _TOTALS}
    for name, shard in shards.items():
        for key, array in shard.items():
            if arrays.setdefault(key, array) is not array:
                raise FormatError(f"{shown(key)} is in {shown(name)} and in another shard")
        for key, value in shard.metadata.items():
            if metadata.setdefault(key, value) != value:
                metadata[f"{name}:{key}"] = value
    return safetensors.archive(arrays, metadata)


def _beside(index: str, name: str) -> str:
    """Only the name is checked: in the Hugging Face cache, each file links to another folder."""
    parsed = PureWindowsPath(name)  # it splits at both kinds of slash
    if parsed.anchor or ".." in parsed.parts:
        raise FormatError(f"the shard {shown(name)} is outside the folder of the index")
    if not os.path.isfile(path := os.path.join(os.path.dirname(index), name)):
        raise FormatError(f"the shard {shown(name)} is missing")
    return path
