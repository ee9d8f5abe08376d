"""Reports, and what objects show of themselves."""

import shutil

import numpy as np
import pytest
import scipy.sparse as sp
from playwright.sync_api import sync_playwright

import finchlite as fl
from finchlite.algebra.formats import LEVELS
from tests.helpers import MATMUL

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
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
    if backend == "numba":
        assert [report.stages[x] for x in ("source", "llvm", "machine_code")] == [
            compiled.source,
            compiled.llvm,
            compiled.machine_code,
        ]
    edited = compiled.with_assembly(str(compiled.assembly).replace("0.0", "7.0"))
    assert "7.0" in fl.explain(edited, A, x).stages["assembly"]


def test_the_source_is_linked(native):
    page = fl.explain(matvec, A, x)._repr_html_()
    source = page.split("&lt;section data-stage=&quot;source")[1].split("&lt;/section")[0]
    assert source.count("data-origin") > 10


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
        (fl.sin, (fl.asarray(A, format="csr"),), ["Vectors: j appends in lanes"]),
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


@pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
def test_the_page_in_a_browser(tmp_path):
    report = fl.explain(lambda: (matvec(A, x), fl.exp(A)))
    report.save(saved := tmp_path / "report.html")
    (notebook := tmp_path / "notebook.html").write_text(
        f"<body data-jp-theme-light=false>{report._repr_html_()}"
    )
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=BROWSER) as browser,
    ):
        page, requests, errors = browser.new_page(viewport={"width": 1400, "height": 800}), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", errors.append)
        page.goto(saved.as_uri())

        def pane(stage):
            return page.locator(f"main:visible section[data-stage={stage}]")

        def lit(stage):
            return "".join(pane(stage).locator(".lit").all_text_contents())

        assert HOSTILE in page.locator("main:visible details").inner_text()
        assert page.title() != "run" and page.locator("img").count() == 0
        assert pane("assembly").is_visible() and not pane("llvm").is_visible()
        page.click("button[data-stage=llvm]")
        assert "define" in pane("llvm").inner_text()
        page.click("button[data-stage=llvm]")
        assert not pane("llvm").is_visible()

        pane("notation").locator(".line", has_text="A[i, j] * x[j]").hover(
            position={"x": 80, "y": 5}
        )
        assert (
            "multiply_add" in lit("assembly")
            and "multiply_add" in lit("source")
            and "assert" not in lit("assembly")
        )
        assert "y[i] +=" in lit("plan") and "Lookup" in lit("looplets")
        pane("source").locator(".line", has_text="fail(frame").first.click(
            position={"x": 80, "y": 5}
        )
        assert (
            "assert" in lit("notation")
            and "ShapeError" in lit("assembly")
            and "multiply_add" not in lit("assembly")
        )

        page.click("button[data-stage=passes]")
        for _ in range(2):
            pane("passes").get_by_label("Next pass").click()
        assert pane("passes").get_by_label("Pass", exact=True).input_value() == "3. vectorize"
        assert "broadcast" in "".join(
            pane("passes").locator("pre:visible .fl-i").all_text_contents()
        )
        page.click("button[data-kernel='1']")
        assert "exp" in pane("notation").inner_text()

        background = "getComputedStyle(document.body).backgroundColor"
        assert page.evaluate(background) == "rgb(255, 255, 255)"
        page.click("#theme")
        dark = page.evaluate(background)
        assert dark != "rgb(255, 255, 255)"
        page.goto(notebook.as_uri())
        assert page.frames[1].evaluate(background) == dark
        assert (requests, errors) == ([saved.as_uri(), notebook.as_uri()], [])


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
