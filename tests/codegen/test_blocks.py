"""Products of blocks: which nests are one, and their values on a model of the matrix unit."""

import finchlite as fl
from finchlite.codegen.blocks import BlockProduct, with_block_products
from finchlite.codegen.target import Target
from finchlite.symbolic.node import contains
from tests.helpers import run_python

NEST = """
def f(s: buffer[float32], a: readonly[uint32], b: readonly[uint32], n: int64):
    for k in range(n):
        for i in range(32):
            x = a[i * 384 + k]
            j = i * 32 + 16
            s[i * 32:][:16] = pair_dot_add(broadcast(x, 16), b[k * 32:][:16], s[i * 32:][:16])
            s[j:][:16] = pair_dot_add(broadcast(x, 16), b[k * 32 + 16:][:16], s[j:][:16])
"""
NEAR_MISSES = [
    ("range(32)", "range(31)"),
    ("range(n)", "range(1, n)"),
    ("range(n)", "range(0, n, 2)"),
    ("384 + k", "384 + 2 * k"),
    ("i * 384", "i * n"),
    ("k * 32", "k * 64"),
    ("i * 32", "i * 64"),
    ("i * 32 + 16", "i * 32 + 17"),
    ("k * 32 + 16", "k * 32"),
    ("s[j:][:16])", "s[0:][:16])"),
]


def test_only_the_exact_nest_is_a_product(monkeypatch):
    monkeypatch.setattr(Target, "multiplies_blocks", True)

    def is_product(text):
        return contains(with_block_products(fl.assembly.parse(text)), BlockProduct)

    assert is_product(NEST)
    assert [x for x in NEAR_MISSES if is_product(NEST.replace(*x))] == []


SCRIPT = """
import numpy as np, finchlite as fl
from tests.codegen import amx
from tests.helpers import assert_same, small_values
amx.install()
rng = np.random.default_rng(0)
# Whole steps, a last short one, an odd depth, and more than one block of the depth.
for m, k, n in [(256, 64, 256), (170, 161, 163), (70, 1001, 65)]:
    A, B = (small_values(rng, shape, "f4") for shape in ((m, k), (k, n)))
    with fl.options(backend={0!r}):
        C = fl.einsum("ik,kj->ij", A.astype("float8_e4m3fn"), B.astype("float8_e4m3fn"), dtype="f4")
    assert_same(np.asarray(C), A @ B)
A, B = rng.integers(256, size=(170, 163), dtype="u1"), rng.integers(-128, 128, (163, 161), "i1")
with fl.options(backend={0!r}):
    assert_same(np.asarray(fl.einsum("ik,kj->ij", A, B, dtype="i4")), A.astype("i4") @ B)
print(sorted(set(amx.products)), amx.faults)
"""


def test_on_a_model_of_amx(native, tmp_path):
    assert (
        run_python(SCRIPT.format(native), FINCHLITE_CACHE_DIR=tmp_path) == "[-16, -11, 1, 5, 16] []"
    )
