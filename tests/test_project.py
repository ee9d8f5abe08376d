"""The manual's examples run, and the package installs and works away from the checkout."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, run_python

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_in_the_docs(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(examples(page)))
    run_python(f"import runpy; runpy.run_path({str(script)!r})")


def test_the_architecture_shows_the_real_text_of_each_stage():
    page = ROOT / "docs/architecture.md"
    script = f"""{examples(page)[0]}
from finchlite.driver.watch import watching
with watching() as seen:
    norms(np.ones((4, 5, 60)))
bound, program = seen[0], seen[1].subject
print(bound.plan.steps[0].dense[0], program.request.written, *report.stages.values(), sep="\\n")"""
    output = run_python(script, NUMBA_CPU_NAME="generic")
    texts = re.findall(r"```text\n(.*?)```", page.read_text(), re.DOTALL)
    assert len(texts) == 7 and [text for text in texts if text not in output] == []


def test_the_reference_is_current():
    """Writing it fails if a public name has no docstring."""
    script = runpy.run_path(str(ROOT / "docs/reference.py"))
    assert script["text"]() == script["PAGE"].read_text()
    for module in script["MODULES"]:
        listed = [name for _, names in script["topics"](module) for name in names]
        assert sorted(listed) == sorted(module.__all__)


@pytest.mark.parametrize("name", ["graphs", "tensors"])
def test_examples(name):
    script = str(ROOT / "examples" / f"{name}.py")
    assert "as SciPy finds" in run_python(f"import runpy; runpy.run_path({script!r})['main']()")


def test_the_triangle_block():
    script = str(ROOT / "examples" / "triangle_block.py")
    assert "agrees with float32" in run_python(
        f"import runpy; runpy.run_path({script!r})['main'](6)"
    )


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.ipynb")), ids=lambda p: p.stem)
def test_notebooks(path):
    script = f"""
import nbclient, nbformat
notebook = nbclient.execute(nbformat.read({str(path)!r}, 4), timeout=200)
print([list(x.get("data", ())) for cell in notebook.cells for x in cell.get("outputs", ())])
"""
    assert "text/html" in run_python(
        script, PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    )


def test_the_demo():
    output = run_python(
        f"import runpy; runpy.run_path({str(ROOT / 'examples/demo.py')!r})['main'](99)"
    )
    assert "for i, k, j in fl.loops():" in output
    assert "agrees with NumPy" in output


def test_a_wheel_works_outside_the_checkout(tmp_path):
    def run(*arguments):
        subprocess.run(
            [sys.executable, "-m", *map(str, arguments)], check=True, capture_output=True
        )

    run("build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    run("pip", "install", "--no-deps", "--no-index", "--target", tmp_path / "site", wheel)
    assert (tmp_path / "site/finchlite/py.typed").exists()
    script = f"""
import sys; sys.path.insert(0, {str(tmp_path / "site")!r})
import finchlite as fl
print(fl.kernel("def f(x): return x[0] + x[1]")([1, 2]), fl.__file__)
"""
    assert run_python(script) == f"3 {tmp_path / 'site/finchlite/__init__.py'}"
