"""MkDocs hooks. They fill the reference page from the docstrings, and adapt links for the site.

The package is imported, not read as text, because many of its functions are made from tables.
"""

import inspect
import re

import finchlite as fl

#: Topics whose members differ only in their names. They are listed without their docstrings.
LISTED = ("Element types and constants", "Elementwise functions", "Nodes")


def public_modules(module=fl, path="fl"):
    """The package and each module that an `__all__` exports, under the names that users write."""
    yield path, module
    for name in module.__all__:
        if inspect.ismodule(value := getattr(module, name)):
            yield from public_modules(value, f"{path}.{name}")


def public_classes():
    """The classes whose methods and properties the reference lists."""
    kernel = fl.kernel("def f(x): return x")
    with fl.options(backend="assembly"):
        return fl.Array, type(kernel), type(kernel.compile(1))


def topics(module):
    """The names of a module's `__all__`, grouped by the comments in that list."""
    text = inspect.getsource(module).partition("__all__ = ")[2]
    parts = re.split(r"\n +# (.*)", text)[1:]
    titles = {
        name: title
        for title, names in zip(parts[::2], parts[1::2], strict=True)
        for name in re.findall(r'"(\w+)"', names)
    }
    groups = {}
    for name in module.__all__:
        groups.setdefault(titles.get(name), []).append(name)
    return groups


def needs_docstring(value):
    """Constants and NumPy's scalar types have none of their own."""
    if inspect.isclass(value):
        return value.__module__.startswith("finchlite")
    return callable(value) or inspect.ismodule(value) or isinstance(value, property)


def signature(value):
    """The parameters of a function or a constructor, without their annotations."""
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    # The `repr` of a function, as a default, has its address.
    return re.sub(r"<[^<>]*>", "...", str(inspect.Signature(bare)))


def entry(name, value, level):
    yield f"{'#' * level} `{name}`"
    if needs_docstring(value):
        if parameters := signature(value):
            yield f"```python\n{name}{parameters}\n```"
        yield inspect.cleandoc(value.__doc__ or "")


def reference():
    """The blocks of Markdown that describe every public name."""
    for path, module in public_modules():
        yield f"## Module `{path}`"
        for title, names in topics(module).items():
            if title:
                yield f"### {title}"
            if title in LISTED:
                yield ", ".join(f"`{path}.{name}`" for name in names)
                continue
            for name in names:
                yield from entry(f"{path}.{name}", getattr(module, name), 4 if title else 3)
    for kind in public_classes():
        yield f"## Members of `{kind.__name__}`"
        for name in dir(kind):
            if not name.startswith("_"):
                yield from entry(f"{kind.__name__}.{name}", getattr(kind, name), 3)


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri == "reference.md":
        return "\n\n".join([markdown, *reference()])
    # A link to a file outside docs/ works in the repository, but has no target on the site.
    return re.sub(r"\[([^\]]*)\]\(\.\./[^)]*\)", r"\1", markdown)
