"""Reports, and what objects show of themselves."""

import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from finchlite.algebra.formats import LEVELS
from tests.helpers import MATMUL

HOSTILE = "</pre><script>document.title = 'run'</script><img src=x>"
A, x = np.arange(12.0).reshape(3, 4), np.ones(4)
matvec = fl.kernel(f'''
def matvec(A, x):
    """{HOSTILE}"""
    assert A.shape[1] == x.shape[0], {HOSTILE!r}
    y = fl.declare(0)
    for j, i in fl.loops():
        y[i] += A[i, j] * x[j]
    return y
''')


def test_the_stages_are_those_that_ran(backend):
    matvec(A, x)  # a warm call is seen too
    report, compiled = fl.explain(matvec, A, x), matvec.compile(A, x)
    assert list(report.stages) == [
        "plan",
        "notation",
        "looplets",
        "assembly",
        "source",
        "llvm",
        "machine_code",
    ]
    assert (report.stages["plan"], report.stages["notation"]) == (
        str(matvec.notation),
        str(compiled.notation),
    )
    assert report.stages["assembly"] == str(compiled.assembly) and str(compiled.assembly) in str(
        report
    )
    if backend in ("numba", "llvm"):
        assert [report.stages[x] for x in ("source", "llvm", "machine_code")] == [
            compiled.source,
            compiled.llvm,
            compiled.machine_code,
        ]
    edited = compiled.with_assembly(str(compiled.assembly).replace("0.0", "7.0"))
    assert "7.0" in fl.explain(edited, A, x).stages["assembly"]


def test_every_kernel_of_any_function():
    def work(A):
        return fl.sum(fl.lazy(A) * matvec(A, x)[:, None], axis=0), fl.jit(fl.exp)(A)

    with fl.options(backend="assembly"):
        report = fl.explain(work, A)
    assert report.stages["assembly"].count("def ") == 3
    assert "reduce(add" in report.stages["plan"] and "exp(t0)" in report.stages["plan"]
    assert "ran no kernel" in str(fl.explain(np.exp, A))


@pytest.mark.parametrize(
    ("kernel", "arguments", "words"),
    [
        (
            matvec,
            (A, x),
            [
                "Loop order: i, j, instead of j, i",
                "Threads: they share i",
                "Vectors: j",
                "float64x",
            ],
        ),
        (
            matvec,
            (sp.csr_array(A, dtype=int), x.astype(int)),
            ["No vectors for j: A[i, j] has only some entries", "equally many entries"],
        ),
        (
            fl.kernel(MATMUL),
            (np.ones((9, 9)), np.ones((9, 9))),
            ["blocked for the caches", "Tiles: k_block steps by 384", "C_tile", "B_panels"],
        ),
        (fl.kernel(MATMUL), (A, A.T), ["only scalar loops are compiled"]),
        (
            fl.kernel(MATMUL),
            (sp.csr_array(A), sp.csc_array(A.T)),
            ["Copy: B_transposed", "Workspace: C_work", "Format: C is csr"],
        ),
        (
            fl.kernel("def f(x):\n for i in range(1, len(x)): x[i] += x[i - 1]"),
            (x.copy(),),
            ["No threads for i: there is a dependence", "No vectors for i"],
        ),
        (fl.sin, (fl.asarray(A, format="csr"),), ["Vectors: j appends several entries"]),
        (fl.nextafter, (x, x + 1), ["No vectors for i: it calls the C library"]),
        (matvec.tile(i=2), (A, x), ["exactly as it was scheduled", "i_tile steps by 2"]),
    ],
)
def test_remarks(kernel, arguments, words):
    with fl.options(backend="assembly"):
        remarks = "\n".join(fl.explain(kernel, *arguments).remarks)
    assert [word for word in words if word not in remarks] == [], remarks


@pytest.mark.parametrize("level", LEVELS)
def test_the_looplets_of_each_level(level):
    copy = fl.kernel(
        "def f(A):\n B = fl.declare(0)\n for i, j in fl.loops(): B[i, j] = A[i, j] + fl.padded(A, "
        "0)[i, j + 1]\n return B"
    )
    with fl.options(backend="assembly"):
        array = fl.asarray(A, format=fl.Format("dense", level))
        text = fl.explain(copy, array).stages["looplets"]
    assert "# read A[i, j]\nalong i: Lookup" in text and "# the padding" in text
    assert ("Stepper" in text) == (level not in ("dense", "band"))


def test_reprs():
    with fl.options(backend="assembly"):
        huge = fl.from_coords([[0, 2**40 - 1], [5, 0]], [1.5, 2], (2**40, 2**40), format="dcsr")
        runs = fl.asarray(np.ones(3), format=fl.Format("runs"))
        arrays = [
            huge,
            runs,
            fl.asarray(A, format="csr"),
            fl.asarray(np.ones((90, 90, 9))),
            fl.lazy(A) + 1,
            fl.asarray(sp.csr_array((0, 4))),
        ]
        compiled = matvec.compile(A, x)
        for value in (
            *arrays,
            matvec,
            matvec.notation,
            compiled,
            compiled.assembly,
            huge.ftype,
            fl.ftype(A.T),
            fl.ftype(1),
        ):
            assert len(repr(value)) < 3000 and "<script" not in value._repr_html_()
        html = huge._repr_html_()
    assert html.count("<rect") == 2 and "list on axis 1" in html and "1.5" in html
    assert repr(huge).endswith("float64, 2 stored, fill 0.0, 88 bytes>")
    assert repr(fl.ftype(A.T)) == "float64[:, :] order (1, 0)"


def test_sibling_loops_are_not_called_an_order():
    kernel = fl.kernel(
        "def f(A, x):\n for i in fl.loops():\n  for j in fl.loops(): x[j] += A[i, j]\n"
        "  for k in fl.loops(): x[k] *= A[i, k]"
    )
    with fl.options(backend="assembly"):
        assert not any("Loop order" in text for text in fl.explain(kernel, A, x.copy()).remarks)


def test_results_in_a_nest_are_computed_and_each_plan_is_shown():
    with fl.options(backend="assembly"):
        report = fl.explain(lambda: {"a": [fl.exp(fl.lazy(A))], "b": (fl.sin(fl.lazy(A)),)})
    assert "exp(" in report.stages["plan"] and "sin(" in report.stages["plan"]


@pytest.mark.parametrize("shape", [(4,) * 9, (2,) * 20, (7,) * 5])
def test_many_short_axes_print_briefly(shape):
    array = fl.asarray(np.zeros(shape, np.int8))
    assert len(repr(array)) < 20_000 and len(array._repr_html_()) < 80_000


@pytest.mark.parametrize("wrap", [fl.jit, lambda f: f], ids=["jit", "eager"])
@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("ki,ij->kj", ["Tiles: i_block"]),
        ("ab,b->a", ["Threads: they share a", "Hot loop: b"]),
        ("xy,x->y", ["Hot loop: y"]),
        (
            "pq,qr,r->p",
            ["Threads: they share q", "Hot loop: r", "Threads: they share p", "Hot loop: q"],
        ),
    ],
)
def test_remarks_use_the_letters_of_an_einsum(wrap, spec, words):
    arrays = [np.ones((90,) * len(x)) for x in spec.partition("->")[0].split(",")]
    with fl.options(backend="llvm"):
        remarks = "\n".join(fl.explain(wrap(lambda *x: fl.einsum(spec, *x)), *arrays).remarks)
    assert [word for word in words if word not in remarks] == [], remarks
    assert f"they share {spec[1]}" not in remarks or spec[1] != "i"


def test_the_vector_width_is_that_of_the_hot_loop():
    kernel = fl.kernel(
        "def f(A, x):\n for j in fl.loops(): x[j] *= 2\n"
        " for i in range(len(A)):\n  for j in range(1, len(x)): A[i, j] += A[i, j - 1] * x[j]"
    )
    with fl.options(backend="llvm"):
        remarks = fl.explain(kernel, np.zeros((50, 50)), np.ones(50)).remarks
    assert "with scalars" in remarks[0] and not any("Vector width" in x for x in remarks)


def test_each_plan_counts_kernels_as_the_report_does():
    with fl.options(backend="assembly"):
        report = fl.explain(lambda: (fl.exp(A), fl.sin(A), fl.exp(A)))
    assert [x for x in report.stages["plan"].splitlines() if "# kernel" in x] == [
        "t1: float64[3, 4] = exp(t0)  # kernel 1",
        "t1: float64[3, 4] = sin(t0)  # kernel 2",
    ]
    assert repr(report).startswith("<report on lambda: (fl.exp(A), ")


def test_saving_in_the_home_folder(tmp_path, monkeypatch):
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path))
    with fl.options(backend="assembly"):
        fl.explain(matvec, A, x).save("~/x.html")
    assert "matvec" in (tmp_path / "x.html").read_text("utf-8")


def test_csr_times_a_vector_is_short():
    kernel = fl.kernel(
        "def f(A, x):\n y = fl.declare(0)\n"
        " for i, j in fl.loops(): y[i] += A[i, j] * x[j]\n return y"
    )
    with fl.options(backend="assembly"):
        compiled = kernel.compile(sp.csr_array(A), x)
    text = str(compiled.assembly)
    assert len(text.splitlines()) <= 40 and "balance(" in text and "while" not in text
    assert (compiled.with_assembly(text)(sp.csr_array(A), x).to_numpy() == A @ x).all()
