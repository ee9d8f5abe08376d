"""`fl.einsum`: from NumPy's arguments to a term."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import index
from typing import Any

import numpy as np

from finchlite.algebra.formats import Format
from finchlite.algebra.operator import Operator
from finchlite.algebra.spellings import find_operator
from finchlite.arrays import links
from finchlite.arrays.array import Array
from finchlite.arrays.operations import apply
from finchlite.driver.values import is_dask
from finchlite.errors import ArgumentError, DomainError, ShapeError, UnsupportedError
from finchlite.functions import blockwise
from finchlite.functions import standard as functions
from finchlite.logic import einsum as logic
from finchlite.logic.elementwise import stored
from finchlite.logic.products import Semiring
from finchlite.logic.terms import Term
from finchlite.notation.user_operator import UserOperator

_parsed = lru_cache(maxsize=1024)(logic.parse)
_NDARRAY = np.ndarray
_NAMES = {
    "sum": "add",
    "prod": "multiply",
    "mul": "multiply",
    "or": "logical_or",
    "and": "logical_and",
    "xor": "logical_xor",
    "any": "logical_or",
    "all": "logical_and",
}
_REDUCTIONS = {
    getattr(functions, name): name for name in ("sum", "prod", "min", "max", "any", "all")
}


def einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: str | None = "K",
    casting: str = "safe",
    optimize: Any = True,
    format: Format | str | None = None,
    reduce: Any = "add",
    combine: Any = "multiply",
) -> Any:
    """`np.einsum`, compiled, for dense and sparse operands and over any semiring.

    `reduce` and `combine` take the place of the sum and the product. Each is a name, a function
    such as `fl.minimum`, or an `fl.operator`. `format` is that of the result. The order of
    contraction is always planned: `optimize` may name one of opt_einsum's searches, or be a path.
    If an operand is a Dask array then so is the result, and nothing is computed yet.
    """
    if not operands:
        raise ArgumentError("einsum needs subscripts and operands")
    if type(reduce) is not str or type(combine) is not str:
        reduce, combine = (
            x.current() if isinstance(x, UserOperator) else x for x in (reduce, combine)
        )
    if isinstance(first := operands[0], (str, bytes)):
        subscripts = _parsed(first if isinstance(first, str) else first.decode("latin-1"))
        operands = operands[1:]
    else:
        pairs = len(operands) // 2 * 2
        subscripts = logic.from_sublists(
            operands[1:pairs:2], operands[-1] if operands[pairs:] else None
        )
        operands = operands[:pairs:2]
    if not operands:
        raise ArgumentError("einsum needs at least one operand")
    for x in operands:
        if type(x) is not _NDARRAY and type(x) is not Array and is_dask(x):
            _order(order)  # a Dask array has no layout to choose
            ring = _ring(reduce, combine)
            options = {"dtype": dtype, "casting": casting, "optimize": _search(optimize)}
            return _on_dask(operands, subscripts, ring, format, out, options)
    if out is None and dtype is None and optimize is True:
        try:
            build = _builder(subscripts, order, casting, format, reduce, combine)
        except TypeError:  # an option cannot be hashed, and the long way says what is wrong
            pass
        else:
            return apply(build, *operands)
    shape = None if out is None else getattr(out, "shape", None)
    return apply(
        _term,
        *operands,
        out=out,
        subscripts=subscripts,
        reduce=reduce,
        combine=combine,
        dtype=dtype,
        casting=casting,
        optimize="auto" if optimize is True else _search(optimize),
        order=order,
        format=format,
        target=None if shape is None else (tuple(shape), out.dtype),
    )


@lru_cache(maxsize=1024)
def _builder(
    subscripts: logic.Subscripts, order: Any, casting: Any, format: Any, reduce: Any, combine: Any
) -> Callable[..., Term]:
    """With the usual options, a call is looked up by one object."""
    options = {"order": order, "casting": casting, "format": format, "optimize": "auto"}
    return partial(
        _term, subscripts=subscripts, reduce=reduce, combine=combine, target=None, **options
    )


def _term(
    *operands: Term, reduce: Any, combine: Any, order: Any, format: Any, target: Any, **options: Any
) -> Term:
    order, ring = _order(order), _ring(reduce, combine)
    term = logic.einsum(*operands, ring=ring, also=target and target[1], **options)
    if target and target[0] != term.shape:
        raise ShapeError(f"the result has the shape {term.shape}, but out has {target[0]}")
    if format is not None or order == "K" or term.has_sparse or target:
        return term if format is None or target else stored(term, format)
    if order == "A":
        arrays = [links.layout(x, ()) for x in operands if x.ndim]
        is_fortran = all(x is not None and x.flags.f_contiguous for x in arrays)
        order = "F" if arrays and is_fortran else "C"
    return stored(
        term, Format(*["dense"] * term.ndim, order=range(term.ndim)[:: -1 if order == "F" else 1])
    )


def _on_dask(
    operands: Sequence[Any],
    subscripts: logic.Subscripts,
    ring: Semiring,
    format: Any,
    out: Any,
    options: dict[str, Any],
) -> Any:
    if out is None:
        return blockwise.einsum(operands, subscripts, ring, format, **options)
    if is_dask(out):
        raise UnsupportedError("out cannot be a Dask array; leave it out, and use the result")
    also = getattr(out, "dtype", None)
    result = blockwise.einsum(operands, subscripts, ring, None, also=also, **options)
    return einsum(
        "...->...", result.compute(), out=out, dtype=result.dtype, casting=options["casting"]
    )


def _order(order: Any) -> str:
    if not isinstance(order := order or "K", str) or order.upper() not in ("C", "F", "A", "K"):
        raise DomainError(f"order must be one of C, F, A and K, not {order!r}")
    return order.upper()


def _ring(reduce: Any, combine: Any) -> Semiring:
    return Semiring(_operator(reduce, "reduce"), _operator(combine, "combine"))


def _operator(spelling: Any, role: str) -> Operator:
    name = next((name for function, name in _REDUCTIONS.items() if function is spelling), spelling)
    op = find_operator(_NAMES.get(name, name) if isinstance(name, str) else name)
    if op is None or op.arity != 2:
        raise DomainError(f"{role} must be a binary operator or the name of one, not {spelling!r}")
    if role == "reduce" and not (op.associative and op.commutative):
        raise DomainError(
            f"reduce must be associative and commutative, and {op.name} is not known to be"
        )
    return op


def _search(optimize: Any) -> Any:
    if (
        isinstance(optimize, Sequence)
        and not isinstance(optimize, str)
        and optimize
        and isinstance(optimize[0], str)
    ):
        optimize = optimize[1:] if optimize[0] == "einsum_path" else optimize[0]
    if optimize is None or isinstance(optimize, bool):
        return "auto"
    if isinstance(optimize, str) and optimize in logic.SEARCHES:
        return optimize
    try:
        return tuple(tuple(map(index, step)) for step in optimize)
    except TypeError:
        raise DomainError(
            f"optimize must be a bool, a path or one of {', '.join(logic.SEARCHES)}, not "
            f"{optimize!r}"
        ) from None
