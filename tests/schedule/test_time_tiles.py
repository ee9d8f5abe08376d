"""Time steps of generated stencils, in tiles, against NumPy."""

import numpy as np
import pytest

import finchlite as fl
from finchlite.schedule.dense import time_tiles
from tests.capture.twins import with_source
from tests.helpers import laid_out, pick, seeds

SHIFTS = ["2:-2", "2:-2", "1:-3", "3:-1", "1:-3", "3:-1", ":-4", "4:"]


def any_sweep(rng, rank):
    def shifted(name):
        return f"{name}[{', '.join(pick(rng, SHIFTS) for _ in range(rank))}]"

    target, source = rng.permutation(["a", "b", "c"])[:2]
    stencil = f"({shifted(source)} + 2 * {shifted(pick(rng, [source] * 3 + [target]))}) % 11"
    return pick(
        rng,
        [f"{shifted(target)} {pick(rng, ['=', '-='])} {stencil}"] * 8
        + [
            f"{target}[0] = {target}[1]; {target}[-1] = t",
            f"{target}[..., 0] = pulse[t]",
            f"{target}[3] += pulse[t]",
            f"{target}[0] = {source}[-1]",
            f"{target}[:] = {source}[::-1]",
            f"old = {target}.copy(); {shifted(target)} = {shifted('old')} - {shifted(source)} % 3",
        ],
    )


def tiled_early(patch):
    for name, value in {"ROWS": 22, "ELEMENTS": 32, "MIN_BANDS": 1, "MIN_ELEMENTS": 1}.items():
        patch.setattr(time_tiles, name, value)


def check(seed, backend):
    rng = np.random.default_rng(seed)
    rank, steps = rng.integers(1, 3), int(rng.integers(0, 12))
    sweeps = [any_sweep(rng, rank) for _ in range(rng.integers(1, 4))]
    head = f"def f(a, b, c, pulse, steps):\n for t in range({pick(rng, '001')}, steps):"
    print(text := "\n  ".join([head, *sweeps]))
    exec(with_source(text), scope := {"__name__": "generated"})
    function = scope["f"]
    shape = (rng.integers(20, 110), rng.integers(5, 8))[:rank]
    given = [laid_out(rng.integers(-5, 6, shape), pick(rng, "CCCCCF")) for _ in range(3)]
    expected, pulse = [x.copy() for x in given], rng.integers(0, 9, 12)
    function(*expected, pulse, steps)
    with fl.options(backend=backend), pytest.MonkeyPatch.context() as patch:
        tiled_early(patch)
        fl.jit(function)(*given, pulse, steps)
    np.testing.assert_array_equal(given, expected)


@pytest.mark.parametrize("seed", seeds(40))
def test_generated(seed, uncached):
    check(seed, ["assembly", "notation"][seed % 4 == 0])


@pytest.mark.parametrize("seed", seeds(3))
def test_generated_in_machine_code(seed, native, uncached):
    check(seed, native)


@pytest.mark.parametrize(
    ("shape", "is_tiled"), [((50_000,), True), ((1500, 1501), True), ((9, 9, 9), False)]
)
def test_a_large_grid_is_tiled(shape, is_tiled):
    def diffuse(u, steps):
        for _ in range(steps):
            u[1:-1] += (u[2:] - 2 * u[1:-1] + u[:-2]) // 4

    u = np.random.default_rng(0).integers(0, 1000, shape)
    diffuse(expected := u.copy(), 9)
    with fl.options(backend="llvm"):
        report = fl.explain(fl.jit(diffuse), u, 9)
    np.testing.assert_array_equal(u, expected)
    assert any(x.startswith("Time tiles:") for x in report.remarks) == is_tiled
