"""The manual's examples run, and the package installs and works away from the checkout."""

import json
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
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_in_the_docs(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(examples(page)), encoding="utf-8")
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
    texts = re.findall(r"```text\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    assert len(texts) == 7 and [text for text in texts if text not in output] == []


def public_names():
    """Each public value, under the name that the reference gives it."""
    hooks = runpy.run_path(str(ROOT / "docs/hooks.py"))
    modules = dict(hooks["public_modules"]())
    assert {"fl", "fl.nn", "fl.io.xnnpack", "fl.looplets"} <= modules.keys()
    values = {f"{path}.{x}": getattr(m, x) for path, m in modules.items() for x in m.__all__}
    for kind in hooks["public_classes"]():
        values |= {f"{kind.__name__}.{x}": getattr(kind, x) for x in dir(kind) if x[0] != "_"}
    return values, hooks["needs_docstring"]


def test_every_public_name_has_a_docstring():
    values, needs_docstring = public_names()
    described = {name: value for name, value in values.items() if needs_docstring(value)}
    assert {"fl.exp", "fl.load", "fl.Format", "Array.shape", "Kernel.tile"} <= described.keys()
    assert [name for name, value in described.items() if not value.__doc__] == []


def test_the_site_builds_and_has_every_public_name(tmp_path):
    """Strict mode fails on a link to a page or a heading that does not exist."""
    arguments = ["build", "--strict", "-f", str(ROOT / "mkdocs.yml"), "-d", str(tmp_path)]
    run_python(f"from mkdocs.__main__ import cli; cli({arguments!r})")
    page = (tmp_path / "reference.html").read_text(encoding="utf-8")
    assert [name for name in public_names()[0] if f"<code>{name}</code>" not in page] == []
    index = json.loads((tmp_path / "search/search_index.json").read_text(encoding="utf-8"))
    assert "reference.html#fleinsum" in [section["location"] for section in index["docs"]]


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
    assert [line for line in output.splitlines() if len(line) > 100] == []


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
