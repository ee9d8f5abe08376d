"""Calls that finchlite does not compile. Each call of the jit function makes them on real values.

One whose arguments are all early is made in the prologue. Any other is made in the body, or as a
callback from a compiled loop.
"""

import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from finchlite.arrays.array import term_of, unwrapped
from finchlite.capture import examples
from finchlite.capture.arrays import Traced
from finchlite.capture.constants import read_only
from finchlite.capture.containers import Dict, List, leaves, mapped
from finchlite.capture.memory import Memory
from finchlite.capture.numbers import Number, is_number, number_of
from finchlite.capture.objects import Instance
from finchlite.capture.opaque import Opaque
from finchlite.capture.origins import NUMERIC, PURE, is_library, module_of, package_of
from finchlite.capture.outputs import converted_text, is_immutable
from finchlite.capture.proxy import Fixed, Maybe
from finchlite.capture.tape import is_traced_code, user_position
from finchlite.driver.watch import timed, watchers
from finchlite.errors import FinchError, Position
from finchlite.logic.elementwise import broadcast_shape
from finchlite.logic.sizes import Symbolic, estimate
from finchlite.tensors.interchange import is_scipy

#: These give the shape of their first argument, unless an option says otherwise.
_KEEP_SHAPE = {
    *("fft", "ifft", "fft2", "ifft2", "fftn", "ifftn", "fftshift", "ifftshift", "dct", "idct"),
    *("inv", "cholesky", "expm", "matrix_power", "sort", "argsort", "partition", "argpartition"),
    *(
        "gaussian_filter",
        "uniform_filter",
        "median_filter",
        "laplace",
        "sobel",
        "interp",
        "softmax",
    ),
    *("tril", "triu", "roll", "angle", "sinc", "digitize", "isin", "unwrap", "nan_to_num"),
}


@dataclass(frozen=True)
class RoutineCall:
    """A function, with the line that calls it, which its errors and `fl.explain` show."""

    function: Callable[..., Any]
    name: str
    position: Position | None

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        try:
            if not watchers:
                return self.function(*arguments, **options)
            with timed(self.name, position=self.position):
                return self.function(*arguments, **options)
        except FinchError as error:
            error.position = error.position or self.position
            raise
        except Exception as error:
            has_line = any(is_traced_code(x) for x, _ in traceback.walk_tb(error.__traceback__))
            if self.position and not (has_line or getattr(error, "__notes__", None)):
                error.add_note(str(self.position))
            raise


def name_of(function: Any) -> str:
    name = getattr(function, "__name__", type(function).__name__).strip("_")
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"{name_of(owner)}.{name}"
    if hasattr(function, "__objclass__") or "." in getattr(function, "__qualname__", ""):
        return name
    parts = [x for x in module_of(function).split(".") if not x.startswith("_")]
    return ".".join([*parts[:2], name]) if package_of(function) in ("numpy", "scipy") else name


def located(function: Any) -> RoutineCall:
    return RoutineCall(function, name_of(function), user_position())


def spelled(tape: Any, value: Any, what: str, leaf: Callable[[Any], str]) -> str:
    """An expression for an argument. `leaf` spells the stand-in for an array or a number."""

    def real(x: Any) -> str:
        if isinstance(x, Symbolic):
            return real(number_of(x))
        if isinstance(x, Traced | Number):
            return leaf(x)
        if isinstance(x, Opaque):
            return x._name
        if type(x) is Fixed:
            return tape.constant(x.value)
        if type(x) is Maybe:
            return f"({real(x.value)} if {real(x.flag)} else None)"
        if tape.outputs.has_placeholder(x):
            return tape.outputs.real(x)
        if isinstance(x, tuple | list | List) and (type(x) in (list, List) or isinstance(x, tuple)):
            items = "".join(f"{real(item)}, " for item in x)
            if not isinstance(x, tuple) or type(x) is tuple:
                return f"({items})" if type(x) is tuple else f"[{items}]"
            return f"tuple.__new__({tape.origin(type(x)) or tape.constant(type(x))}, ({items}))"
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
        if is_code or (isinstance(x, Instance) and what) or not (tape.origin(x) or is_immutable(x)):
            raise tape.refuse(f"fl.jit cannot give a {type(x).__name__} to {what}; call it outside")
        return tape.origin(x) or tape.constant(x)

    return real(value)


def call_routine(memory: Memory, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
    """The stand-in for the result of a function that has no effects."""
    tape: Any = memory.tape
    what = f".{arguments[1]}" if function is getattr else name_of(function)
    found = leaves((tuple(arguments), options))

    def is_early(x: Any) -> bool:
        if isinstance(x, Traced):
            is_attribute = function is getattr and x._origin in tape.values
            if is_attribute and (
                memory.is_dense(x) or arguments[1] in ("data", "indices", "indptr", "format")
            ):
                return True  # it is the same whatever has been stored
            return memory.is_early(x._held) and (is_attribute or not tape.region)
        if isinstance(x, Opaque):
            return not (x._is_late or (tape.region and package_of(x._kind) not in NUMERIC))
        x = number_of(x)
        return not (
            type(x) is Maybe
            or (isinstance(x, Number) and x._is_late)
            or tape.outputs.has_placeholder(x)
        )

    if all(map(is_early, found)):
        return _early(memory, function, arguments, options, what)
    for x in (x for x in found if isinstance(x, Instance | MethodType | FunctionType)):
        spelled(tape, x, what, str)  # it refuses the user's code
    example, given = examples.result_of(tape, function, arguments, options, what)
    arrays = [x for x in found if isinstance(x, Traced)]
    shared = [
        x
        for x, y in zip(found, leaves(given), strict=False)
        if isinstance(x, Traced) and _is_view_of(example, y)
    ]
    retains = not all(is_number(x) or isinstance(x, np.ndarray) for x in leaves(_as_tuple(example)))
    shape = _known_shape(function, arguments, options, arrays, example)
    if tape.region and tape.history.is_recording and not shared:
        return tape.pure_call(function, arguments, options, example, shape)
    name = tape.effect(function, arguments, options, retains=retains)
    result = tape.late(name, example, shape)
    if name in tape.history.definitions:
        results = leaves(_as_tuple(result))
        tape.history.definitions[name].detail.results = [
            term_of(unwrapped(x)[0]) if isinstance(x, Traced | Number) else None for x in results
        ]
    for array in (x for x in leaves(result) if isinstance(x, Traced) and shared):
        if tape.region:
            tape.region.frozen[array._name] = f"the view that {what} gives"
        else:
            tape.sources[array._name].memory = tape.sources[shared[0]._base._name].memory
    return result


def _as_tuple(value: Any) -> Any:
    return tuple(value) if isinstance(value, tuple) else value


def _is_view_of(result: Any, operand: Any) -> bool:
    arrays = (x for x in leaves(_as_tuple(result)) if isinstance(x, np.ndarray))
    return isinstance(operand, np.ndarray) and any(np.may_share_memory(x, operand) for x in arrays)


def _known_shape(
    function: Any, arguments: Any, options: Any, arrays: list[Any], example: Any
) -> Any:
    """The symbolic shape of a result, where it is simple. Otherwise its sizes are read."""
    name, shape = getattr(function, "__name__", ""), None
    is_plain = not {"n", "s", "axis"} & {x for x, y in options.items() if x != "axis" or y is None}
    if not arrays or type(example) is not np.ndarray or package_of(function) not in NUMERIC:
        return None
    if (
        isinstance(function, np.ufunc)
        and not function.signature
        and all(is_number(x) or isinstance(x, Traced) for x in arguments)
    ):
        shape = broadcast_shape([x.shape for x in arrays])
    elif (
        name in _KEEP_SHAPE
        and is_plain
        and arrays[0] is arguments[0]
        and not ("fft" in name or "dct" in name) * len(arguments[1:])
    ):
        shape = arrays[0].shape
    elif name in ("solve", "solve_triangular") and len(arrays) == 2 and arrays[0].ndim == 2:
        shape = arrays[1].shape
    return shape if shape is not None and tuple(map(estimate, shape)) == example.shape else None


def _early(
    memory: Memory, function: Any, arguments: Any, options: dict[str, Any], what: str
) -> Any:
    """The function gets read-only views of any arrays."""
    tape = memory.tape

    def leaf(x: Any) -> str:
        return (
            x._name
            if isinstance(x, Number)
            else _array_text(memory, x, is_read_only=function is not getattr)
        )

    is_arithmetic = all(map(is_number, arguments)) and package_of(function) in PURE
    is_listed = not (is_arithmetic or function is getattr)
    tape.has_calls |= is_listed and any(isinstance(x, Traced) for x in leaves(tuple(arguments)))
    subject = "" if hasattr(function, "cache_info") else what
    text = tape.spelled_call(
        located(function) if is_listed else function,
        arguments,
        options,
        lambda x: spelled(tape, x, subject, leaf),
    )
    arrays = [x._base for x in leaves(tuple(arguments)) if isinstance(x, Traced)]
    given = (tape.values.get(x._name) for x in arrays)
    if arrays and all(isinstance(x, np.ndarray) and x.flags.writeable for x in given):
        text = tape.call_text(_writable, text)
    try:
        name = tape.read(text, is_shared=is_arithmetic or function is getattr)
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        raise tape.refuse(f"fl.jit cannot let {what} update an array; assign its result") from None
    result = tape.stand_in(name)
    if not tape.region or function is getattr or hasattr(function, "cache_info"):
        return result
    # Each iteration has a new array, which is copied from this one if it is updated.
    return (
        mapped(lambda x: memory.array(x._held)._as(x._kind) if isinstance(x, Traced) else x, result)
        if isinstance(result, tuple | Traced | List)
        else result
    )


def _writable(result: Any) -> Any:
    """A view of an argument is read-only only because that was. A broadcast stays so."""
    for x in result if type(result) in (list, tuple) else [result]:
        if isinstance(x, np.ndarray) and x.base is not None and not x.flags.writeable:
            with suppress(ValueError):
                x.flags.writeable = all(x.strides) or x.size < 2
    return result


def _array_text(memory: Memory, array: Traced, *, is_read_only: bool) -> str:
    if (text := array._origin) is None:
        memory.materialize_early(array._base)
        text = converted_text(array, memory.view_text(array._held))
    return memory.tape.call_text(read_only, text) if is_read_only else text
