"""Code for other processors: it is vectorized for AVX2 and NEON, and keeps its values in registers.

A spill is a store to the stack in the inner loop. Constants may still be loaded from there.
"""

import re

import numpy as np
import pytest

import finchlite as fl
from finchlite.algebra import ops
from finchlite.algebra.narrow import NARROW_FORMATS
from finchlite.codegen.processors import named
from finchlite.errors import ArgumentError, DomainError
from tests.helpers import ELEMENT_TYPES, MATMUL, assert_same

AVX2, NEON = "haswell", "neoverse-v2"
each_target = pytest.mark.parametrize("target", [AVX2, NEON])

VECTOR = re.compile(r"%ymm|p[sd]y\t|\bv\d+\.(16b|8b|8h|4h|4s|2s|2d)\b|\bq\d")
#: A call, arithmetic on one float, or a move of one lane to or from a general register.
SCALAR = re.compile(r"^(call|blr?\t|v(?!p|broad)\w+s[sd]\t|f\w+\t[hsd]\d|vp(extr|insr)|[su]mov)")
STACK = re.compile(r"\(%r[sb]p\)|\[(sp|x29)\b")
SPILL = re.compile(r"\(%r[sb]p\)$|^st.*\[(sp|x29)\b")
JUMP = re.compile(r"(?:j\w+|b|b\.\w+|[ct]bn?z)\t.*(\.L\w+)$")

FUNCTIONS = [
    *("add", "multiply", "divide", "maximum", "sqrt", "floor"),
    *(name for name, op in ops.TABLE.items() if op.cost == "polynomial"),
]
#: With only 16 registers these do spill: pow is long, and tan keeps x for the C library.
SPILLS_ON_AVX2 = {"pow": 8, "tan": 2}


def matching(pattern, lines):
    return [x for x in lines if re.search(pattern, x)]


def hot_loop(code):
    """The instructions of the innermost loop that has the most vector instructions."""
    lines = [x.partition("//")[0].strip() for x in code.split("\n")]
    labels = {x[:-1]: n for n, x in enumerate(lines) if x.endswith(":")}
    jumps = ((labels[x[1]], n) for n, x in enumerate(map(JUMP.match, lines)) if x)
    loops = {(first, last) for first, last in jumps if first < last}
    inner = (x for x in loops if not any(x[0] <= y[0] and y[1] <= x[1] for y in loops - {x}))
    bodies = (matching("^[a-z]", lines[first : last + 1]) for first, last in sorted(inner))
    return max(bodies, key=lambda x: len(matching(VECTOR, x)))


def machine_code(kernel, *arguments, target, backend="llvm"):
    with fl.options(backend=backend):
        return fl.explain(kernel, *arguments, target=target).stages["machine_code"]


def elementwise(expression):
    return fl.kernel(f"def f(y, a, b):\n for i in fl.loops(): y[i] = {expression}")


@pytest.mark.parametrize(("dtype", "backend"), [("f4", "numba"), ("f8", "llvm")])
def test_the_matmul_tile(dtype, backend):
    matmul, A = fl.kernel(MATMUL), np.ones((200, 200), dtype)
    for target, multiply_add, count in (AVX2, r"vfmadd\d+p[sd].*ymm", 12), (NEON, r"fmla\tv", 24):
        code = machine_code(matmul, A, A, target=target, backend=backend)
        loop = hot_loop(code[code.index("\nmicrokernel_1:") :])
        assert len(matching(multiply_add, loop)) == count
        assert matching(SCALAR, loop) == matching(STACK, loop) == []


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_elementwise_functions(name, dtype):
    kernel = elementwise(f"fl.{name}({', '.join(['a[i]', 'b[i]'][: ops.TABLE[name].arity])})")
    for target in AVX2, NEON:
        loop = hot_loop(machine_code(kernel, *np.ones((3, 99), dtype), target=target))
        assert matching(VECTOR, loop) and matching(SCALAR, loop) == []
        assert len(matching(SPILL, loop)) <= SPILLS_ON_AVX2.get(name, 0) * (target == AVX2)


@pytest.mark.parametrize("name", [*NARROW_FORMATS, "int8", "int32", "float64"])
def test_casts(name):
    wide, other = np.ones(99, np.float32), np.ones(99, ELEMENT_TYPES[name])
    for y, x in (wide, other), (other, wide):
        kernel = elementwise(f"fl.astype(a[i], '{y.dtype.name}')")
        for target in AVX2, NEON:
            loop = hot_loop(machine_code(kernel, y, x, x, target=target))
            assert matching(VECTOR, loop) and matching(SCALAR, loop) == matching(SPILL, loop) == []


@each_target
def test_the_checks_see_scalar_code_and_spills(target):
    kernel = elementwise("a[i] * b[i]").as_written()
    loop = hot_loop(machine_code(kernel, *np.ones((3, 99)), target=target))
    assert matching(SCALAR, loop)
    kernel = fl.kernel(
        "def f(y, a):\n"
        + "".join(f" s{n} = 0.0\n" for n in range(40))
        + " for i in fl.vectorized(range(len(a))):\n"
        + "".join(f"  s{n} += a[i] * {n + 2}\n" for n in range(40))
        + "".join(f" y[{n}] = s{n}\n" for n in range(40))
    )
    loop = hot_loop(machine_code(kernel.as_written(), *np.ones((2, 99)), target=target))
    assert matching(SPILL, loop)


@pytest.mark.parametrize("backend", ["numba", "llvm"])
def test_the_call_runs_here_and_leaves_its_code_alone(backend):
    @fl.jit
    def update(x):
        x += np.sort(x) * 2

    with fl.options(backend=backend):
        before = fl.explain(update, np.ones(99)).stages
        report = fl.explain(update, x := np.ones(99), target=NEON)
        assert fl.explain(update, np.ones(99)).stages == before
    assert_same(x, np.full(99, 3.0))
    assert len(report.profile) > 1 and all(row.seconds > 0 for row in report.profile)
    assert f"for {NEON}, and was not run" in report.remarks[0]
    assert "32 registers of 16 bytes" in str(report)
    assert "aarch64" in report.stages["llvm"] and NEON in report._repr_html_()
    code = (x for tab in report._tabs for x in tab.stages["machine_code"].lines)
    assert {x.origin.position.text for x in code if re.match(r"\tf(add|mla)", x.text)} == {
        "x += np.sort(x) * 2"
    }


def test_edited_assembly_is_shown_as_it_is():
    compiled = fl.kernel("def f(x): return x * x").compile(3.0)
    edited = compiled.with_assembly(fl.assembly.parse(str(compiled.assembly).replace("*", "/")))
    assert "\tfdiv\t" in fl.explain(edited, 3.0, target=NEON).stages["machine_code"]


def test_the_features_follow_from_the_name():
    widths = {x: named(x).vector_bytes for x in ("x86-64", "haswell", "znver4", "apple-m1")}
    assert widths == {"x86-64": 16, "haswell": 32, "znver4": 64, "apple-m1": 16}
    assert named("haswell").has_fma and not named("sandybridge").has_fma
    assert named("sapphirerapids").multiplies_blocks and not named("znver4").multiplies_blocks
    assert named(NEON).has("dotprod") and not named("cortex-a72").has("dotprod")


def test_mistakes(capfd):
    kernel, y = elementwise("1"), np.zeros(3)
    for target, error, message in [
        ("neoverse-v22", DomainError, "no .* processor named 'neoverse-v22'; try 'neoverse-v2'"),
        ("", DomainError, "named ''"),
        (2, ArgumentError, "not a int"),
    ]:
        with pytest.raises(error, match=message):
            fl.explain(kernel, y, y, y, target=target)
    assert not y.any() and capfd.readouterr() == ("", "")
    with pytest.raises(fl.UnsupportedError, match="but f ran on 'assembly'"):
        machine_code(kernel, y, y, y, target=NEON, backend="assembly")
