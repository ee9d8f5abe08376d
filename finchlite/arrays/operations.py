"""An operation on arrays, which is either computed at once or left pending."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from finchlite import config
from finchlite.algebra import ops
from finchlite.arrays import links
from finchlite.arrays.array import Array, held, holding, link, term_of, unwrapped, viewed
from finchlite.arrays.tracer import tracer, tracing
from finchlite.driver.values import signature
from finchlite.errors import FinchError
from finchlite.execution.evaluate import Recording, evaluate, remember
from finchlite.logic import shapes
from finchlite.logic.elementwise import scalar_class
from finchlite.logic.graph import ordered
from finchlite.logic.outputs import fitted, written
from finchlite.logic.terms import Input, Term
from finchlite.tensors.buffer import as_numpy
from finchlite.tensors.dense import is_addressable, require_output
from finchlite.tensors.interchange import is_scipy
from finchlite.tensors.sparse import SparseTensor

_recordings: dict[Any, Recording] = {}


def operand_term(operand: Any, value: Any) -> Term:
    """The term of an operand's value. Sparse storage is looked up again when it is needed."""
    term = term_of(value)
    if type(value) is SparseTensor and (isinstance(operand, Array) or is_scipy(operand)):
        term.source = operand  # type: ignore[attr-defined]
    return term


def finished(value: Any, is_array: bool) -> Any:
    if is_array or type(value) is SparseTensor:
        return holding(value)
    return value if type(value) is np.ndarray and value.ndim else np.asarray(value)[()]


def apply(build: Callable[..., Term], /, *operands: Any, out: Any = None, **options: Any) -> Any:
    """The result of an operation, whose term `build` makes from those of its operands."""
    settings, is_array, is_pending = config.current(), False, tracer.get() is not None
    values: list[Any] = []
    tokens: list[int] = []
    parts = [build, settings.backend, *options.items()]
    for value in operands:  # one pass, with `signature` spelled out: this is most of a small call
        if type(value) is Array:
            value, is_array = value._contents if value._link is None else value._held, True
        elif type(value) is not np.ndarray:
            value, makes_array = unwrapped(value)
            is_array |= makes_array
        if type(value) is np.ndarray:
            parts += value.dtype, value.shape, value.strides, value.flags.num
        elif type(value) is SparseTensor:
            parts += value.signature
        elif isinstance(value, Term):
            is_pending = True
        else:
            parts += signature(value), scalar_class(value)
        values.append(value)
        tokens.append(token := id(value))
        parts.append(tokens.index(token))
    if out is not None:
        if isinstance(out, Array) and (out._link or tracer.get()):
            out._protocols["assign"](out, apply(fitted, out, *operands, build=build, **options))
            return out
        return _into(out, build, values, options)
    if is_pending:
        return _pending(build, operands, values, options)
    key: Any = tuple(parts)
    try:
        known = _recordings.get(key)
    except TypeError:  # an option is a list or a slice
        key = known = None
    if known is None or (results := known.run(values, settings.threads)) is None:
        term = build(*(terms := list(map(term_of, values))), **options)
        if (view := viewed(term)) is not None:
            return finished(view, is_array)
        results, known = evaluate([term], tokens)
        known.is_view = _is_view(term, terms, options) and terms[0].has_sparse
        if key:
            remember(_recordings, key, known)
    if not known.is_view:
        return finished(results[0], is_array)
    return _linked(holding(results[0]), operands[0], build, options)


def _pending(
    build: Callable[..., Term], operands: Any, values: list[Any], options: dict[str, Any]
) -> Array:
    if trace := tracer.get():
        terms, options = trace.prepared(build, values, options)
    else:
        terms = list(map(operand_term, operands, values))
    term = build(*terms, **options)
    result = trace.array(term, operands) if trace else holding(term)
    if _is_view(term, terms, options):
        return _linked(result, operands[0], build, options)
    return result


def _is_view(term: Term, operands: list[Term], options: dict[str, Any]) -> bool:
    if len(operands) != 1 or options.get("copy"):
        return False
    is_part = options.get("op") in (ops.real, ops.imag) and operands[0].type.kind == "c"
    return is_part or links.behind_views(term) is links.behind_views(operands[0])


def _linked(view: Array, array: Any, build: Callable[..., Term], options: Any) -> Array:
    if not isinstance(array, Array):
        return view
    link(view, array, partial(build, **options))
    # A reshape is a copy where the strides do not allow a view.
    may_copy = build is shapes.reshape and (array._link or isinstance(array._contents, Term))
    if may_copy and links.layout(term_of(array._base._held), view._steps) is None:
        view._link = None
    return view


def _into(out: Any, build: Callable[..., Term], values: list[Any], options: dict[str, Any]) -> Any:
    if trace := tracer.get():  # `out` is a NumPy array that the traced function has made
        values = [trace.value(x) if isinstance(x, Term) else x for x in values]
        with tracing(None):
            return _into(out, build, values, options)
    target = np.asarray(out) if isinstance(out, Array) else as_numpy(out)
    if out is not target or not target.flags.forc or not target.flags.writeable:
        try:
            require_output(target if isinstance(out, Array) else out, target)
        except FinchError as error:
            raise type(error)(f"cannot write to out: {error.message}") from None
    if not is_addressable(target):
        target[...] = _into(
            np.empty(target.shape, target.dtype.newbyteorder("=")), build, values, options
        )
        return out
    pending = [x for x in values if isinstance(x, Term)]
    sources = [*values, *(x.value for x in ordered(pending) if isinstance(x, Input))]
    overlaps = any(isinstance(x, np.ndarray) and np.may_share_memory(target, x) for x in sources)
    operands = (holding(x) if isinstance(x, Term) else x for x in values)
    result = apply(written, target, *operands, build=build, overlaps=overlaps, **options)
    if pending:
        held(result)
    return out


Array._protocols["apply"] = apply
