"""NumPy programs in many styles. Each is run with and without `fl.jit`, on the same arguments."""

import copy

import numpy as np
import scipy.sparse as sp

import finchlite as fl

PROGRAMS = {}


def given(*arguments):
    """Register a function. An argument that is a function is called with a random generator."""

    def register(function):
        assert function.__name__ not in PROGRAMS
        PROGRAMS[function.__name__] = function, arguments
        return function

    return register


def floats(*shape, dtype=float):
    return lambda rng: rng.random(shape).astype(dtype)


def signed(*shape):
    return lambda rng: rng.normal(size=shape)


def integers(high, *shape, dtype=int):
    return lambda rng: rng.integers(high, size=shape).astype(dtype)


def definite(n):
    return lambda rng: (a := rng.random((n, n))) @ a.T + n * np.eye(n)


def generator(rng):
    return rng


def assert_alike(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, np.random.Generator):
        assert actual.random() == expected.random()
    elif sp.issparse(expected):
        assert_alike(actual.toarray(), expected.toarray())
    elif isinstance(expected, tuple | list):
        for pair in zip(actual, expected, strict=True):
            assert_alike(*pair)
    elif isinstance(expected, dict):
        assert_alike([*actual.items()], [*expected.items()])
    elif isinstance(expected, np.ndarray | np.generic | float | complex):
        a, b = np.asarray(actual), np.asarray(expected)
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if b.dtype.kind in "fc":
            tolerance = 1e3 * np.finfo(b.dtype).eps if b.dtype == np.float32 else 1e-9
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(a, b)
    elif hasattr(expected, "__dict__") and not callable(expected):
        assert_alike(vars(actual), vars(expected))
    else:
        assert actual == expected


def _unwrapped(result, expected):
    """With a sparse argument, array results are `fl.Array`s."""
    if isinstance(result, fl.Array):
        return (
            result.to_scipy()
            if sp.issparse(expected)
            else type(expected)(result.to_numpy()[()])
            if not result.ndim
            else result.to_numpy()
        )
    return tuple(map(_unwrapped, result, expected)) if type(result) is tuple else result


def check(name, seeds=(0, 1)):
    function, makers = PROGRAMS[name]
    compiled = fl.jit(function)
    for seed in seeds:
        rng = np.random.default_rng(seed)
        arguments = [x(rng) if callable(x) else copy.deepcopy(x) for x in makers]
        own = copy.deepcopy(arguments)
        np.random.seed(seed)
        expected = function(*own)
        np.random.seed(seed)
        assert_alike(_unwrapped(compiled(*arguments), expected), expected)
        assert_alike(arguments, own)
