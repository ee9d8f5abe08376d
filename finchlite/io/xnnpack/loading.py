"""`load`: a payload or a .pte as a model."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from finchlite.errors import ArgumentError
from finchlite.io.values import naming
from finchlite.io.xnnpack import pte
from finchlite.io.xnnpack.delegate import Delegate
from finchlite.io.xnnpack.methods import MethodReader
from finchlite.io.xnnpack.model import Method, Model, Step
from finchlite.io.xnnpack.payload import as_bytes, read_payload


def load(path_or_bytes: Any, *, named_data: Mapping[str, Any] | None = None) -> Model:
    """Read and check an XNNPACK payload, or a .pte that ExecuTorch exported for XNNPACK.

    `named_data` has the bytes of the constants that are kept outside the file, by key. Kernels are
    compiled at the model's first call.
    """
    if not isinstance(named_data, Mapping | None):
        raise ArgumentError(f"named_data maps keys to bytes, and is not a {type(named_data)}")
    if isinstance(path_or_bytes, str | os.PathLike):
        name = os.fsdecode(path_or_bytes)
        data = memoryview(Path(name).read_bytes())
    else:
        name, data = "<bytes>", as_bytes(path_or_bytes, "a model that is not a path")
    with naming(name):
        if data[4:8] == pte.IDENTIFIER:
            return MethodReader(data, named_data or {}).model()
        delegate = Delegate(read_payload(data, named_data or {}))
    inputs, outputs = list(delegate.inputs.values()), list(delegate.outputs.values())
    specs = {id: delegate.declared[id].spec for id in inputs + outputs}
    step = Step("the payload", delegate, [*inputs], outputs)
    return Model(Method(inputs, outputs, specs, [step]), [delegate.graph])
