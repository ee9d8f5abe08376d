"""What compiled loops promise beyond their results: errors, interrupts and one compilation."""

import numpy as np
import pytest

import finchlite as fl
from finchlite.driver.program import Program
from tests.capture.twins import with_source
from tests.codegen.test_signals import interrupt
from tests.helpers import NATIVE, assert_same, run_python


def jitted(body):
    lines = "".join(f"\n    {line}" for line in body.splitlines())
    exec(with_source(f"def f(a, k):{lines}"), scope := {"np": np, "fl": fl, "__name__": "script"})
    return fl.jit(scope["f"])


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("a[i + k] = 0", IndexError),
        ("s = a[-i - k]; a[0] = s", IndexError),
        ("a[0] = a[a.astype(int) + k].sum()", IndexError),
        ("a[a.astype(int) + k] = 0", IndexError),
        ("a[:i] = a[:k]", ValueError),
        ("a[0] = a[k:i].max()", ValueError),
        ("a[0] = np.zeros(i - k).sum()", ValueError),
        ("a[0] = k // (i - 2)", ZeroDivisionError),
        ("assert a[i] < k, 'too large'", AssertionError),
    ],
)
def test_an_error_names_its_line(statement, error, backend):
    function = jitted(f"for i in range(len(a)):\n    {statement}")
    with pytest.raises(error):
        function.__wrapped__(np.arange(5.0), 3)
    with pytest.raises(error) as caught:
        function(np.arange(5.0), 3)
    assert isinstance(caught.value, fl.FinchError)
    assert (caught.value.position.line, caught.value.position.text) == (3, statement)


def test_effects_come_before_a_later_error(backend, capsys):
    with pytest.raises(IndexError):
        jitted("for i in range(k):\n    print(i)\n    a[i] += 1")(a := np.zeros(2), 5)
    assert (capsys.readouterr().out.split(), a.tolist()) == (["0", "1", "2"], [1, 1])


@pytest.mark.parametrize(
    "statement",
    [
        "a = a[:, None] if a[0] > 0 else a",
        "b = {0: 1, 1: 2}[int(a[0])]",
        "a = a.sum(axis=int(a[0]))",
        "open('never-made', 'w')",
        "a.no_such_method()",
    ],
)
def test_a_refusal_comes_before_any_update(statement):
    function = jitted(f"a += 1\nwhile a.sum() < k:\n    {statement}\n    a += 1")
    with pytest.raises(fl.UnsupportedError) as caught:
        function(a := np.zeros(3), 9)
    assert caught.value.position.line in (3, 4)
    assert not a.any()


def test_without_source_only_branches_on_computed_values_are_refused():
    exec("def f(a):\n for i in range(3): a[i] += i\ndef g(a):\n if a[0]: a += 1", scope := {})
    fl.jit(scope["f"])(a := np.ones(3))
    assert a.tolist() == [1, 2, 3]
    with pytest.raises(fl.UnsupportedError, match="must be in a file or a notebook"):
        fl.jit(scope["g"])(a)


def test_new_sizes_and_trip_counts_compile_nothing(traces, monkeypatch):
    function = jitted(
        "for t in range(k):\n"
        "    a[1:-1] = (a[:-2] + a[2:]) / 2\n"
        "    for i in range(1, len(a)): a[i] += a[:i].sum() % 1\n"
        "return a[k % 3]"
    )
    function(np.ones(50), 4)
    monkeypatch.setattr(Program, "of", None)
    for size, steps in ((60, 2), (9, 3000), (700, 5)):
        a, b = (np.arange(size) / 8 for _ in range(2))
        np.testing.assert_allclose(function(a, steps % 7), function.__wrapped__(b, steps % 7))
        function(a, steps)
    assert len(traces) == 1


def test_explain_names_every_routine(tmp_path):
    function = jitted(
        "b = np.fft.rfft(a).real\n"
        "for i in range(k): a[:] = np.linalg.solve(np.diag(a + 9), a)\n"
        "return np.sort(a), b"
    )
    with fl.options(backend="assembly"):
        report = fl.explain(function, np.arange(4.0), 2)
    report.save(tmp_path / "report.html")
    for text in (str(report), " ".join(report.remarks), (tmp_path / "report.html").read_text()):
        for name in ("numpy.fft.rfft on line 2", "numpy.linalg.solve on line 3", "sort"):
            assert f"Routine: {name}" in text


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@pytest.mark.parametrize(
    "value",
    [
        *("np.where(a[i] > k, a[i], 2)", "np.where(i > k, 1.5, a[i])", "np.where(1, a[i], k)"),
        *("np.clip(a[i], None, k)", "np.clip(i, 1, a[2])", "np.round(a[i] / 3, 1)", "np.round(i)"),
    ],
)
def test_array_functions_of_numbers_are_compiled(value, dtype):
    function = jitted(f"s = a[0]\nfor i in range(len(a)): s = s + {value}\nreturn s")
    a = np.arange(5, dtype=dtype)
    with fl.options(backend="assembly"):
        assert_same(function(a, 2), function.__wrapped__(a, 2))
        assert "Routine" not in str(fl.explain(function, a, 2))


ENDLESS = [
    "while a[0] >= 0: a[0] = a[0] * 0.5 + 1",
    "for t in range(k): a[:] = a[::-1] * 0.5 + 1",
    "for t in range(k): a[:] = np.sort(a) * 0.5 + 1",
]


def stop_each_loop(backend):
    for text in ENDLESS:
        function, a = jitted(text), np.zeros(50)
        with fl.options(backend=backend):
            interrupt(lambda: function(a, 10**13), a.any)  # noqa: B023
        print(text, flush=True)


@pytest.mark.parametrize("name", NATIVE)
def test_an_interrupt_stops_any_loop(name):
    script = f"from tests.capture.test_loops import *\nstop_each_loop({name!r})"
    assert run_python(script).splitlines() == ENDLESS
