"""What `grad`, `value_and_grad` and `vjp` take and give, and their errors."""

import pickle
from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import finchlite as fl
from tests.gradients import programs
from tests.gradients.checks import check, numbers, weighted

x = np.array([0.5, 1.0, 2.0])


@pytest.fixture(autouse=True)
def interpreted():
    with fl.options(backend="assembly"):
        yield


@dataclass(frozen=True)
class Affine:
    scale: np.ndarray
    shift: float


class Pair(NamedTuple):
    first: np.ndarray
    second: object


def cubes(x):
    return (x**3).sum()


def test_a_gradient_has_the_structure_of_its_argument():
    def loss(p):
        (layer,), pair = p["layers"], p["rest"]["pair"]
        return (layer.scale * pair.first).sum() * layer.shift

    rest = OrderedDict(pair=Pair(2 * x, None), unused=np.ones((2, 2), np.float32))
    found = fl.grad(loss)({"layers": [Affine(x, 3.0)], "rest": rest})
    (layer,), pair = found["layers"], found["rest"]["pair"]
    assert (type(layer), type(pair), type(found["rest"])) == (Affine, Pair, OrderedDict)
    assert_allclose([layer.scale, pair.first], [6 * x, 3 * x])
    assert (layer.shift, pair.second) == (10.5, None)
    assert_array_equal(found["rest"]["unused"], np.zeros((2, 2), np.float32), strict=True)


def test_options():
    def f(a, n, b, *, scale=1.0):
        return (a * b**n).sum() * scale, {"total": a.sum(), "name": "f"}

    (value, aux), (of_b, of_a) = fl.value_and_grad(f, argnums=(-1, 0), has_aux=True)(x, 2, 3.0)
    assert (value, aux, of_b, of_a.tolist()) == (31.5, {"total": 3.5, "name": "f"}, 21, [9] * 3)
    gradient, aux = fl.grad(f, has_aux=True)(x, 1, 2.0, scale=0.5)
    assert (gradient.tolist(), aux["total"]) == ([1] * 3, 3.5)


def test_an_array_that_is_passed_twice_or_captured_is_a_separate_argument():
    of_a, of_b = fl.grad(lambda a, b: (a * b**2 * x**3).sum(), argnums=(0, 1))(x, x)
    assert_allclose([of_a, of_b], [x**5, 2 * x**5])


def test_gradients_share_no_memory():
    a, b = fl.grad(lambda a, b: ((a + b) * x).sum(), argnums=(0, 1))(x, x)
    assert not (np.shares_memory(a, b) or np.shares_memory(a, x)) and a.flags.writeable


def test_arguments_stay_as_they_were():
    def f(a, counts, options):
        options["seen"] = True
        counts += 1
        for k in range(len(a)):
            a[k] *= a[k] * counts[k]
        return a.sum()

    given = x.copy(), np.array([1, 2, 3]), {}
    given[0].flags.writeable = False
    assert_allclose(fl.grad(f)(*given), 2 * x * [2, 3, 4])
    assert (given[1].tolist(), given[2]) == ([1, 2, 3], {})


def test_effects_happen_once_and_captured_arrays_are_updated(capsys):
    state, rng = np.ones(3), np.random.default_rng(0)

    def f(a):
        before = state * a
        state[:] = a * a
        for k in range(2):
            print(k)
            state[k] *= a[2]
        return (before * state * rng.random(3)).sum()

    found, r = fl.grad(f)(x), np.random.default_rng(0).random(3)
    assert_allclose(found, 3 * x**2 * [2, 2, 1] * r + [0, 0, x[:2] ** 3 @ r[:2]])
    assert (state.tolist(), capsys.readouterr().out) == ([0.5, 2, 4], "0\n1\n")


def test_draws_inside_a_loop_are_those_of_the_forward_pass():
    def walk(a, rng):
        for _ in range(3):
            a = a * rng.random(3)
        return a.sum()

    found = fl.grad(walk)(x, np.random.default_rng(0))
    assert_allclose(found, np.random.default_rng(0).random((3, 3)).prod(0))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_gradient_has_the_type_of_its_argument(dtype):
    def f(a, W):
        for _ in range(2):
            a = a * a
        return (W @ a.astype(np.float64)).astype(dtype).sum()

    found = fl.grad(f, argnums=(0, 1))(x.astype(dtype), np.ones((2, 3), dtype))
    assert_array_equal(found[0], (8 * x**3).astype(dtype), strict=True)
    assert_array_equal(found[1], np.array([x**4] * 2, dtype), strict=True)


def test_ties_and_kinks():
    def in_loop(function):
        def loop(a):
            total = 0.0
            for _ in range(2):
                total += function(a) / 2
            return total

        return loop

    a = np.array([0.0, 1.0, 1.0, 1.0, -1.0])
    cases = {
        lambda a: a.max(): [0, 1 / 3, 1 / 3, 1 / 3, 0],
        lambda a: np.maximum(a, 0).sum(): [0.5, 1, 1, 1, 0],
        lambda a: np.clip(a, -1, 1).sum(): [1, 0.5, 0.5, 0.5, 0.5],
        lambda a: abs(a).sum(): [1, 1, 1, 1, -1],
        lambda a: a.prod(): [-1, 0, 0, 0, 0],
        lambda a: (a**2 + a**0 + np.floor(a) + a.astype(int)).sum(): 2 * a,
    }
    for function, expected in cases.items():
        assert_allclose([fl.grad(function)(a), fl.grad(in_loop(function))(a)], [expected] * 2)


def test_it_composes():
    third = fl.grad(fl.grad(fl.grad(lambda c: np.sin(c) * c)))
    assert_allclose(third(0.5), -3 * np.sin(0.5) - 0.5 * np.cos(0.5))
    assert_allclose(fl.jit(fl.grad(fl.jit(cubes)))(x), 3 * x**2)
    # The inner function captures the outer one's argument, and takes it for a constant.
    assert fl.grad(lambda a: a * fl.grad(lambda b: a * b + b)(a))(2.0) == 5

    @fl.jit
    def step(weights):
        weights -= 0.1 * fl.grad(cubes)(weights[::-1])

    step(weights := x.copy())
    assert_allclose(weights, x - 0.3 * x[::-1] ** 2)


def test_a_kernel_has_a_gradient():
    @fl.kernel
    def energy(a, c):
        total = 0.0
        for i in range(1, len(a)):
            total += c * (a[i] - a[i - 1]) ** 2
        return total

    check(energy, x, 2.0)


def test_layers():
    rng = np.random.default_rng(0)
    linear, norm, X = fl.nn.Linear(2), fl.nn.LayerNorm(), numbers(rng, (4, 3))

    def model(X, weights, bias, scale, offset):
        X = norm({"scale": scale, "offset": offset}, X)
        return np.asarray(linear({"weights": weights, "bias": bias}, X))

    check(weighted(model), X, *(numbers(rng, shape) for shape in ((3, 2), 2, 3, 3)))


def test_new_sizes_values_and_closures_reuse_the_trace(traces):
    def count_after(n):
        check(lambda a: programs.two_loops(a, n / 8).sum(), np.linspace(1, 2, n))
        return len(traces)

    assert count_after(3) == count_after(5) == count_after(8)


def test_it_pickles_and_is_explained():
    gradient = pickle.loads(pickle.dumps(fl.value_and_grad(lambda a: cubes(a), argnums=[0])))
    assert_allclose(gradient(x)[1], [3 * x**2])
    report = fl.explain(fl.grad(lambda a: programs.two_loops(a, 0.5).sum()), x)
    assert any(row.name == "two_loops_backward" for row in report.profile)


@pytest.mark.parametrize("wrap", [fl.jit, lambda function: function])
def test_a_pullback_outlives_changes_to_arrays(wrap):
    W = np.array([1.0, 2.0, 3.0])

    def f(a, p):
        y = np.exp(a * W)
        return {"y": y, "rest": (programs.two_loops(y, p["c"]).sum(), a.argmax())}

    def use(a, W):
        out, pullback = fl.vjp(f, a, {"c": 0.5})
        a += 1
        W *= 2
        out["y"][:] = 0
        return [pullback({"rest": (s, 0), "y": x}) for s in (0.0, 2.0)]

    expected = fl.grad(lambda a, c: f(a, {"c": c})["rest"][0], argnums=(0, 1))(x, 0.5)
    of_y = x * W * np.exp(x * W)
    (first, _), (second, p) = wrap(use)(x.copy(), W)
    assert_allclose([first, second], [of_y, of_y + 2 * expected[0]])
    assert_allclose(p["c"], 2 * expected[1])


def test_a_pullback_inside_a_loop():
    def descend(a):
        for _ in range(len(a)):
            y, pullback = fl.vjp(np.sin, a)
            a *= 0.5
            a = a - pullback(y)[0]
        return a

    assert_allclose(fl.jit(descend)(x.copy()), descend(x.copy()))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fl.grad(cubes)(np.arange(3)), fl.DTypeError, "argument of type int64"),
        (lambda: fl.grad(lambda c: c * 1.5)(2), fl.DTypeError, "argument of type int"),
        (lambda: fl.grad(lambda p: p[0])([1.0, "a"]), fl.DTypeError, "not a str"),
        (lambda: fl.grad(np.sin)(x), fl.ShapeError, r"real scalar.*shape \(3,\)"),
        (lambda: fl.grad(lambda a: a.sum() * 1j)(x), fl.DTypeError, "real scalar"),
        (lambda: fl.grad(lambda a: a.argmax())(x), fl.DTypeError, "real scalar"),
        (lambda: fl.grad(lambda a: (a[0], a[1]))(x), fl.DTypeError, "not a tuple"),
        (lambda: fl.grad(lambda a: None)(x), fl.DTypeError, "not a NoneType"),
        (lambda: fl.grad(cubes, has_aux=True)(x), TypeError, "return a pair"),
        (lambda: fl.grad(cubes, argnums=1)(x), TypeError, "1 arguments"),
        (lambda: fl.grad(3), TypeError, "only a function"),
        (lambda: fl.vjp(np.sin, x)[1](x[:2]), fl.ShapeError, "cannot take a cotangent of shape"),
        (lambda: fl.vjp(lambda a: (a, a), x)[1](x), fl.ShapeError, "structure"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, fl.FinchError)


def sorted_in_place(a):
    a = a * 2
    a.sort()
    return a[0]


def median_in_a_loop(a):
    while a.sum() < 20:
        a = a + np.median(a)
    return a[0]


def through_a_list(a):
    return sum(a.tolist())


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda a: np.linalg.eigvalsh(np.outer(a, a))[-1] + a[0], "eigvalsh"),
        (lambda a: scipy.linalg.lu(np.outer(a, a))[2].sum(), "lu"),
        (lambda a: np.nextafter(a, 1).sum(), "nextafter"),
        (lambda a: np.interp(1.5, [1, 2, 3], a), "interp"),
        (lambda a: a.view(np.float32).sum(), "view"),
        (sorted_in_place, "sort"),
        (median_in_a_loop, "median"),
        (through_a_list, "list"),
    ],
)
def test_a_gradient_is_never_silently_zero(function, name):
    with pytest.raises(fl.UnsupportedError, match=name) as caught:
        fl.grad(function)(x)
    assert __file__ in str(caught.value)


def test_a_routine_without_a_derivative_may_stand_aside():
    def f(a):
        order = np.lexsort([a[::-1]])
        return (a[order] * np.median(x) * (a > np.median(a))).sum(), np.median(a)

    assert_allclose(fl.grad(f, has_aux=True)(x)[0], [1, 0, 0])


@pytest.mark.parametrize("has_momentum", [False, True])
def test_a_training_step_computes_each_product_once(has_momentum):
    def loss(weights, X):
        return (np.tanh(X @ weights[0]) @ weights[1]).var()

    def step(weights, means, X):
        for w, m, g in zip(weights, means, fl.grad(loss)(weights, X), strict=True):
            if has_momentum:
                m += 0.5 * (g - m)
            w -= 0.1 * (m + g)

    def arguments():
        own = np.random.default_rng(0).random((5, 64, 64)) / 64
        return [*map(np.array, own[:2])], [*map(np.array, own[2:4])], own[4].copy()

    found, expected = arguments(), arguments()
    with fl.options(backend="llvm"):
        report = fl.explain(fl.jit(step), *arguments())
        fl.jit(step)(*found), step(*expected)
    assert_allclose(found[:2], expected[:2])
    assert sum(row.calls for row in report.profile if row.name == "contraction") == 5
