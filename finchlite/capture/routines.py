"""Calls that have no effects and that finchlite does not compile. The prologue makes them."""

from contextlib import suppress
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from finchlite.capture.arrays import Traced
from finchlite.capture.constants import read_only
from finchlite.capture.containers import Dict, List, leaves
from finchlite.capture.memory import Memory
from finchlite.capture.numbers import Number, is_number
from finchlite.capture.objects import Instance
from finchlite.capture.opaque import Opaque
from finchlite.capture.origins import PURE, is_library, package_of
from finchlite.capture.outputs import converted_text, is_immutable
from finchlite.tensors.interchange import is_scipy


def call_routine(memory: Memory, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
    """The stand-in for the result. The function gets read-only views of any arrays."""
    tape = memory.tape
    name = getattr(function, "__name__", type(function).__name__).strip("_")
    what = f".{arguments[1]}" if function is getattr else name

    def real(x: Any) -> str:
        if isinstance(x, Traced):
            return _array_text(memory, x, what, is_read_only=function is not getattr)
        if isinstance(x, Number):
            return x._pinned() if x._is_late else x._name  # the first raises
        if isinstance(x, Opaque) and not x._is_late:
            return x._name
        if type(x) in (tuple, list, List):
            items = "".join(f"{real(item)}, " for item in x)
            return f"({items})" if type(x) is tuple else f"[{items}]"
        if type(x) is set:
            return f"{{*{real(tuple(x))}}}"
        if type(x) in (dict, Dict):
            return f"{{{', '.join(f'{real(key)}: {real(item)}' for key, item in x.items())}}}"
        if type(x) is slice:
            return f"slice(*{real((x.start, x.stop, x.step))})"
        if isinstance(x, np.ndarray) or is_scipy(x):
            return tape.call_text(read_only, tape.constant(x.copy()))
        # The user's code could have effects, and a prologue may run more than once for a call.
        is_code = isinstance(x, MethodType | FunctionType) and not is_library(x)
        is_code |= isinstance(x, Instance) and not hasattr(function, "cache_info")
        if is_code or not (tape.origin(x) or is_immutable(x)):
            raise tape.refuse(f"fl.jit cannot give a {type(x).__name__} to {what}; call it outside")
        return tape.origin(x) or tape.constant(x)

    text = tape.spelled_call(function, arguments, options, real)
    arrays = [x._base for x in leaves(arguments) if isinstance(x, Traced)]
    given = (tape.values.get(x._name) for x in arrays)
    if arrays and all(isinstance(x, np.ndarray) and x.flags.writeable for x in given):
        text = tape.call_text(_writable, text)
    try:
        result = tape.read(
            text, is_shared=all(map(is_number, arguments)) and package_of(function) in PURE
        )
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        raise tape.refuse(f"fl.jit cannot let {what} update an array; assign its result") from None
    return tape.stand_in(result)


def _writable(result: Any) -> Any:
    """A view of an argument is read-only only because that was. A broadcast stays so."""
    for x in result if type(result) in (list, tuple) else [result]:
        if isinstance(x, np.ndarray) and x.base is not None and not x.flags.writeable:
            with suppress(ValueError):
                x.flags.writeable = all(x.strides) or x.size < 2
    return result


def _array_text(memory: Memory, array: Traced, what: str, *, is_read_only: bool) -> str:
    tape = memory.tape
    if array._origin in tape.values and not is_read_only and memory.is_dense(array):
        return str(array._origin)  # its attributes are the same whatever has been stored in it
    if not memory.is_early(array._held):
        raise tape.refuse(
            f"fl.jit cannot trace {what} of an array that depends on an update in place or on a "
            "random draw. Use the array functions of finchlite, or move the call before those"
        )
    if (text := array._origin) is None:
        memory.materialize_early(array._base)
        text = converted_text(array, memory.view_text(array._held))
    return tape.call_text(read_only, text) if is_read_only else text
