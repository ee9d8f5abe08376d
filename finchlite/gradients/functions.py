"""`fl.grad` and `fl.value_and_grad`."""

import ast
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from types import MethodType
from typing import Any

from finchlite.arrays.tracer import tracer
from finchlite.capture.containers import pinned
from finchlite.capture.jit import Jitted, jit
from finchlite.capture.proxy import kind_of
from finchlite.errors import ArgumentError, DTypeError, ShapeError
from finchlite.gradients import trees
from finchlite.gradients.formulas import gradient_type
from finchlite.gradients.sharing import code_of, compiled, require_callable
from finchlite.gradients.tracing import Forward, as_term
from finchlite.logic import shapes
from finchlite.logic.elementwise import constant


def grad(
    f: Callable[..., Any], /, *, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> "Gradient":
    """A compiled function that gives the gradient of `f`, whose result is a real scalar.

    The gradient has the structure of the argument at `argnums`; several give a tuple. With
    `has_aux`, `f` returns a pair of the scalar and anything else, and so does this function.
    """
    return Gradient(f, argnums, has_aux, False)


def value_and_grad(
    f: Callable[..., Any], /, *, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> "Gradient":
    """As `grad`, but the function gives a pair: what `f` returns, and the gradient."""
    return Gradient(f, argnums, has_aux, True)


class Gradient:
    """What `grad` gives. Functions with the same code share their traces."""

    def __init__(self, function: Any, argnums: Any, has_aux: bool, with_value: bool) -> None:
        require_callable(function)
        numbers = shapes.integers(pinned(argnums), "argnums")
        self.__name__ = f"grad_{getattr(function, '__name__', type(function).__name__)}"
        self._function = function if tracer.get() or type(function) is Jitted else jit(function)
        # As text, they are one constant of a trace.
        self._options = repr(
            (numbers, isinstance(pinned(argnums), Sequence), bool(has_aux), with_value)
        )
        self._compiled = compiled(_gradient, (code_of(function), self._options))

    @property
    def _traced_function(self) -> Callable[..., Any]:
        """What a trace goes through in place of this."""
        return partial(_gradient, self._function, self._options)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._compiled(self._function, self._options, *arguments, **keywords)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        numbers, is_several, *flags = ast.literal_eval(self._options)
        return Gradient, (self._function, numbers if is_several else numbers[0], *flags)

    def __repr__(self) -> str:
        return f"<gradient {self.__name__}>"


def _gradient(function: Any, options: str, /, *arguments: Any, **keywords: Any) -> Any:
    numbers, is_several, has_aux, with_value = ast.literal_eval(options)
    if any(not -len(arguments) <= n < len(arguments) for n in numbers):
        raise ArgumentError(
            f"argnums is {numbers}, but {len(arguments)} arguments are given by position"
        )
    ends = [0, *accumulate(len(trees.leaves(x)) for x in arguments)]
    spans = [range(ends[n % len(arguments)], ends[n % len(arguments) + 1]) for n in numbers]
    forward = Forward(
        tracer.get(),
        lambda given, named: function(*given, **named),
        (arguments, keywords),
        sorted({n for span in spans for n in span}),
    )
    value = result = forward.result
    if has_aux:
        if not issubclass(kind_of(result), tuple | list) or len(result) != 2:
            raise ArgumentError(
                "with has_aux, the function must return a pair: a scalar, and the rest"
            )
        value, aux = result
    term = as_term(value, "the result of a function that is differentiated")
    if term.ndim or term.type.kind != "f":
        raise (ShapeError if term.ndim else DTypeError)(
            f"a gradient needs a result that is a real scalar, but this one is {term.type} of "
            f"shape {term.shape}; sum it, or use fl.vjp"
        )
    forward.hold([value], is_lasting=False)
    found = forward.pullback([constant(gradient_type(term.type).dtype.type(1))])
    own = [
        trees.filled(arguments[n], map(found.get, span))
        for n, span in zip(numbers, spans, strict=True)
    ]
    gradients = tuple(own) if is_several else own[0]
    if with_value:
        return (value, aux) if has_aux else value, gradients
    return (gradients, aux) if has_aux else gradients
