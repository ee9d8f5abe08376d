"""Writes reference.md from the public names and their docstrings: `python docs/reference.py`."""

import inspect
import re
import textwrap
from pathlib import Path

import finchlite as fl

PAGE = Path(__file__).with_suffix(".md")
MODULES = (fl, fl.nn, fl.io, fl.io.xnnpack, fl.notation, fl.assembly, fl.looplets, fl.codegen)
#: What the public functions give, under the names that the manual uses for them.
OBJECTS = {"a": fl.Array, "kernel": type(k := fl.kernel("def f(x): return x"))}
with fl.options(backend="assembly"):
    OBJECTS["compiled"] = type(k.compile(1))
#: Topics whose members differ only in their names.
LISTED = ("Element types and constants", "Elementwise functions", "Nodes")
HEAD = """# Reference

Every public name, with the first paragraph of its docstring; `help()` has the rest.
`python docs/reference.py` writes this page.
"""


def topics(module):
    """The names of a module's `__all__`, under the comments that group them."""
    text = inspect.getsource(module).partition("__all__ = ")[2]
    parts = ["", *re.split(r"\n +# (.*)", text)]
    for title, names in zip(parts[::2], parts[1::2], strict=True):
        if found := [name for name in re.findall(r'"(\w+)"', names) if name in module.__all__]:
            yield title, found


def is_described(value):
    """Constants, and NumPy's types, are not."""
    home = getattr(value, "__module__", None) or getattr(value, "__name__", "")
    return isinstance(value, property) or home.startswith("finchlite")


def parameters(value):
    if not inspect.isfunction(value):
        return ""
    own = inspect.signature(value).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in own if p.name != "self"]
    return str(inspect.Signature(bare))


def rows(members):
    yield from ("| Name | |", "|---|---|")
    for name, value in members:
        text = inspect.cleandoc(value.__doc__) if is_described(value) else ""
        summary = " ".join(text.partition("\n\n")[0].split())
        yield f"| `{name}{parameters(value)}` | {summary} |"


def lines():
    yield HEAD
    for module in MODULES:
        yield f"## `{module.__name__.replace('finchlite', 'fl')}`\n"
        for title, names in topics(module):
            yield from [f"### {title}\n"] * bool(title)
            if title in LISTED:
                yield textwrap.fill(", ".join(f"`{name}`" for name in names), 100)
            else:
                yield from rows((name, getattr(module, name)) for name in names)
            yield ""
    for name, kind in OBJECTS.items():
        yield f"## Members of `{kind.__name__}`\n"
        yield from rows((f"{name}.{x}", getattr(kind, x)) for x in dir(kind) if x[0] != "_")
        yield ""


def text():
    return "\n".join(lines())


if __name__ == "__main__":
    PAGE.write_text(text())
