"""A program that means nothing is refused with its cause and its line."""

import numpy as np
import pytest

import finchlite as fl

#: A body for `def f(x, A):`, the line of it that is blamed, and what the message says.
REFUSED = [
    ("return y", 1, "y is not defined"),
    ("for i in fl.loops():\n  t = x[i]\nreturn t", 3, "t may have no value"),
    ("if x[0]:\n  t = 1\nreturn t", 3, "t may have no value"),
    ("s += 1", 1, "s may have no value"),
    ("with x:\n  pass", 1, r"\(with\)"),
    ("x[0] = [v for v in A]", 1, "cannot use the expression"),
    ("x[0] = print(1)", 1, "cannot call `print`"),
    ("x[0] = __import__('os')", 1, "cannot call"),
    ("x[0] = 'a'", 1, "not a number"),
    ("x[1:2] = 0", 1, "not slices"),
    ("x[0] = A @ A", 1, "cannot use `@`"),
    ("x[0] = fl.exp(1, 2)", 1, "takes 1 positional scalar"),
    ("x[0] = fl.nothing(1)", 1, "fl.nothing is not defined"),
    ("for v in 3:\n  pass", 1, "loops over"),
    ("for i in range(0, 4, 0):\n  x[i] = 1", 1, "step must be from 1"),
    ("for i in fl.loops():\n  x[i + 1] = 0", 1, "cannot infer the extent of i"),
    ("for i in fl.loops():\n  x[0] += fl.padded(x, 0)[i]", 1, "cannot infer the extent of i"),
    ("h = fl.declare(0)\nfor i in fl.loops():\n  h[x[i]] += 1", 1, "cannot infer the size of h"),
    ("for i, i in fl.loops():\n  x[i] = 1", 1, "i is already defined"),
    ("for i in fl.loops():\n  i = x[i]", 1, "loop index"),
    ("x[0] = A[0] + A[0, 0]", 1, "2 indices here"),
    ("x = fl.declare(0)", 1, "x is a parameter"),
    ("T = fl.declare(0, size=3)", 1, "takes"),
    ("fl.padded(x, 0)[0] = 1", 1, "cannot assign"),
    ("s = 1\nreturn s[0]", 2, "s is a scalar"),
    ("x[0] = (1", 1, "invalid syntax"),
]
ILL_TYPED = [
    ("return x[x[0]]", fl.DTypeError, "an index must be an integer"),
    ("return x[0] & 1", fl.DTypeError, "bitwise_and cannot take float64 and int"),
    ("return x + 1", fl.ShapeError, "used without indices"),
    ("return x.shape[1]", fl.ShapeError, "no axis 1"),
    ("x = 1.0", fl.NotationError, "x is a tensor"),
    ("A[0] = 1", fl.DTypeError, "must be an array"),
    ("return fl.astype(x[0], np.datetime64)", fl.DTypeError, "datetime64 is not an element type"),
]


def text_of(body):
    return "\n    ".join(["def f(x, A):", *body.splitlines()])


@pytest.mark.parametrize(("body", "line", "message"), REFUSED)
def test_refused_at_definition(body, line, message):
    with pytest.raises(fl.NotationError, match=message) as caught:
        fl.kernel(text_of(body))
    assert f"line {line + 1}\n    {body.splitlines()[line - 1].strip()}" in str(caught.value)


@pytest.mark.parametrize(("body", "error", "message"), ILL_TYPED)
def test_refused_for_the_arguments(body, error, message):
    with pytest.raises(error, match=message) as caught:
        fl.kernel(text_of(body))(np.ones(3), 1)
    assert body in str(caught.value)


def test_the_line_is_that_of_the_file():
    def unbound(x):
        x[0] = missing  # noqa: F821

    with pytest.raises(fl.NotationError) as caught:
        fl.kernel(unbound)
    assert f'File "{__file__}", line {unbound.__code__.co_firstlineno + 1}' in str(caught.value)


def test_what_is_no_kernel():
    exec("def hidden(x): pass", scope := {})
    for program in (lambda x: x, len, scope["hidden"], "x = 1", "import os\ndef f(): pass", 3):
        with pytest.raises(fl.NotationError):
            fl.kernel(program)
    with pytest.raises(fl.NotationError, match="only be used inside"):
        fl.loops()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("if a: return b", "every path"),
        ("return a[0]", "not tensors"),
        ("return a, b", "one scalar"),
    ],
)
def test_bad_operators(body, message):
    with pytest.raises(fl.NotationError, match=message):
        fl.kernel(f"@fl.operator\ndef op(a, b):\n    {body}\ndef f(x): return op(x, x)")


def test_limits():
    with pytest.raises(fl.UnsupportedError, match="too deeply"):
        fl.kernel("def f(x): return " + "x if x else " * 900 + "x")(1)
    loops = "".join(f"{' ' * (n + 1)}for i{n} in range(x):\n" for n in range(22))
    with pytest.raises(fl.UnsupportedError, match="at most 20 nested loops"):
        fl.kernel(f"def f(x):\n s = 0\n{loops}{' ' * 23}s += 1\n return s").as_written()(1)
