"""The report's page in a real browser, alone and inside JupyterLab."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time

import nbformat
import numpy as np
import pytest
import scipy.sparse as sp
from playwright.sync_api import expect, sync_playwright

import finchlite as fl
from tests.helpers import MATMUL
from tests.inspection.test_explain import HOSTILE, A, matvec, x

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
BACKGROUND, WHITE = "getComputedStyle(document.body).backgroundColor", "rgb(255, 255, 255)"
SPOT = {"x": 80, "y": 5}


@pytest.fixture
def page():
    with sync_playwright() as own, own.chromium.launch(executable_path=BROWSER) as browser:
        yield browser.new_page(viewport={"width": 1280, "height": 800})


@pytest.fixture
def opened(page, tmp_path):
    """It must load nothing else, and raise no error."""
    requests, errors, path = [], [], tmp_path / "report.html"
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)

    def open_report(*arguments):
        fl.explain(*arguments).save(path)
        page.goto(path.as_uri())

    yield open_report
    assert (requests, errors) == ([path.as_uri()], [])


def pane(page, stage):
    return page.locator(f"main:visible section[data-stage={stage}]")


def lit(page, stage):
    return "".join(pane(page, stage).locator(".code:not([hidden]) > .lit").all_text_contents())


def is_inside(inner, outer):
    a, b = inner.bounding_box(), outer.bounding_box()
    sides = ("x", "width"), ("y", "height")
    return all(b[p] - 1 <= a[p] and a[p] + a[size] <= b[p] + b[size] + 1 for p, size in sides)


def test_links(page, opened):
    opened(matvec, sp.csr_array(np.ones((30, 30))), np.ones(30))
    assert HOSTILE in page.locator("main > details").inner_text()
    assert page.title() != "run" and page.locator("img").count() == 0
    pane(page, "notation").locator(".line", has_text="assert").first.hover(position=SPOT)
    assert "assert" in lit(page, "plan") and "multiply_add" not in lit(page, "assembly")
    pane(page, "notation").locator(".line", has_text="A[i, j] * x[j]").click(position=SPOT)
    assert "multiply_add" in lit(page, "assembly") and "multiply_add" in lit(page, "source")
    assert "y[i] +=" in lit(page, "plan") and "Stepper" in lit(page, "looplets")
    for stage, pattern in (("llvm", "fmuladd"), ("machine_code", "fmadd|mulsd|fmul")):
        page.click(f"button[data-stage={stage}]")
        assert re.search(pattern, lit(page, stage))
        code = pane(page, stage).locator(".code")
        assert any(is_inside(line, code) for line in code.locator("> .lit").all())

    page.click("button[data-stage=passes]")
    for _ in range(2):
        pane(page, "passes").get_by_label("Next pass").click()
    assert pane(page, "passes").get_by_label("Pass", exact=True).input_value() == "3. vectorize"
    assert "y_part_lanes" in lit(page, "passes")
    assert page.evaluate(BACKGROUND) == WHITE
    page.click("#theme")
    assert page.evaluate(BACKGROUND) != WHITE


def test_the_keyboard(page, opened):
    opened(matvec, A, x)
    pane(page, "notation").locator(".code").focus()
    for key in ("ArrowDown", "ArrowDown", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    assert "assert" in page.locator(".pinned").text_content() and "assert" in lit(page, "plan")
    page.keyboard.press("ArrowDown")
    assert "assert" in lit(page, "plan")
    page.keyboard.press("Escape")
    assert page.locator(".pinned, .lit").count() == 0


@pytest.mark.parametrize("width", [1024, 1280, 1440])
def test_every_pane_fits(page, opened, width):
    page.set_viewport_size({"width": width, "height": 760})
    opened(matvec, A, x)
    for button in page.locator("button[data-stage][aria-pressed=false]").element_handles():
        button.click()
        assert all(
            is_inside(own, page.locator("body")) for own in page.locator("section:visible").all()
        )
    assert is_inside(page.get_by_label("Next pass"), pane(page, "passes"))
    # The rest of a wrapped line stands to the right of its first word.
    shifts = (
        pane(page, "assembly")
        .locator(".line:visible")
        .evaluate_all("""lines => lines.flatMap(line => {
        const range = document.createRange();
        range.selectNodeContents(line);
        const [first, ...rest] = [...range.getClientRects()].filter(x => x.width);
        return rest.filter(x => x.top > first.top + 5).map(x => x.left - first.left);
    })""")
    )
    assert shifts and min(shifts) > 0


def test_a_product_opens_on_the_code_that_ran(page, opened):
    opened(fl.kernel(MATMUL), *np.ones((2, 500, 500)))
    notation, assembly = (pane(page, stage) for stage in ("notation", "assembly"))
    assert "C[i, j] += A[i, k] * B[k, j]" in notation.locator(".idle").first.text_content()
    assert "C[i, j] += A[i, k] * B[k, j]" not in notation.inner_text()
    hot = assembly.locator(".code > .lit", has_text="multiply_add").first
    assert is_inside(hot, assembly) and "packed tiles" in page.locator("#overview").inner_text()
    notation.get_by_text("lines did not run").first.click()
    assert "C[i, j] += A[i, k] * B[k, j]" in notation.inner_text()


@fl.jit
def program(A, x):
    y = A @ x  # </span><img src=x>
    return y, np.exp(A)


def test_the_python_comes_first(page, opened):
    opened(program, A, x)
    assert page.locator("main:visible section").first.get_attribute("data-stage") == "python"
    assert page.locator("img").count() == 0 and "# </span><img" in pane(page, "python").inner_text()
    for number, (line, code) in enumerate([("A @ x", "*"), ("np.exp", "exp")]):
        page.click(f"button[data-kernel='{number}']")
        pane(page, "python").locator(".line", has_text=line).click(position=SPOT)
        assert code in lit(page, "notation") and line in lit(page, "python")


@pytest.fixture
def lab(tmp_path):
    """The address of a local JupyterLab, which serves `tmp_path` and trusts nothing yet."""
    folders = {
        f"JUPYTER{x}_DIR": str(tmp_path / "jupyter")
        for x in ("_RUNTIME", "_DATA", "_CONFIG", "LAB_SETTINGS", "LAB_WORKSPACES")
    }
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--expose-app-in-browser",
    ]
    options += [
        f"--IdentityProvider.token={secrets.token_hex(16)}",
        "--LabApp.extension_manager=readonly",
    ]
    options += [
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(
        command, cwd=tmp_path, env=os.environ | folders, stderr=subprocess.DEVNULL
    ) as server:
        try:
            while not (
                files := [x for x in tmp_path.glob("jupyter/jpserver-*.json") if x.read_text()]
            ):
                assert server.poll() is None
                time.sleep(0.1)
            yield "{url}lab/tree/report.ipynb?token={token}".format(
                **json.loads(files[0].read_text())
            )
        finally:
            server.terminate()


def test_in_jupyterlab(page, lab, tmp_path):
    html = fl.explain(matvec, A, x)._repr_html_()
    cell = nbformat.v4.new_code_cell(
        "import finchlite as fl, numpy as np\nfl.explain(fl.exp, np.ones(99))",
        outputs=[nbformat.v4.new_output("display_data", {"text/html": html})],
    )
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=[cell], metadata=kernel), tmp_path / "report.ipynb"
    )
    page.set_default_timeout(120_000)
    page.goto(lab)
    plain = page.locator(".jp-OutputArea .fl-plain")
    plain.get_by_text("Loop order: i, j").wait_for()
    assert HOSTILE in plain.inner_text() and page.locator(".jp-OutputArea iframe").count() == 0

    page.wait_for_function(
        "jupyterapp.shell.currentWidget.sessionContext.session?.kernel?.status == 'idle'"
    )
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    frame = page.frame_locator(".jp-OutputArea iframe")
    frame.locator("button[data-stage=machine_code]").click()
    assert is_inside(
        frame.locator("section[data-stage=machine_code]"), page.locator(".jp-OutputArea iframe")
    )
    assert not plain.is_visible()
    expect(frame.locator("body")).to_have_css("background-color", WHITE)
    page.evaluate(
        "jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})"
    )
    expect(frame.locator("body")).not_to_have_css("background-color", WHITE, timeout=60_000)
