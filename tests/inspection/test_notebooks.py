"""What a user of IPython or Jupyter sees: errors, magics and progress."""

import json
import re
import traceback

import numpy as np
import pytest

import finchlite as fl
from tests.helpers import run_python

CELLS = {
    "setup": "import numpy as np, finchlite as fl\nx = np.ones(3)",
    "typo": "@fl.kernel\ndef f(x):\n    y = fl.declare(0)\n"
    "    for j in fl.loops():\n        y[j] = z[j]\n    return y",
    "timed": "%%time\n\n@fl.kernel\ndef f(x):\n    for i in fl.loops():\n        x[i] += 1\n"
    "f(x)\nprint(x)",
    "timed jit": "%%time\n@fl.jit\ndef g(x):\n    while x[0] < 5:\n        x += 1",
    "timed again": "%%time\n@fl.kernel\ndef g2(x):\n    x[0] = 0",
    "later": "g(x)\nprint(x)",
    "sweep": "fl.benchmark({'a': np.sum}, sizes=[1, 2], setup=np.ones, rounds=1)",
    "tune": "fl.tune(f, x, seconds=1);",
    "slow": "fl.driver.compiling.PATIENCE = 0\nfl.kernel('def h(x): return x[0] * 2')(x)",
}


@pytest.fixture(scope="module")
def outputs():
    """By cell, the kinds of message that the kernel sent, each with its content."""
    script = f"""
import json
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel()
found = {{}}
for name, cell in {CELLS!r}.items():
    own = found[name] = []
    hook = lambda x: own.append((x["msg_type"], x["content"]))
    client.execute_interactive(cell, output_hook=hook, timeout=200)
manager.shutdown_kernel(now=True)
print(json.dumps(found))"""
    return json.loads(run_python(script))


def contents(messages, kind):
    return [content for own, content in messages if own == kind]


def test_a_typo_shows_the_users_line(outputs):
    (error,) = contents(outputs["typo"], "error")
    text = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(error["traceback"]))
    assert re.search(r"-> +5 +y\[j\] = z\[j\]", text) and len(text.splitlines()) < 30
    assert "finchlite/" not in text


def test_cells_of_magics(outputs):
    assert [name for name in CELLS if contents(outputs[name], "error")] == ["typo"]
    assert "[2. 2. 2.]" in contents(outputs["timed"], "stream")[0]["text"]
    assert "[5. 5. 5.]" in contents(outputs["later"], "stream")[0]["text"]


@pytest.mark.parametrize("name", ["sweep", "tune", "slow"])
def test_progress_is_a_bar_that_goes_away(outputs, name):
    assert not contents(outputs[name], "stream")
    assert "<progress" in contents(outputs[name], "display_data")[0]["data"]["text/html"]
    assert contents(outputs[name], "update_display_data")[-1]["data"] == {}


@fl.kernel
def wrong_index(A, x):
    y = fl.declare(0)
    for i, j in fl.loops():
        y[i] += A[i, j]
        y[i] += x[i]
    return y


@fl.jit
def out_of_range(A, x):
    for i in range(len(x)):
        A[i, 0] = x[i]


@pytest.mark.parametrize(
    ("function", "text"), [(wrong_index, "y[i] += x[i]"), (out_of_range, "A[i, 0] = x[i]")]
)
def test_the_traceback_ends_at_the_access(function, text):
    for _ in range(2):
        with fl.options(backend="llvm"), pytest.raises((fl.ShapeError, IndexError)) as raised:
            function(np.ones((3, 4)), np.ones(4))
        frames = traceback.extract_tb(raised.tb)
        assert {x.filename for x in frames} == {__file__}
        assert frames[-1].line == raised.value.position.text == text


def test_a_typo_in_a_compiled_loop_shows_its_line():
    def function(x):
        for _ in range(3):
            x = x + missing  # noqa: F821

    with pytest.raises(NameError) as caught:
        fl.jit(function)(np.ones(3))
    text = "".join(traceback.format_exception(caught.value))
    assert "x + missing" in text and "for _" not in text and "finchlite/" not in text
