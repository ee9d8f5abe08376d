"""What the automatic schedule chooses, and the contraction recipe over semirings and targets."""

import re

import numpy as np
import pytest

import finchlite as fl
from finchlite.driver.call import Call
from finchlite.driver.specializer import Specializer
from finchlite.notation.nodes import Loop
from finchlite.schedule.analysis.size_classes import SizeClass
from finchlite.schedule.contraction import blocking, columns, recipe
from finchlite.schedule.variants import Variant, nest_key
from finchlite.symbolic.node import find
from tests.helpers import (
    MATMUL,
    assert_round_trips,
    assert_same,
    laid_out,
    pick,
    run_python,
    seeds,
    small_values,
)

#: The update, the first value, the dtype, and the same in NumPy, on axes i, k, j.
CONTRACTIONS = {
    "float32": ("{} += A[i, k] * B[k, j]", 0, "f4", lambda a, b: (a * b).sum(1)),
    "complex": ("{} += A[i, k] * B[k, j]", 0, "c16", lambda a, b: (a * b).sum(1)),
    "int8": ("{} -= A[i, k] * B[k, j]", 5, "i1", lambda a, b: 5 - (a * b).sum(1, dtype="i1")),
    "min-plus": ("{0} = min({0}, A[i, k] + B[k, j])", "np.inf", "f8", lambda a, b: (a + b).min(1)),
    "boolean": ("{} |= A[i, k] & B[k, j]", False, "?", lambda a, b: (a & b).any(1)),
    "distance": (
        "{} += (A[i, k] - 2 * B[k, j]) ** 2",
        0,
        "f4",
        lambda a, b: ((a - 2 * b) ** 2).sum(1),
    ),
    "weak": (
        "{} += A[i, k] * B[k, j] * k",
        0,
        "f4",
        lambda a, b: (a * b * np.arange(a.shape[1], dtype="f4")[:, None]).sum(1),
    ),
    "own": ("{0} = larger({0}, A[i, k] * B[k, j])", 0, "i4", lambda a, b: abs(a * b).max(1)),
}
OPERATOR = """
@fl.operator(identity=0, associative=True, commutative=True)
def larger(a, b):
    return max(abs(a), abs(b))
"""


def scheduled(body, *arrays):
    kernel = fl.kernel("def f(A, B):\n    y = fl.declare(0)\n    " + body + "\n    return y")
    with fl.options(backend="assembly"):
        return str(kernel.compile(*arrays).notation)


def order(text):
    return re.findall(r"for (\w+) in", text)


def test_loop_order_follows_the_strides():
    body, A = "for i, j in fl.loops(): y[i] += A[i, j] * B[j]", np.ones((3, 3))
    by_rows, by_columns = (scheduled(body, matrix, A[0]) for matrix in (A, A.T))
    assert order(by_rows) == ["i", "j"]
    assert order(by_columns) == ["i_tile", "j", "i", "j", "i"]  # by fours, and the rest
    for text in (by_rows, by_columns):
        assert text.index("fl.parallel") < text.index("fl.vectorized")


def test_an_elementwise_result_is_written_once():
    text = scheduled("for i, j in fl.loops(): y[i, j] = A[i, j] + B[j, i]", *np.ones((2, 3, 3)))
    assert "declare(None" in text
    assert order(text) == ["i_tile", "j_tile", "i", "j", "i", "j"]  # by fours, and the rest


def test_a_product_of_floats_keeps_its_order():
    product = fl.kernel("def f(x):\n s = 1.0\n for i in fl.loops(): s *= x[i]\n return s")
    assert product(np.tile([2.0**600, 2.0**-600], 100)) == 1


def build(function, ftypes, size_class):
    classes = tuple((nest_key(x), size_class) for x in find(function, Loop))
    return Specializer(function, None).program(tuple(ftypes), "assembly", Variant(classes))


def run(program, tensors):
    return Call.of(program, tensors).run(tensors)[-1]


@pytest.fixture
def small_blocks(monkeypatch, uncached):
    """So that small operands have several of each, and ragged ones."""
    sizes = {
        "DEPTH": 4,
        "DEPTH_CHUNK": 8,
        "GROUP_BYTES": 512,
        "BLOCK_BYTES": 768,
        "EPILOGUE_ROW_BYTES": 256,
        "TASK_ROW_BYTES": 256,
    }
    for constant, value in sizes.items():
        monkeypatch.setattr(blocking, constant, value, raising=False)
        monkeypatch.setattr(recipe, constant, value, raising=False)


@pytest.mark.parametrize("name", CONTRACTIONS)
def test_the_recipe(backend, name, small_blocks):
    update, init, dtype, expected = CONTRACTIONS[name]
    kernel = fl.kernel(f"""{OPERATOR}
def contract(A, B):
    C = fl.declare({init})
    for i, k, j in fl.loops():
        {update.format("C[i, j]")}
    return C""")
    rng = np.random.default_rng(list(CONTRACTIONS).index(name))
    m, k, n = (131, 37, 211) if backend in ("numba", "llvm", "c") else (19, 5, 26)
    A = laid_out(small_values(rng, (m, k), dtype), rng.choice(["C", "F", "reversed"]))
    B = laid_out(small_values(rng, (k, n), dtype), rng.choice(["C", "F", "stepped"]))
    if dtype[0] == "f":
        A[2, 3] = B[1, -1] = np.nan
    assert_same(kernel(A, B), expected(A[:, :, None], B[None]))
    compiled = kernel.compile(A, B)
    assert "C_tile" in str(compiled.notation)
    assert "BoundsError" not in str(compiled.assembly)
    assert_round_trips(compiled)


@pytest.mark.parametrize("name", CONTRACTIONS)
def test_a_column_at_a_time(name, monkeypatch):
    monkeypatch.setattr(columns, "COLUMN_BLOCK", 16)
    update, init, dtype, expected = CONTRACTIONS[name]
    function = fl.notation.parse(f"""{OPERATOR}
def contract(A, B):
    C = fl.declare({init})
    for i, k, j in fl.loops():
        {update.format("C[i, j]")}
    return C""")
    rng = np.random.default_rng(list(CONTRACTIONS).index(name))
    size_class = SizeClass(is_matvec=True)
    for layout in ("C", "F", "stepped"):
        A, B = (laid_out(small_values(rng, s, dtype), layout) for s in ((19, 37), (37, 2)))
        tensors = list(map(fl.BufferizedNDArray.from_numpy, (A, B)))
        ftypes = [x.ftype for x in tensors]
        program = build(function, ftypes, size_class)
        result = run(program, tensors)
        assert_same(result, expected(A[:, :, None], B[None]))
        assert "C_column" in str(program.stages.scheduled) and "BoundsError" not in str(
            program.stages.assembly
        )


EPILOGUE = """
def contract(A, B):
    C = fl.declare(0)
    for i, j in fl.loops():
        s = np.float32(2)
        for k in fl.loops():
            s += A[i, k] * B[k, j]
        t = s - B[0, j]
        C[i, j] = t * t + i
    return C
"""


@pytest.mark.parametrize("seed", seeds(16))
def test_epilogues_and_size_classes(seed, small_blocks):
    rng = np.random.default_rng(seed)
    shared, has_epilogue = ["rows", "columns", "depth", "batch"][seed % 4], seed // 4 % 2
    size_class = SizeClass(
        shared, pick(rng, [None, 8, 24]), rng.random() < 0.3, has_direct_left=rng.random() < 0.4
    )
    m, k, n = rng.integers((8, 9, 8), (30, 20, 80))
    A, B = (
        laid_out(small_values(rng, s, "f4"), pick(rng, ["C", "F", "stepped"]))
        for s in ((m, k), (k, n))
    )
    tensors = list(map(fl.BufferizedNDArray.from_numpy, (A, B)))
    function = fl.notation.parse(EPILOGUE if has_epilogue else MATMUL)
    program = build(function, [x.ftype for x in tensors], size_class)
    expected = (
        (A @ B + 2 - B[0]) ** 2 + np.arange(m, dtype="f4")[:, None] if has_epilogue else A @ B
    )
    assert_same(run(program, tensors), expected)
    assert "_tile" in str(program.stages.scheduled)


@pytest.mark.parametrize("shape", [(1, 900, 1), (700, 1, 3), (5, 1000, 2800), (257, 385, 130)])
@pytest.mark.parametrize("layout", ["C", "F"])
def test_real_blocks(shape, layout, matmul=fl.kernel(MATMUL)):  # noqa: B008
    rng = np.random.default_rng(0)
    A, B = (laid_out(small_values(rng, s, "f4"), layout) for s in (shape[:2], shape[1:]))
    assert_same(matmul(A, B), A @ B)


@pytest.mark.parametrize(
    ("shape", "mark"),
    [((8, 2**16, 8), "k_chunk"), ((2, 1500, 1500), "C[i, j] += "), ((301, 4200, 1), "B_column")],
)
def test_a_large_call_chooses_a_size_class(shape, mark):
    rng, matmul = np.random.default_rng(0), fl.kernel(MATMUL)
    A, B = (small_values(rng, s, "f4") for s in (shape[:2], shape[1:]))
    assert_same(matmul(A, B), A @ B)
    ran = fl.explain(matmul, A, B).stages["notation"]
    assert mark in ran and ("_panels" in ran) == (min(shape) > 2)


def test_batches_and_several_summed_indices():
    @fl.kernel
    def contract(out, A, B):
        for b, i, j, k, r in fl.loops():
            out[b, j, i] += A[b, i, k, r] * B[r, k, j]

    rng = np.random.default_rng(0)
    A = small_values(rng, (5, 40, 9, 30), "f8")
    B = small_values(rng, (30, 9, 21), "f4")
    out = np.ones((5, 21, 40))
    contract(out, A, B)
    assert_same(out, 1 + np.einsum("bikr,rkj->bji", A, B))
    assert "out_tile" in str(contract.compile(out, A, B).notation)


def test_the_scheduled_recipe_is_itself_a_legal_program():
    A = np.arange(900.0).reshape(30, 30)
    with fl.options(backend="assembly"):
        assert_same(fl.kernel(str(fl.kernel(MATMUL).compile(A, A).notation))(A, A), A @ A)


def test_a_generic_processor():
    script = f"""
import numpy as np, finchlite as fl
A = np.arange(2500.0).reshape(50, 50)
compiled = fl.kernel({MATMUL!r}).compile(A, A)
print((compiled(A, A) == A @ A).all(), "ymm" in compiled.machine_code)
"""
    assert run_python(script, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == "True False"


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
@pytest.mark.parametrize("layout", ["C", "F"])
def test_short_floats_in_pairs(dtype, layout, small_blocks):
    rng, size_class = np.random.default_rng(0), SizeClass(has_words=True)
    program = None
    # Depths that are even and odd, and a subnormal number that the instruction would take for zero.
    for depth, scale in [(10, 1), (13, 1), (11, 2.0**-129 if dtype == "bfloat16" else 1)]:
        A, B = (small_values(rng, shape, "f4") for shape in ((9, depth), (depth, 70)))
        arrays = [
            laid_out(x.astype(dtype), layout) for x in (A * scale, B * min(1 / scale, 2.0**120))
        ]
        tensors = list(map(fl.BufferizedNDArray.from_numpy, arrays))
        ftypes = [x.ftype for x in tensors]
        program = program or build(fl.notation.parse(MATMUL), ftypes, size_class)
        expected = (arrays[0].astype(float) @ arrays[1].astype(float)).astype(dtype)
        assert_same(run(program, tensors), expected)
    assert "pair_dot_add" in str(program.stages.assembly)
    assert ("worst" in str(program.stages.scheduled)) == (dtype == "bfloat16")


def test_subnormal_numbers_count_in_a_large_product(native):
    rng = np.random.default_rng(0)
    A, B = (small_values(rng, shape, "f4") for shape in ((170, 161), (161, 163)))
    for left, right in [(1, 1), (2.0**-129, 2.0**120), (2.0**-64, 2.0**-64)]:
        a, b = (A * left).astype(fl.bfloat16), (B * right).astype(fl.bfloat16)
        assert_same(fl.matmul(a, b), (a.astype(float) @ b.astype(float)).astype(fl.bfloat16))


@pytest.mark.parametrize("layout", ["C", "F"])
def test_threads_share_the_columns_of_few_rows(layout):
    rng, size_class = np.random.default_rng(0), SizeClass("columns", is_packed=False)
    A, B = small_values(rng, (2, 7), "f4"), laid_out(small_values(rng, (7, 600), "f4"), layout)
    tensors = list(map(fl.BufferizedNDArray.from_numpy, (A, B)))
    ftypes = [x.ftype for x in tensors]
    program = build(fl.notation.parse(MATMUL), ftypes, size_class)
    assert_same(run(program, tensors), A @ B)
    assert re.search(r"for j\w* in fl.parallel", str(program.stages.scheduled))


def test_threads_share_the_rows_of_few_columns():
    rng = np.random.default_rng(0)
    A = small_values(rng, (7001, 3, 13), "f4")
    for reduce in (np.sum, np.max):
        assert_same(reduce(fl.asarray(A), axis=0).to_numpy(), reduce(A, axis=0))
    assert "i_chunk in fl.parallel" in fl.explain(lambda x: fl.sum(x, axis=0), A).stages["notation"]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("sizes", [(9, 300, 200), (50, 700, 130)])
def test_a_layer_with_few_rows(sizes, order, native):
    rng, (_, depth, columns) = np.random.default_rng(0), sizes
    x, W, bias = (small_values(rng, n, "f4") for n in (sizes[:2], (depth, columns), (columns,)))
    W, layer = np.asarray(W, order=order), lambda x, W, bias: np.maximum(x @ W + bias, 0)
    assert_same(fl.jit(layer)(x, W, bias), layer(x, W, bias))
