"""The smallest programs that showed each kind of fault that fuzzing and its follow-up found."""

import pytest

import finchlite as fl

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
