"""Adjacent loops of a kernel fuse, and still give what they give one after the other."""

import numpy as np
import pytest

import finchlite as fl
from finchlite.notation.nodes import Declare, Loop
from finchlite.schedule.regroup import arrange
from finchlite.symbolic.node import find
from tests.helpers import assert_same, laid_out, pick, seeds, small_values

SOFTMAX = """
def softmax(A):
    m = fl.declare(-np.inf)
    for i, j in fl.loops(): m[i] = max(m[i], A[i, j])
    E = fl.declare(0)
    for i, j in fl.loops(): E[i, j] = np.exp(A[i, j] - m[i])
    s = fl.declare(0)
    for row, j in fl.loops(): s[row] += E[row, j]
    y = fl.declare(0)
    for j, i in fl.loops(): y[i, j] = E[i, j] / s[i]
    return y"""


def scheduled(text, *arguments):
    with fl.options(backend="assembly"):
        return fl.kernel(text).compile(*arguments).notation


def outermost(function):
    return [x for x in function.body if isinstance(x, Loop)]


def test_two_elementwise_loops_need_no_temporary(backend):
    text = """def f(x):
        t = fl.declare(0)
        for i in fl.loops(): t[i] = x[i] * 2
        y = fl.declare(0)
        for j in fl.loops(): y[j] = t[j] + x[j]
        return y"""
    x = np.arange(9.0)
    assert_same(fl.kernel(text)(x), 3 * x)
    function = scheduled(text, x)
    assert len(find(function, Loop)) == len(find(function, Declare)) == 1
    assert len(outermost(fl.kernel(text).as_written().compile(x).notation)) == 2


def test_a_softmax_keeps_one_row(backend):
    A = np.random.default_rng(0).random((5, 7))
    np.testing.assert_allclose(fl.kernel(SOFTMAX)(A), np.exp(A) / np.exp(A).sum(1, keepdims=True))
    (rows,) = outermost(scheduled(SOFTMAX, A))
    assert rows.grain is not None and [len(x.shape) for x in find(rows, Declare)] == [1]


@pytest.mark.parametrize(
    "last", ["C[i, j] = max(C[i, j], 0)", "C[i, j] += B[0, j]", "D[i, j] = C[i, j] * 2"]
)
def test_a_contraction_takes_an_epilogue(last):
    text = f"""def f(A, B):
        C = fl.declare(1)
        for i, k, j in fl.loops(): C[i, j] += A[i, k] * B[k, j]
        {"D = fl.declare(0)" * last.startswith("D")}
        for i, j in fl.loops(): {last}
        return {last[0]}"""
    rng = np.random.default_rng(0)
    A, B = small_values(rng, (9, 11), "f4"), small_values(rng, (11, 19), "f4")
    with fl.options(backend="assembly"):
        assert_same(fl.kernel(text)(A, B), fl.kernel(text).as_written()(A, B))
    assert not outermost(function := scheduled(text, A, B)) and "_block" in str(function)


def test_a_stored_value_is_still_rounded(backend):
    kernel = fl.kernel("""def f(x):
        t = fl.declare(0)
        for i in fl.loops(): t[i] = x[i] + 1
        y = fl.declare(0)
        for i in fl.loops(): y[i] = t[i] - 1
        return y""")
    x = np.array([2**-12, 0.5], np.float16)
    assert_same(kernel(x), (x + 1) - 1)


PRODUCT = "T = fl.declare(0); for i, k, j in fl.loops(): T[i, j] += A[i, k] * A[k, j]"
COPY = "for i, j in fl.loops(): T[i, j] = A[i, j]; for i, j in fl.loops(): A[i, j] = T[i, j] + 1"


def kernel_of(text):
    return fl.kernel("def f(A):\n " + text.replace("; ", "\n "))


@pytest.mark.parametrize(
    "text",
    [
        f"{PRODUCT}; for i, j in fl.loops(): T[i, j] = T[i, j] > 0; return T, 0",
        f"{PRODUCT}; for i, j in fl.loops(): T[i, j] = np.int8(T[i, j]); return T, T[0, 0] * 100",
        f"{PRODUCT}; for i, j in fl.loops(): A[i, j] = T[i, j]; return A, T[1, 2]",
        f"T = fl.declare(0); {COPY}; return T[0, 1], T.shape[1]",
        "T = fl.declare(0, shape=(2, 4, 4)); "
        "for i, k, j in fl.loops(): T[0, i, j] += A[i, k] * A[k, j]; "
        "for b, i, j in fl.loops(): T[b, i, j] *= 2; return T, 0",
    ],
)
def test_types_and_last_reads_survive(text):
    kernel = kernel_of(text)
    with fl.options(backend="assembly"):
        found, expected = (k(np.ones((4, 4), "f4")) for k in (kernel, kernel.as_written()))
    for a, b in zip(found, expected, strict=True):
        assert_same(a, b)


def test_the_errors_of_a_declaration_survive():
    loop = "for i in range(len(A) - 9): "
    short = f"T = fl.declare(0, shape=(len(A) - 9,)); {loop}T[i] = A[i, 0]; {loop}A[i, 0] = T[i]"
    with fl.options(backend="assembly"):
        with pytest.raises(OverflowError, match="300"):
            kernel_of(f"T = fl.declare(300); {COPY}")(np.ones((2, 2), "i1"))
        with pytest.raises(fl.ShapeError, match="-7"):
            kernel_of(short)(np.ones((2, 2)))


def any_program(rng):
    """Nests over square tensors, in which fusing is now right and now wrong."""
    matrices, vectors, scalars, lines = ["A", "B"], ["v"], [], []
    for number in range(rng.integers(2, 5)):
        i, j = pick(rng, [("i", "j"), ("j", "i"), ("a", "b"), ("i", "k")])

        def read(i=i, j=j):
            M, x = pick(rng, matrices[-2:]), pick(rng, vectors[-2:])
            usual = [f"{M}[{i}, {j}]"] * 8 + [f"{x}[{i}]"] * 2 + scalars
            others = [f"{M}[{j}, {i}]", f"{x}[{j}]", f"{M}[0, {j}]", f"{M}[{i}, -1]"]
            return pick(rng, [*usual, *others, f"fl.padded({M}, 1)[{i}, {j} - 1]", i])

        value, name = f"{read()} {pick(rng, '+-')} {read()}", f"t{number}"
        start = f"{name} = fl.declare({pick(rng, [0, 2])}, shape={{}})"
        head = f"for {i} in range(A.shape[0]):\n        for {j} in range(A.shape[0]):\n            "
        value = pick(rng, [value] * 5 + [f"int({value} > 0)", f"np.float32({value})"])
        match rng.integers(10):
            case 8 | 9:
                left, right = (pick(rng, matrices) for _ in "lr")
                product = f"{name}[{i}, {j}] += {left}[{i}, c] * {right}[c, {j}]"
                lines += [start.format("A.shape"), f"{head}for c in range(A.shape[0]): {product}"]
                matrices.append(name)
            case 0 | 1 | 2:
                lines += [
                    start.format("A.shape"),
                    f"{head}{name}[{i}, {j}] {pick(rng, ['=', '=', '+='])} {value}",
                ]
                matrices.append(name)
            case 3 | 4:
                lines += [
                    start.format("v.shape"),
                    f"{head}{name}[{pick(rng, [i, i, j])}] {pick(rng, ['+=', '+=', '='])} {value}",
                ]
                vectors.append(name)
            case 5:
                lines += [f"{name} = 0.0", f"{head}{name} += {value}"]
                scalars.append(name)
            case 6:
                lines.append(
                    f"{head}{pick(rng, matrices[1:])}[{i}, {j}] {pick(rng, ['=', '-='])} {value}"
                )
            case _:
                lines.append(
                    f"{head}w = {value}\n            {pick(rng, matrices[1:])}[{i}, {j}] = w + w"
                )
    made = [*matrices[2:], *vectors[1:], *scalars]
    results = [x for x in made[:-1] if rng.random() < 0.3] + made[-1:]
    results += [f"{matrices[-1]}[0, 1]"] * (rng.random() < 0.2)
    sizes = "assert A.shape[0] == A.shape[1]", "assert A.shape[0] == v.shape[0]"
    sizes += "assert B.shape[0] == A.shape[0]", "assert B.shape[1] == A.shape[0]"
    return "\n    ".join(["def f(A, B, v):", *sizes, *lines, f"return v, {', '.join(results)}"])


def check_program(seed, backend):
    rng = np.random.default_rng(seed)
    kernel, n = fl.kernel(text := any_program(rng)), rng.integers(2, 7)
    A, B, v = (small_values(rng, shape, "f8") for shape in ((n, n), (n, n), (n,)))
    A, ours, theirs = laid_out(A, pick(rng, ["C", "C", "F"])), B.copy(), B.copy()
    with fl.options(backend="notation"):
        expected = kernel.as_written()(A, theirs, v)
    with fl.options(backend=backend):
        found = kernel(A, ours, v)
    for a, b in zip((*found, ours), (*expected, theirs), strict=True):
        np.testing.assert_array_equal(a, b, text, strict=True)


@pytest.mark.parametrize("seed", seeds(120))
def test_generated_programs(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(arrange, "MIN_STEPS", 1)
    check_program(seed, "assembly")


@pytest.mark.parametrize("seed", seeds(3))
def test_generated_programs_in_machine_code(seed, native):
    check_program(seed, native)
