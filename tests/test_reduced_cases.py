"""The smallest programs that showed each kind of fault that fuzzing and its follow-up found."""

import numpy as np
import pytest

import finchlite as fl
from finchlite.errors import InternalError

HUGE = "0x" + "f" * 4000


def returning(expression):
    return f"def f(x, a):\n    return {expression}"


def nested(form, depth):
    return form.replace("_", nested(form, depth - 1)) if depth else "a"


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        # Python cannot print these again.
        (HUGE, fl.NotationError),
        (f"[{HUGE}]", fl.NotationError),
        ("f'{\"\x01\"}'", fl.NotationError),
        # Evaluating these raises or warns, in Python or in NumPy.
        ("complex(1, 2**2000)", fl.NotationError),
        ("np.ma.masked.mT", fl.NotationError),
        ("np.str", fl.NotationError),
        # NumPy divides by zero, in C.
        ("np.dtype('M8[s/0]').itemsize", fl.DTypeError),
        ("np.iinfo(b'M8[s/0]').max", fl.DTypeError),
        ("fl.astype(a, 'm8[s/0]')", fl.DTypeError),
        # The work doubles with each level.
        ("abs" + "(1)" * 60, fl.NotationError),
        (nested("fl.clip(_)", 60), fl.UnsupportedError),
        (nested("(0 < _ < 2)", 60), fl.UnsupportedError),
    ],
    ids=lambda x: ascii(x)[:30] if isinstance(x, str) else "",
)
def test_expressions_that_are_refused(expression, error):
    with pytest.raises(error, match="line 2"):
        fl.kernel(returning(expression))


def test_a_bare_return_after_another():
    assert fl.kernel("def f(x):\n    return\n    return")(1) is None


def test_early_returns_that_double_the_paths():
    def text(count):
        tests = "    if a:\n        if b: return 1\n" * count
        return f"@fl.operator\ndef g(a, b):\n{tests}    return 2\n{returning('g(x, a)')}"

    with fl.options(backend="notation"):
        assert [fl.kernel(text(3))(1, b) for b in (1, 0)] == [1, 2]
        assert [fl.kernel(text(60))(1, b) for b in (1, 0)] == [1, 2]


@pytest.mark.parametrize(
    "expression",
    [
        "fl.add(True, True)",
        "fl.negative(1)",
        "np.add(2**70, 1)",
        "1 / 0",
        nested("2**2000 * (_)", 9).replace("a", "1"),
    ],
    ids=lambda text: text[:30],
)
def test_operations_on_constants_print_and_parse_back(expression):
    program = fl.kernel(returning(expression)).notation
    assert fl.notation.parse(str(program)) == program


@pytest.mark.parametrize("expression", [f"[{HUGE}]", "f'{\"\x01\"}'"], ids=["integer", "f-string"])
def test_assembly_that_python_cannot_print_again(expression):
    with pytest.raises(fl.NotationError, match="not an assembly expression"):
        fl.assembly.parse(f"def f():\n    a = {expression}")


@pytest.mark.parametrize(
    "body",
    [
        "w = fl.declare(1, shape=(2,)); w = x.shape[0]",
        "for i in range(2): w = x.shape[0]\n    w = fl.declare(1, shape=(2,))",
        "w = x.shape[0]; w[0] = 1",
        "w = x.shape[0]; a = w[0]",
        "w = x.shape[0]; w[...] = 1",
        "w = x.shape[0]; a = w.shape[0]",
        "w = x.shape[0]; v = fl.declare(0, shape=w.shape)",
        "w = x.shape[0]; a = fl.padded(w, 0)[0]",
        "x = x.shape[0]; a = x[0]",
    ],
)
def test_a_name_that_is_both_a_size_and_a_tensor(body):
    with pytest.raises(fl.FinchError) as caught, fl.options(backend="notation"):
        fl.kernel(f"def f(x, a):\n    {body}\n    return a")(np.ones(3), 1)
    assert not isinstance(caught.value, InternalError)


def test_a_vector_of_strided_bools(backend):
    x = (np.random.default_rng(0).random((6, 57, 3)) < 0.1)[..., 0]
    np.testing.assert_array_equal(fl.argmax(x, axis=1), x.argmax(1))
    np.testing.assert_array_equal(fl.equal(x, x[::-1]), x == x[::-1])


@pytest.mark.parametrize(
    "statement",
    ["assert 0 == 2, 'i'", "assert -1 == 2.5", "fl = x; a = fl.imag", "np = x; a = np.real"],
)
def test_statements_print_and_parse_back(statement):
    program = fl.kernel(f"def f(x, a):\n    {statement}\n    return a").notation
    assert fl.notation.parse(str(program)) == program
