"""Gradients against finite differences of the function as NumPy runs it."""

import copy

import numpy as np

import finchlite as fl


def numbers(rng, shape, dtype=float):
    """Between a half and one and a half, where most functions are smooth."""
    values = rng.uniform(0.5, 1.5, shape)
    return values + 1j * rng.uniform(0.5, 1.5, shape) if np.dtype(dtype).kind == "c" else values


def by_differences(function, arguments, number, step=1e-6):
    """For a complex argument it follows JAX: the derivative by x, less i times that by y."""
    x = np.asarray(arguments[number])
    result = np.zeros(x.shape, x.dtype)

    def at(index, change):
        given, moved = copy.deepcopy(list(arguments)), x.copy()
        moved[index] += change
        given[number] = moved if isinstance(arguments[number], np.ndarray) else moved.item()
        return float(function(*given))

    for index in np.ndindex(x.shape):
        for unit in (1, 1j)[: 1 + (x.dtype.kind == "c")]:
            slope = (at(index, unit * step) - at(index, -unit * step)) / (2 * step)
            result[index] += slope * np.conj(unit)
    return result


def weighted(function):
    """A scalar function of all the elements of a result, which weighs each of them differently."""

    def loss(*arguments):
        result = np.ravel(function(*arguments))
        return (result * np.exp(1j * (np.arange(result.size) + 1))).real.sum()

    return loss


def check(function, *arguments, reference=None):
    """The gradient for each argument of a float type. The arguments must stay as they are."""
    own = [n for n, x in enumerate(arguments) if np.asarray(x).dtype.kind in "fc"]
    before, reference = copy.deepcopy(arguments), reference or function
    value, found = fl.value_and_grad(function, argnums=own)(*arguments)
    for x, y in zip(arguments, before, strict=True):
        np.testing.assert_array_equal(x, y)
    np.testing.assert_allclose(value, reference(*before), rtol=1e-9, atol=1e-12)
    for number, gradient in zip(own, found, strict=True):
        expected = by_differences(reference, arguments, number)
        assert (gradient.shape, gradient.dtype) == (expected.shape, expected.dtype)
        scale = max(abs(expected).max(initial=0), abs(value), 1)
        np.testing.assert_allclose(gradient, expected, atol=2e-7 * scale, rtol=0)
    return found
