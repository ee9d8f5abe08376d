"""`fl.benchmark`, on a clock that only the contenders move."""

import importlib
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
import scipy.sparse as sp
from matplotlib.figure import Figure

import finchlite as fl

x = np.arange(5.0)


@pytest.fixture
def taking(monkeypatch):
    clock = SimpleNamespace(now=0.0, calls=[], sleep=lambda _: None)
    clock.perf_counter = lambda: clock.now
    monkeypatch.setattr(importlib.import_module("finchlite.inspection.benchmark"), "time", clock)

    def contender(function, seconds=1.0, first=0.0):
        def call(*arguments):
            clock.now += seconds + first * (call not in clock.calls)
            clock.calls.append(call)
            return function(*arguments)

        return call

    contender.calls = clock.calls
    return contender


def test_times_and_ratios(taking):
    ours, theirs = taking(np.square, 1, first=30), taking(lambda x: x * x, 4)
    result = fl.benchmark({"ours": ours, "<b>": theirs}, x, rounds=2)
    assert [(t.compile_time, t.best, t.ratio, t.spread) for t in result.timings] == [
        (30, 1, 1, (1, 1)),
        (0, 4, 4, (4, 4)),
    ]
    assert taking.calls == [ours, theirs, *[ours, ours, theirs, theirs] * 2]
    assert "4.00 to 4.00" in result.table == str(result) and "&lt;b&gt;" in result._repr_html_()
    assert len(result.plot(Figure().subplots()).patches) == 2


def test_a_sweep(taking, capsys):
    matplotlib.use("agg")
    result = fl.benchmark(
        {"a": taking(np.sum), "b": taking(sum)}, sizes=[2, 8], setup=np.ones, rounds=1
    )
    assert "sizes" in capsys.readouterr().err
    assert [list(line.get_xdata()) for line in result.plot().lines] == [[2, 8]] * 2


S = sp.csr_array(np.eye(3))


@pytest.mark.parametrize(
    ("first", "second", "agree"),
    [
        (x, x.astype(np.float32) + 1e-5, True),
        (x, x + 1e-5, False),
        (x, x[:4], False),
        (x, np.where(x == 2, np.nan, x), False),
        (np.array([np.nan, np.inf]), [np.nan, np.inf], True),
        (np.array([2**62]), np.array([2**62 + 1]), False),
        ((x, {"n": 1}), (x, {"n": 2}), False),
        (x, (x,), False),
        (fl.asarray(S), np.eye(3), True),
        (S, sp.coo_array(([1, 1, 1, 0], ([0, 1, 2, 0], [0, 1, 2, 1]))), True),
        (S, S[::-1], False),
        (fl.asarray(S, fill_value=1), S, False),
    ],
)
def test_results_must_agree(taking, first, second, agree):
    contenders = {"a": taking(lambda: first), "b": taking(lambda: second)}
    with fl.options(backend="assembly"):
        if agree:
            assert len(fl.benchmark(contenders, rounds=1).timings) == 2
        else:
            with pytest.raises(fl.FinchError, match="b and a disagree"):
                fl.benchmark(contenders)


def test_work_in_place_is_checked(taking):
    with pytest.raises(fl.FinchError, match="disagree"):
        fl.benchmark({"a": taking(lambda y: y.fill(1)), "b": taking(lambda y: y.fill(2))}, x)
    assert x[4] == 4


def test_contenders_that_share_a_buffer_are_still_compared(taking):
    out = np.empty(5)
    both = {"a": lambda v: np.add(v, 1, out=out), "b": lambda v: np.add(v, 2, out=out)}
    with pytest.raises(fl.DisagreementError):
        fl.benchmark({name: taking(f) for name, f in both.items()}, x)


def test_a_strided_argument_is_copied_with_its_strides(taking):
    view, seen = np.arange(12.0).reshape(3, 4)[::-1, 1::2], []

    def bump(a, b):
        seen.append((a.strides, a is b))
        a += 1

    before = view.copy()
    fl.benchmark({"a": taking(bump), "b": taking(bump)}, view, view, rounds=np.int64(1))
    assert set(seen) == {(view.strides, True)} and (view == before).all()


def test_large_integers_in_lists_are_compared_exactly(taking):
    results = [[np.array([2**60 + n]), x] for n in (0, 1)]
    contenders = {n: taking(lambda n=n: results[n]) for n in (0, 1)}
    with pytest.raises(fl.DisagreementError, match="1 elements"):
        fl.benchmark(contenders, tolerance=0)


@pytest.mark.parametrize(
    "options", [{"tolerance": -1}, {"sizes": 3, "setup": abs}, {"sizes": [], "setup": abs}]
)
def test_bad_options(options):
    with pytest.raises(fl.FinchError, match="or more"):
        fl.benchmark({"a": abs}, **options)


def test_a_name_in_a_plot_is_plain_text(taking):
    result = fl.benchmark({r"_a $\oops$": taking(abs)}, sizes=[1, 2], setup=int, rounds=1)
    axes = result.plot(Figure().subplots())
    axes.figure.draw_without_rendering()
    assert len(axes.get_legend().get_texts()) == 1


def test_a_disagreement_keeps_the_timings(taking):
    contenders = {
        "a": taking(np.sum),
        "b": taking(lambda x: min(x.sum(), 4), 2),
        "c": taking(sum, 3),
    }
    with pytest.raises(fl.DisagreementError, match="b and a disagree at size 8") as raised:
        fl.benchmark(contenders, sizes=[2, 8, 3], setup=np.ones, rounds=1)
    timings = raised.value.comparison.timings
    assert [(t.size, t.name) for t in timings if t.problem] == [(8, "b")]
    assert [t.ratio for t in timings] == [1, 2, 3] * 3 and "disagrees" in str(raised.value)


def test_plots_show_every_size_and_every_contender(taking):
    contenders = {"slow": taking(np.sum, 1000), "quick": taking(sum)}
    axes = fl.benchmark(contenders, sizes=[30, 2, 500], setup=np.ones, rounds=1).plot(
        Figure().subplots()
    )
    assert list(axes.lines[0].get_xdata()) == [2, 30, 500]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["2", "30", "500"]
    bars = fl.benchmark(contenders, x, rounds=1).plot(Figure().subplots())
    assert bars.get_xscale() == "log" and bars.get_xlim()[0] < 1
