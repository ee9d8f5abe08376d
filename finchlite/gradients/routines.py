"""The derivatives of routines, written in NumPy. They take stand-ins as well as real arrays.

A rule gets the gradient of the result, the result, and the routine's own arguments. It gives the
gradients of the first arguments, before they are summed over the axes that were broadcast.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from finchlite.capture.numbers import number_of
from finchlite.capture.origins import module_of
from finchlite.capture.pure_calls import Pure
from finchlite.gradients.formulas import no_derivative

Rule = Callable[..., tuple[Any, ...]]


def _solve(g: Any, x: Any, a: Any, b: Any) -> tuple[Any, Any]:
    g, x = (y[..., None] if b.ndim == 1 else y for y in (g, x))
    of_b = np.linalg.solve(a.mT, g)
    return -of_b @ x.mT, of_b[..., 0] if b.ndim == 1 else of_b


def _inv(g: Any, inverse: Any, a: Any) -> tuple[Any]:
    return (-inverse.mT @ g @ inverse.mT,)


def _lower(x: Any) -> Any:
    """The lower triangle, with half of the diagonal."""
    return (np.tril(x) + np.tril(x, -1)) * 0.5


def _cholesky(g: Any, factor: Any, a: Any, *, upper: bool = False) -> tuple[Any]:
    """NumPy reads one triangle of the matrix, so the other has no gradient."""
    if upper:
        return (_cholesky(g.mT, factor.mT, a)[0].mT,)
    solve = partial(np.linalg.solve, factor.mT)
    both = solve(solve(_lower(factor.mT @ g)).mT.conj()).mT.conj()
    return (_lower(both + both.mT.conj()),)


def _det(g: Any, determinant: Any, a: Any) -> tuple[Any]:
    return (np.expand_dims(g * determinant, (-1, -2)) * np.linalg.inv(a).mT,)


def _slogdet(g: Any, result: Any, a: Any) -> tuple[Any]:
    of_sign, of_log = g
    if a.dtype.kind == "c":
        of_log = of_log + 1j * (of_sign * result[0]).imag
    return (np.expand_dims(of_log, (-1, -2)) * np.linalg.inv(a).mT,)


def _fourier(
    name: str,
    g: Any,
    _: Any,
    x: Any,
    n: Any = None,
    axis: Any = None,
    norm: Any = None,
    **named: Any,
) -> tuple[Any]:
    """Each is a complex transform, whose matrix is symmetric, between changes of length."""
    lengths, axes = named.get("s", n), named.get("axes", axis)
    if name[-1] not in "2n":
        lengths, axes = lengths and [lengths], [-1 if axes is None else axes]
    elif axes is None:
        axes = range(-(2 if name[-1] == "2" else len(lengths) if lengths else x.ndim), 0)
    axes, is_from_half = tuple(int(a) % x.ndim for a in axes), name.startswith(("irfft", "hfft"))
    sizes = [g.shape[a] for a in axes]
    if name.startswith(("rfft", "ihfft")):
        sizes[-1] = lengths[-1] if lengths else x.shape[axes[-1]]
    transform = np.fft.ifftn if name[0] == "i" else np.fft.fftn
    whole, kept = transform(g, sizes, axes, norm), dict(zip(axes, sizes, strict=True))
    if is_from_half:
        kept[axes[-1]] = sizes[-1] // 2 + 1
    result = np.zeros_like(x, whole.dtype)
    target = result[*(slice(number_of(kept.get(a))) for a in range(x.ndim))]
    target[...] = whole[*(slice(number_of(size)) for size in target.shape)]
    if is_from_half:  # all but the first and the middle frequency stand for two
        result[*[slice(None)] * axes[-1], 1 : number_of((sizes[-1] + 1) // 2)] *= 2
    return (result,)


_TRANSFORMS = [f"{x}fft{y}" for x in ("", "i", "r", "ir") for y in ("", "2", "n")] + [
    "hfft",
    "ihfft",
]
#: By the name of the module and of the function. SciPy's transforms are NumPy's.
RULES: dict[tuple[str, str], Rule] = {
    ("linalg", "solve"): _solve,
    ("linalg", "inv"): _inv,
    ("linalg", "cholesky"): _cholesky,
    ("linalg", "det"): _det,
    ("linalg", "slogdet"): _slogdet,
    ("fft", "fftshift"): lambda g, _, x, axes=None: (np.fft.ifftshift(g, axes),),
    ("fft", "ifftshift"): lambda g, _, x, axes=None: (np.fft.fftshift(g, axes),),
    **{("fft", name): partial(_fourier, name) for name in _TRANSFORMS},
}


def rule_for(function: Any) -> Rule | None:
    package, module, *_ = *module_of(function).split("."), ""
    name = getattr(function, "__name__", "")
    if isinstance(function, np.ufunc) and name == "expit":  # SciPy's
        return lambda g, y, x: (g * y * (1 - y),)
    is_known = package == "numpy" or (package, module) == ("scipy", "fft")
    return RULES.get((module, name)) if is_known else None


class Pullback:
    """The backward pass of a callback. It takes the operands, and the gradients of the results and
    of the operands. It adds to the latter.
    """

    def __init__(self, call: Any) -> None:
        self.call, self.routine = call, call.routine
        self.rule: Any = isinstance(call, Pure) and rule_for(call.routine.function)
        if not self.rule:
            raise no_derivative(call.routine.name)

    def __call__(self, *operands: Any) -> None:
        count = self.call.count
        (arguments, options), seeds = self.call.given(operands), operands[count:-count]
        result = self.routine(*arguments, **options)
        found = self.rule(seeds if seeds[1:] else seeds[0], result, *arguments, **options)
        totals = self.call.given(operands[-count:], as_given=True)[0]
        for total, x in zip(totals, map(np.asarray, found), strict=False):
            if isinstance(total, np.ndarray) and total.dtype.kind in "fc":
                x = x.sum(tuple(range(x.ndim - total.ndim)))
                x = x.sum(tuple(a for a, n in enumerate(total.shape) if n == 1), keepdims=True)
                total += x if total.dtype.kind == "c" else x.real


def of_sort(g: Any, _: Any, x: Any, axis: int, descending: bool, stable: bool) -> tuple[Any]:
    places = np.argsort(np.argsort(-x if descending else x, axis, stable=True), axis)
    return (np.take_along_axis(g, places, axis),)


def of_running_sum(
    g: Any, _: Any, x: Any, axis: int, dtype: Any, include_initial: bool
) -> tuple[Any]:
    rest = g[*[slice(None)] * axis, int(include_initial) :]
    return (np.flip(np.cumsum(np.flip(rest, axis), axis), axis),)


def of_kron(g: Any, _: Any, a: Any, b: Any) -> tuple[Any, Any]:
    pairs = g.reshape([size for pair in zip(a.shape, b.shape, strict=True) for size in pair])
    even, odd = (tuple(range(first, 2 * a.ndim, 2)) for first in (0, 1))
    return (pairs * np.expand_dims(b, even)).sum(odd), (pairs * np.expand_dims(a, odd)).sum(even)


#: For the routines inside a plan, by name.
PROCEDURES: dict[str, Rule] = {"sort": of_sort, "cumulative_sum": of_running_sum, "kron": of_kron}
