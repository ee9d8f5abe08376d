"""Run one script with and without `fl.jit`, and compare all that it leaves behind."""

import contextlib
import io
import linecache
import random
import textwrap
from collections import deque
from types import FunctionType, ModuleType

import numpy as np
import scipy.sparse as sp

import finchlite as fl

PRELUDE = """
import collections, contextlib, copy, dataclasses, enum, functools, math, operator, random
import types, typing
import numpy as np, scipy.sparse as sp, finchlite as fl
x, y = np.arange(1.0, 5.0), np.array([2.0, -1.0, 0.5, 4.0])
M = np.arange(12.0).reshape(4, 3)
seen = []
"""


def with_source(text):
    """Code whose source Python can find, as it can that of a file or a notebook cell."""
    name = f"<script {hash(text)}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    return compile(text, name, "exec")


def run(script, jit, *, has_source=False):
    """The script's globals and its output. Each `see(value)` keeps a snapshot of the value."""
    scope = {"__name__": "script", "jit": jit}
    exec(PRELUDE, scope)
    scope["see"] = lambda *values: scope["seen"].append(described(values, {}))
    np.random.seed(0)
    random.seed(0)
    with contextlib.redirect_stdout(io.StringIO()) as output, fl.options(backend="assembly"):
        exec(with_source(textwrap.dedent(script)) if has_source else textwrap.dedent(script), scope)
        left = {name: x for name, x in scope.items() if name[0] != "_" and not callable(x)}
        return described(left, {}), output.getvalue(), np.random.random(), random.random()


def described(value, numbers):
    """Types, values, and which objects are the same, as plain data."""
    kind = type(value)
    assert not kind.__module__.startswith("finchlite.capture"), f"a {kind} has escaped"
    if value is None or isinstance(value, str | bytes | ModuleType | type | FunctionType):
        return getattr(value, "__name__", value)
    if isinstance(value, int | float | complex | np.generic):
        return kind.__name__, repr(value + 0)
    if isinstance(value, tuple):
        return kind.__name__, [described(item, numbers) for item in value]
    if id(value) in numbers:
        return "the same as", numbers[id(value)]
    numbers[id(value)] = len(numbers)
    if isinstance(value, np.ndarray | fl.Array) or sp.issparse(value):
        array = fl.asarray(value).to_numpy()
        return kind.__name__, array.dtype.name, array.shape, repr((array + 0).tolist())
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    items = list(value.items()) if isinstance(value, dict) else []
    items += list(value) if isinstance(value, list | deque) else []
    items += sorted(value) if isinstance(value, set) else []
    names = [*getattr(value, "__dict__", ()), *getattr(kind, "__slots__", ())]
    items += [(name, getattr(value, name, "unset")) for name in names if name[0] != "_"]
    return kind.__name__, [described(item, numbers) for item in items]


def assert_same_as_python(script):
    expected = run(script, lambda function: function)
    assert run(script, fl.jit) == expected
    assert run(script, fl.jit, has_source=True) == expected
