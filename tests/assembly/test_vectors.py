"""Vectors of odd types and lengths, and loops at the ends of int64, against the interpreter."""

import numpy as np
import pytest

import finchlite as fl
from finchlite.algebra.ftypes import element_type
from finchlite.codegen.c_backend import CBackend
from tests.helpers import DTYPES, pick, seeds, small_values

pytestmark = pytest.mark.needs_cc

VECTORS = """
def f(x: readonly[{t}], z: readonly[{u}], flags: readonly[bool], at: readonly[int64], n: int64):
    y = allocate({t}, 8, {lanes})
    w = allocate({u}, {lanes})
    truths = allocate(bool, 2, {lanes})
    for i in range(len(y)):
        y[i] = x[0]
    v = x[1:][:{lanes}]
    indices = at[0:][:{lanes}]
    mask = flags[0:][:{lanes}]
    if n > 0:
        other = z[0:][:{lanes}] < z[1:][:{lanes}]
    else:
        other = indices > ramp(n, 1, {lanes})
    y[0:][:{lanes}] = x[indices]
    y[{lanes}:][:{lanes}] = x[indices][mask & other]
    y[2 * {lanes}:][:{lanes}][other] = v
    y[3 * {lanes}:][:{lanes}] = x[2:][:{lanes}][mask ^ other]
    y[indices + broadcast(4 * {lanes}, {lanes})][mask] = v
    for i in parallel(range(2), 1):
        y[ramp(5 * {lanes} + i, 2, {lanes})] = where(other, v, broadcast(x[i], {lanes}))
    y[7 * {lanes}:][:{count}] = v[{start}:][:{count}]
    w[0:][:{lanes}] = {u}x{lanes}(other) + z[0:][:{lanes}]
    truths[0:][:{lanes}] = (mask < other) | boolx{lanes}(v) & (mask == other)
    truths[{lanes}:][:{lanes}] = where(mask, other, broadcast(n > 0, {lanes}))
    truths[{lanes}:][:{count}] = other[{start}:][:{count}]
    return y, w, truths, v[at[0]], other[at[1]], v[{start}]
"""


def assert_agrees(text, *calls):
    function = fl.assembly.parse(text)
    compiled = CBackend().compile(function)
    for arguments in calls:
        wanted = fl.assembly.interpret(function, *arguments)
        for found, expected in zip(compiled(*arguments), wanted, strict=True):
            assert found.dtype == expected.dtype
            assert found.tobytes() == expected.tobytes(), (found, expected)


@pytest.mark.parametrize("seed", sorted({*seeds(6), 134}))  # 134 reads a lane of a wide vector
def test_masks_gathers_and_lanes(seed):
    rng = np.random.default_rng(seed)
    t, u = pick(rng, [*DTYPES, element_type("bfloat16")]), pick(rng, DTYPES)
    lanes = pick(rng, [2, 3, 4, 7, 8, 12, 16, 32])
    count = rng.integers(2, lanes + 1)
    start = rng.integers(lanes - count + 1)
    x, z, flags = (
        small_values(rng, lanes + 2, d if d.kind != "V" else "f4") for d in (t, u, np.dtype(bool))
    )
    arrays = x.astype(t), z, flags, rng.permutation(lanes)
    text = VECTORS.format(t=t, u=u, lanes=lanes, count=count, start=start)
    assert_agrees(text, (*arrays, 0), (*arrays, 1))


@pytest.mark.parametrize("step", [3, -3, 2**61])
def test_a_loop_ends_where_its_index_would_wrap(step):
    text = f"""
def f(start: int64, stop: int64):
    count = 0
    total = 0
    for i in range(start, stop, {step}):
        count += 1
        total += i
        stop = start
        if count == 20:
            break
    return count, total
"""
    ends = [-(2**63), -(2**63) + 4, 0, 2**63 - 5, 2**63 - 1]
    assert_agrees(text, *((start, stop) for start in ends for stop in ends))


def test_literals_have_their_own_types():
    text = """
def f(c: bool, n: int64, m: int32, k: uint16):
    wide = where(c, 2000000000, 1) * 2000000000 + (1 << n) + 2000000000 * 4 + (-1 >> n)
    least = int64(m + int32(-2147483648))
    wraps = n + 9223372036854775807 > n
    return wide, least, wraps, k * k, -(-n), n // 8, n % 8, -n // 8, -n % 8, n - (n - 1), n >> 2
"""
    assert_agrees(text, (True, 43, -5, 65535), (False, -3, 5, 3))
