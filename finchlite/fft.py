"""The `fft` extension of the array API standard.

NumPy computes the transforms, of dense arrays only: integers in float64, and narrow floats in
float32. `n`, or `s` for several axes, is the length of the signal, which is cut or padded with
zeros to it. `norm` says which direction is divided by that length: "backward", "forward", or each
by its square root, "ortho".
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import WEAK_COMPLEX, element_type, kind_of, number, promote
from finchlite.arrays.array import Array, holding, term_of, unwrapped
from finchlite.arrays.exchange import require_device
from finchlite.errors import DomainError, DTypeError, ShapeError
from finchlite.functions.delegation import Results, by_numpy, floating
from finchlite.functions.manipulation import roll
from finchlite.logic import shapes
from finchlite.logic.sizes import as_size, not_negative
from finchlite.logic.terms import Term
from finchlite.notation.messages import allocating

__all__ = [
    # Complex signals
    "fft", "ifft", "fftn", "ifftn",
    # Real signals and real spectra
    "rfft", "irfft", "rfftn", "irfftn", "hfft", "ihfft",
    # Frequencies
    "fftfreq", "rfftfreq", "fftshift", "ifftshift",
]  # fmt: skip

Integers = Sequence[int] | None
#: These take real values, and give the half of the transform that determines the rest.
_TO_HALF = np.fft.rfft, np.fft.rfftn, np.fft.ihfft
_FROM_HALF = np.fft.irfft, np.fft.irfftn, np.fft.hfft


def fft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Any:
    """The discrete Fourier transform along an axis."""
    return _along_axis(np.fft.fft, x, n, axis, norm)


def ifft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Any:
    """The inverse of `fft`."""
    return _along_axis(np.fft.ifft, x, n, axis, norm)


def fftn(x: Any, /, *, s: Integers = None, axes: Integers = None, norm: str = "backward") -> Any:
    """The discrete Fourier transform along several axes, or all."""
    return _along_axes(np.fft.fftn, x, s, axes, norm)


def ifftn(x: Any, /, *, s: Integers = None, axes: Integers = None, norm: str = "backward") -> Any:
    """The inverse of `fftn`."""
    return _along_axes(np.fft.ifftn, x, s, axes, norm)


def rfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Any:
    """The transform of a real signal, at the `n // 2 + 1` frequencies that are not negative."""
    return _along_axis(np.fft.rfft, x, n, axis, norm)


def irfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Any:
    """The inverse of `rfft`. Without `n`, the signal is taken to have an even length."""
    return _along_axis(np.fft.irfft, x, n, axis, norm)


def rfftn(x: Any, /, *, s: Integers = None, axes: Integers = None, norm: str = "backward") -> Any:
    """`rfft` along the last of the axes, and `fft` along the others."""
    return _along_axes(np.fft.rfftn, x, s, axes, norm)


def irfftn(x: Any, /, *, s: Integers = None, axes: Integers = None, norm: str = "backward") -> Any:
    """The inverse of `rfftn`. Without `s`, the last of the axes is taken to have an even length."""
    return _along_axes(np.fft.irfftn, x, s, axes, norm)


def hfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Any:
    """The real transform of a Hermitian signal, of which `x` is the first half."""
    return _along_axis(np.fft.hfft, x, n, axis, norm)


def ihfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Any:
    """The inverse of `hfft`."""
    return _along_axis(np.fft.ihfft, x, n, axis, norm)


def fftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Array:
    """The frequency of each element of `fft`, for `n` samples that are `d` apart."""
    return _frequencies(np.fft.fftfreq, n, d, dtype, device)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Array:
    """The frequency of each element of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies(np.fft.rfftfreq, n, d, dtype, device)


def fftshift(x: Any, /, *, axes: int | Integers = None) -> Any:
    """A spectrum with the frequency 0 moved to the middle of some axes. A sparse one stays so."""
    return _shifted(np.fft.fftshift, 1, x, axes)


def ifftshift(x: Any, /, *, axes: int | Integers = None) -> Any:
    """The inverse of `fftshift`."""
    return _shifted(np.fft.ifftshift, -1, x, axes)


def _length(n: Any) -> Any:
    """A traced one stays a variable, so that the trace serves other sizes."""
    (size,) = shapes.integers((n,), "a length", as_size)
    return size if type(size) is int else n


def _along_axis(function: Any, x: Any, n: Any, axis: int, norm: str) -> Any:
    n = None if n is None else _length(n)

    def describe(x: Term) -> Results:
        lengths = None if n is None else shapes.shape_of((n,))
        return _transformed(function, x, lengths, (shapes.axis_of(axis, x.ndim),))

    options = {"n": n, "axis": shapes.integer(axis, "an axis"), "norm": _checked(norm)}
    return by_numpy(function, describe, x, **_given(options))


def _along_axes(function: Any, x: Any, s: Any, axes: Any, norm: str) -> Any:
    if s is not None:
        s = tuple(map(_length, s if isinstance(s, Iterable) else (s,)))
        axes = range(-len(s), 0) if axes is None else axes
    axes = None if axes is None else shapes.integers(axes, "an axis")

    def describe(x: Term) -> Results:
        own = shapes.axes_of(axes, x.ndim)
        if not own:
            raise ShapeError("a Fourier transform needs at least one axis")
        if s is None:
            return _transformed(function, x, None, own)
        if len(s) != len(own):
            raise ShapeError(f"the lengths {s} do not match the axes {axes}")
        lengths = [x.shape[a] if as_size(n) == -1 else n for a, n in zip(own, s, strict=True)]
        return _transformed(function, x, shapes.shape_of(lengths), own)

    return by_numpy(function, describe, x, **_given({"s": s, "axes": axes, "norm": _checked(norm)}))


def _checked(norm: str) -> str | None:
    if norm not in ("backward", "ortho", "forward"):
        raise DomainError(f"norm is 'backward', 'ortho' or 'forward', not {norm!r}")
    return None if norm == "backward" else norm


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _transformed(function: Any, x: Term, lengths: Integers, axes: tuple[int, ...]) -> Results:
    sizes = list(lengths or (x.shape[a] for a in axes))
    if function in _FROM_HALF:
        if not not_negative(x.shape[axes[-1]] - 1):  # NumPy would read beyond the array
            raise ShapeError(f"{function.__name__} needs at least one element, not {x.shape}")
        sizes[-1] = sizes[-1] if lengths else 2 * (sizes[-1] - 1)
    if not all(not_negative(size - 1) for size in sizes):
        raise ShapeError(f"a signal needs at least one sample on each axis, not {tuple(sizes)}")
    ftype = promote(floating(x), WEAK_COMPLEX)
    if function in _FROM_HALF:
        ftype = number(np.finfo(ftype.dtype).dtype)
    elif function in _TO_HALF:
        if x.type.kind == "c":
            raise DTypeError(f"{function.__name__} takes real numbers, not {x.type}")
        sizes[-1] = sizes[-1] // 2 + 1
    changed = dict(zip(axes, sizes, strict=True))
    return [(tuple(changed.get(a, size) for a, size in enumerate(x.shape)), ftype)]


def _frequencies(function: Any, n: int, d: float, dtype: Any, device: Any) -> Array:
    require_device(device)
    if kind_of(dtype := element_type(float if dtype is None else dtype)) != "f":
        raise DTypeError(f"the dtype of frequencies must be a real floating type, not {dtype}")
    if (n := shapes.integer(n, "n")) < 1 or float(d) == 0:
        raise DomainError(f"there are no frequencies for {n} samples that are {d} apart")
    with allocating("the result", [n]), np.errstate(all="ignore"):
        return holding(function(n, float(d)).astype(dtype, copy=False))


def _shifted(function: Any, sign: int, x: Any, axes: Any) -> Any:
    term = term_of(unwrapped(x)[0])
    axes = shapes.axes_of(axes, term.ndim)
    if term.has_sparse or term.type.is_narrow or not axes:  # `roll` keeps formats and types
        return roll(x, [sign * (term.shape[a] // 2) for a in axes], axis=axes)
    return by_numpy(function, lambda x: [(x.shape, x.type.strong)], x, axes=axes)
