"""`a += b` and `a[key] = value`.

Dense memory is written in place. Any other array gets new contents, which its views then follow.
"""

from typing import Any

import numpy as np

from finchlite.algebra.ftypes import is_scalar
from finchlite.arrays import links
from finchlite.arrays.array import (
    Array,
    as_array,
    computed,
    evaluated,
    held,
    operand_values,
    term_of,
)
from finchlite.arrays.methods import is_operand
from finchlite.arrays.operations import apply
from finchlite.arrays.subscripts import Key, check_traced_indices, with_slots
from finchlite.arrays.tracer import tracer
from finchlite.driver.conversion import as_storage, converted
from finchlite.logic.graph import fingerprint
from finchlite.logic.terms import Term
from finchlite.routines import indexing
from finchlite.tensors.dense import require_output


def assign(array: Array, value: Array, *, keeps_format: bool = False) -> None:
    """Give an array the elements of another, which has the same shape and dtype."""
    trace, base = tracer.get(), array._base
    if trace and trace.write(array, None, value):
        return
    if isinstance(base._held, np.ndarray) and not trace:
        _write_dense(array, (...,), computed(value))
        return
    view = links.derived(start := links.unmerged(term_of(base._held)), array._steps)
    term = term_of(value._held)
    while view is not start:
        term, view = links.written_back(view, term), view.operands[0]
    if trace:
        trace.replace(base, term)
    elif isinstance(base._held, Term):
        base._held = term
    else:
        new = as_array(evaluated([term])[0])
        keeps_format = keeps_format or array is not base or not new.format.is_dense
        if keeps_format and new.format != base.format and not base.format.pattern:
            fill = base.fill_value if new.format.is_dense else new.fill_value
            new = Array(converted(as_storage(held(new)), base.format, base.dtype, fill))
        base._held = held(new)


def _write(array: Array, key: Key, value: Any) -> None:
    if type(value) in (int, float):
        value = indexing.element(value, array.dtype)
    if _is_own_part(array, key, value):
        return
    if trace := tracer.get():
        if not (is_masked := _is_masked(key, value)):
            check_traced_indices(array, *with_slots(key))
        if is_masked or not trace.write(array, key, value):
            assign(array, _assigned(array, key, value))
        return
    value = value if is_scalar(value) else computed(value)
    if isinstance(held(array._base), np.ndarray):
        _write_dense(array, key, value)
    else:
        assign(array, _assigned(array, key, value), keeps_format=True)


def _is_own_part(array: Array, key: Key, value: Any) -> bool:
    """`a[key] += b` ends by assigning the view that it has updated to the same elements."""
    if not (isinstance(value, Array) and value._base is array._base):
        return False
    items, indices = with_slots(key)
    if indices:
        return False
    base = term_of(array._base._held)
    part = indexing.selected(links.derived(base, array._steps), key=items)
    return fingerprint([part]) == fingerprint([links.derived(base, value._steps)])


def _write_dense(array: Array, key: Key, value: Any) -> None:
    require_output(target := held(array), target)
    items, indices = with_slots(key)

    def checked(value: Any) -> Term:
        operands = target, value, *(as_array(x).to_numpy() for x in indices)
        return indexing.assignment(*map(term_of, operands), key=items)

    if (term := checked(value)).has_sparse:  # it is now known to be no larger than the target
        term = checked(as_array(value).to_numpy())
    indexing.scatter_into(*operand_values(term), **dict(term.detail.options))


def _is_masked(key: Key, value: Any) -> bool:
    """Whether one value goes under a mask that is not a NumPy array, so that `where` is best."""
    if len(key) != 1 or not is_operand(key[0]) or as_array(value).size != 1:
        return False
    mask = as_array(key[0])
    return mask.dtype == bool and not isinstance(mask._held, np.ndarray)


def _assigned(array: Array, key: Key, value: Any) -> Array:
    if _is_masked(key, value):
        return apply(indexing.masked, array, value, key[0])
    items, indices = with_slots(key)
    return apply(indexing.assigned, array, value, *indices, key=items)


Array._protocols.update(setitem=_write, assign=assign)
