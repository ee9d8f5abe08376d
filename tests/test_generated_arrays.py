"""Generated einsums and expression trees, eager and fused, dense and sparse, against NumPy."""

import numpy as np
import pytest

import finchlite as fl
from finchlite.driver.reference import dense as densified
from finchlite.driver.values import input_term
from finchlite.logic.graph import fingerprint, ordered
from finchlite.logic.interpreter import interpret
from finchlite.logic.terms import Input, Routine
from finchlite.planning import planner, reorder
from finchlite.planning.estimates import Estimates
from finchlite.planning.program import abstracted, terms_of
from finchlite.planning.sizes import concrete
from finchlite.schedule.analysis import size_classes
from finchlite.schedule.regroup import arrange
from tests.helpers import DTYPES, any_layout, pick, seeds, small_values
from tests.test_generated_sparse import any_format, dense, holey, stored

COMMON = [np.dtype(name) for name in ("f4", "f8", "f8", "i8", "i1", "bool")]


@pytest.fixture(autouse=True)
def small_thresholds(monkeypatch, request):
    lower_thresholds(monkeypatch, request.node.callspec.params["seed"])


pytestmark = pytest.mark.usefixtures("uncached")


def lower_thresholds(monkeypatch, seed):
    """Small arrays take the plans of large ones in two cases out of three."""
    if seed % 3:
        monkeypatch.setattr(reorder, "MIN_GAIN", 0)
        monkeypatch.setattr(arrange, "MIN_STEPS", 32)
        monkeypatch.setattr(arrange, "LONG_RUN", 5)
        monkeypatch.setattr(size_classes, "MIN_PACKED_SIDE", 3)
        monkeypatch.setattr(size_classes, "MIN_PACKED_TERMS", 0)
        monkeypatch.setattr(size_classes, "MIN_UNPACKED_WORK", 0)


def optimized(outputs):
    """The planner's rewrites, on the program without its data, and then with the data put back."""
    program, sizes, procedures = abstracted(outputs)
    terms, inputs = terms_of(program, sizes, {})
    terms = planner.optimize(terms, Estimates(), reassociates=True)
    real = dict(zip(inputs, fingerprint(outputs)[1], strict=True))
    for x in ordered(terms, real):
        shape, detail = concrete(x.shape, sizes), concrete(x.detail, sizes)
        if isinstance(x, Input):
            real[x] = input_term(concrete(x.value, sizes))
            continue
        if isinstance(x, Routine) and not detail.dense:
            detail = procedures[dict(detail.options)["number"]]
        real[x] = type(x)(tuple(map(real.get, x.operands)), detail, shape, x.type)
    return list(map(real.get, terms))


def operand(rng, shape, dtype, sparse):
    """The values, and an array in some layout or format that has them."""
    if not (sparse and shape and rng.random() < 0.7):
        array = small_values(rng, shape, dtype)
        return array, any_layout(rng, array)
    fill = pick(rng, [0, 0, 0, 1])
    array = holey(rng, shape, dtype, fill) if 0 not in shape else np.zeros(shape, dtype)
    named = pick(rng, ["csr", "csc", "coo", "dcsr"] if len(shape) == 2 else ["coo", "csf"])
    return array, stored(array, any_format(rng, len(shape)) if rng.random() < 0.3 else named, fill)


def assert_agrees(actual, expected):
    actual, expected = dense(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "fc":
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * scale)
    else:
        np.testing.assert_array_equal(actual, expected)


def check_einsum(seed, backend, longest):
    rng = np.random.default_rng(seed)
    sparse, dtype = rng.random() < 0.4, pick(rng, DTYPES + 3 * COMMON)
    letters = list("abcdeF")[: rng.integers(2, 7)]
    sizes = {x: int(rng.integers(rng.random() > 0.03, longest[len(letters) - 2])) for x in letters}
    dots = tuple(rng.integers(1, 4, rng.integers(3))) if rng.random() < 0.25 else None
    words, pairs = [], []
    for _ in range(pick(rng, [1, 2, 2, 2, 3, 4])):
        count = rng.integers(rng.random() > 0.1, min(len(letters), 3 if sparse else 4) + 1)
        labels = list(rng.choice(letters, count, replace=rng.random() < 0.15))
        shape = [1 if rng.random() < 0.05 and labels.count(x) == 1 else sizes[x] for x in labels]
        if dots is not None and rng.random() < 0.6:
            place = rng.integers(count + 1)
            labels.insert(place, "...")
            shape[place:place] = dots[rng.integers(len(dots) + 1) :]
        words.append("".join(labels))
        pairs.append(
            operand(rng, tuple(shape), dtype if rng.random() < 0.8 else pick(rng, COMMON), sparse)
        )
    text = ",".join(words)
    if rng.random() < 0.8:
        output = [x for x in rng.permutation(letters) if x in text and rng.random() < 0.55]
        output.insert(rng.integers(len(output) + 1), "..." * ("..." in text))
        text += "->" + "".join(output)
    print(text, *(x for _, x in pairs), sep="\n")
    expected = np.einsum(text, *(array for array, _ in pairs))
    with fl.options(backend=backend):
        if rng.random() < 0.2:
            out = any_layout(rng, np.ones_like(expected))
            assert fl.einsum(text, *(x for _, x in pairs), out=out) is out
            assert_agrees(out, expected)
        else:
            assert_agrees(fl.einsum(text, *(x for _, x in pairs)), expected)


class Tree:
    """Steps that each make an array of earlier ones, by a function of a namespace."""

    def __init__(self, seed, longest):
        self.rng = rng = np.random.default_rng(seed)
        self.sparse, self.dtype = rng.random() < 0.4, pick(rng, COMMON)
        self.sizes = [int(n) for n in rng.integers(1, longest, 3)]
        self.arguments, self.values, self.steps = [], [], []
        self.leaf(tuple(pick(rng, self.sizes) for _ in range(pick(rng, [1, 2, 2, 2, 3]))))
        for _ in range(rng.integers(1, 9)):
            self.grow()
        self.outputs = [
            len(self.values) - 1,
            *rng.integers(len(self.values), size=int(rng.random() < 0.2)),
        ]

    def leaf(self, shape):
        rng = self.rng
        array, given = operand(
            rng, shape, self.dtype if rng.random() < 0.8 else pick(rng, COMMON), self.sparse
        )
        self.steps.append(f"arguments[{len(self.arguments)}]")
        self.arguments.append(given)
        self.values.append(array)
        return f"v[{len(self.values) - 1}]"

    def partner(self, shape):
        """Something that broadcasts with a shape."""
        rng = self.rng
        if rng.random() < 0.25:
            return repr(pick(rng, [0, 1, 2, 3, 0.5]))
        fitting = [
            n
            for n, x in enumerate(self.values)
            if all(a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], shape[::-1], strict=False))
        ]
        if fitting and rng.random() < 0.6:
            return f"v[{pick(rng, fitting)}]"
        own = shape[rng.integers(len(shape) + 1) * (rng.random() < 0.3) :]
        return self.leaf(tuple(1 if rng.random() < 0.15 else size for size in own))

    def grow(self):
        rng = self.rng
        place = len(self.values) - 1 if rng.random() < 0.75 else rng.integers(len(self.values))
        x, shape = f"v[{place}]", self.values[place].shape
        axes = [int(a) for a in rng.permutation(len(shape))]
        some = (
            pick(rng, [None, tuple(axes[: rng.integers(1, 3)]), *[axes[0], -1] * 2])
            if axes
            else None
        )
        keeps = f"keepdims={rng.random() < 0.5}"
        match rng.integers(15):
            case 0 | 1 | 2:
                text = f"{x} {pick(rng, '+-**><')} {self.partner(shape)}"
            case 3:
                text = (
                    f"xp.{pick(rng, ['maximum', 'minimum', 'equal'])}({self.partner(shape)}, {x})"
                )
            case 4:
                text = pick(
                    rng,
                    [
                        f"xp.abs({x})",
                        f"{x} ** 2",
                        f"xp.astype({x}, np.{pick(rng, COMMON[:4])})",
                        f"xp.clip({x}, -1, 2)",
                    ],
                )
            case 5:
                text = f"xp.where({x} > 0, {self.partner(shape)}, {self.partner(shape)})"
            case 6 | 7:
                name = pick(rng, ["sum", "sum", "max", "min", "any", "all"])
                text = f"xp.{name}({x}, axis={some}, {keeps})"
            case 8:
                name = pick(rng, ["argmax", "argmin"])
                text = f"xp.{name}({x}, axis={pick(rng, [None, *axes])}, {keeps})"
            case 9 if shape:
                columns = [pick(rng, self.sizes)] * (rng.random() < 0.8)
                text = f"{x} @ {self.leaf((shape[-1], *columns))}"
            case 10:
                text = f"xp.permute_dims({x}, {tuple(axes)})"
            case 11:
                text = (
                    f"xp.reshape({x}, {pick(rng, [(-1,), shape[::-1], (1, -1), (*shape[:1], -1)])})"
                )
            case 13 if len(shape) == 2:
                text = pick(rng, [f"xp.einsum('ii->i', {x} @ {x}.T)", f"{x}.T @ {x}"])
            case 12:
                text = f"xp.broadcast_to({x}, {(2, *shape)})" if len(shape) < 3 else f"{x}[..., 0]"
            case _:
                items = [
                    pick(rng, [":", ":", "1:", ":-1", "::2", "::-1", "0", "-1", "None, :"])
                    for _ in shape[:3]
                ]
                text = f"{x}[{', '.join([*items, '...'])}]"
        try:
            value = np.asarray(eval(text, {"xp": np, "np": np, "v": self.values}))
        except (TypeError, ValueError, IndexError):
            return  # NumPy refuses it too
        if (
            value.ndim <= 4
            and value.size < 10**5
            and np.abs(value.astype(float)).max(initial=0) < 2**16
        ):
            self.steps.append(text)
            self.values.append(value)

    def run(self, *arguments):
        scope = {"xp": fl, "np": np, "arguments": arguments, "v": []}
        for step in self.steps:
            scope["v"].append(eval(step, scope))
        return tuple(scope["v"][place] for place in self.outputs)


def check_tree(seed, backend, longest):
    tree = Tree(seed, longest)
    print(*(f"v[{n}] = {step}" for n, step in enumerate(tree.steps)), *tree.arguments, sep="\n")
    with fl.options(backend=backend):
        match seed % 5:
            case 0:
                results = tree.run(*map(fl.asarray, tree.arguments))
            case 1 | 2:
                function = fl.jit(tree.run)
                function(*tree.arguments)
                results = function(*tree.arguments)
            case _:
                pending = tree.run(*map(fl.lazy, tree.arguments))
                terms = optimized([x._held for x in pending])
                for value, place in zip(interpret(terms, densified), tree.outputs, strict=True):
                    assert_agrees(np.asarray(value), tree.values[place])
                results = fl.compute(pending)
    for result, place in zip(results, tree.outputs, strict=True):
        assert_agrees(result, tree.values[place])


@pytest.mark.parametrize("seed", seeds(150))
def test_einsums_on_the_interpreters(seed):
    check_einsum(seed, "assembly" if seed % 7 else "notation", longest=[14, 12, 7, 5, 4])


@pytest.mark.parametrize("seed", seeds(16))
def test_einsums_on_numba(seed):
    check_einsum(seed + 10_000, "numba", longest=[200, 50, 20, 11, 8])


@pytest.mark.parametrize("seed", seeds(200))
def test_trees_on_the_interpreters(seed):
    check_tree(seed, "assembly" if seed % 7 else "notation", longest=10)


@pytest.mark.parametrize("seed", seeds(16))
def test_trees_on_numba(seed):
    check_tree(seed + 10_000, "numba", longest=60)


@pytest.mark.needs_cc
@pytest.mark.parametrize("seed", seeds(4))
def test_einsums_on_c(seed):
    check_einsum(seed + 20_000, "c", longest=[200, 50, 20, 11, 8])


@pytest.mark.needs_cc
@pytest.mark.parametrize("seed", seeds(4))
def test_trees_on_c(seed):
    check_tree(seed + 20_000, "c", longest=60)


@pytest.mark.parametrize("seed", seeds(8))
def test_on_llvm(seed):
    check_einsum(seed + 30_000, "llvm", longest=[200, 50, 20, 11, 8])
    check_tree(seed + 30_000, "llvm", longest=60)
