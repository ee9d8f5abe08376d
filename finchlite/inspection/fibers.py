"""The looplets that each access of a kernel unfurls into, as a tree of text."""

from collections.abc import Iterator, Sequence
from typing import Any

from finchlite.algebra.ftypes import INT64
from finchlite.lowering.affine import window
from finchlite.lowering.builder import Builder
from finchlite.lowering.looplets import (
    AcceptRun,
    Fiber,
    Leaf,
    Lookup,
    Probe,
    Run,
    Spike,
    Stepper,
    Switch,
    Thunk,
)
from finchlite.lowering.looplets import Sequence as Then
from finchlite.lowering.places import OUTSIDE, Unstored
from finchlite.lowering.simplify import untyped
from finchlite.notation.nodes import Access, Declare, Function, Loop, Padded, Update
from finchlite.symbolic.expressions import Body, Statement, Variable, constant
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import find
from finchlite.symbolic.simplify import simplify
from finchlite.symbolic.statements import blocks

#: A tree is cut off at this many lines.
MAX_LINES = 120


def looplet_trees(function: Function) -> Iterator[tuple[str, Statement]]:
    """Each line, with the deepest statement of a typed function that makes its access."""
    found: dict[str, tuple[int, Statement, Access, bool]] = {}
    fills = {x.tensor.name: x.init for x in find(function, Declare)}
    for depth, statement in _with_depths(function.body):
        for access in find([x for x in statement.children if not isinstance(x, Statement)], Access):
            is_written = isinstance(statement, Update) and access is statement.target
            title = f"{'update' if is_written else 'read'} {untyped(access)}"
            if title not in found or depth > found[title][0]:
                found[title] = depth, statement, access, is_written
    for title, (_, statement, access, is_written) in found.items():
        tree = _Tree(access, is_written, access.base.name in fills)
        lines = [f"# {' '.join(title.split())}", *tree.lines]
        if len(lines) > MAX_LINES:
            lines[MAX_LINES:] = ["..."]
        for line in [*lines, ""]:
            yield line, statement


def _with_depths(body: Body, depth: int = 0) -> Iterator[tuple[int, Statement]]:
    for node in body:
        yield depth, node
        for inner in blocks(node):
            yield from _with_depths(inner, depth + isinstance(node, Loop))


class _Tree:
    def __init__(self, access: Access, is_written: bool, is_declared: bool) -> None:
        self.access, self.lines = access, list[str]()
        self.code = code = Builder(Namespace(access.names), set())
        tensor = access.base
        if is_declared:
            axes = range(len(access.indices))
            shape = [code.scalar(f"{tensor.name}_size{axis}") for axis in axes]
            self.view = tensor.type.allocate(code, tensor, shape)
            if not is_written:
                self.view.freeze(code)
        else:
            self.view = tensor.type.parameter(code, tensor.name, is_written)
        self.add(self.view.output() if is_written else self.view.root(), self.view.order, 0)

    def say(self, depth: int, text: str) -> None:
        self.lines.append("  " * depth + " ".join(text.split()))

    def index(self, axis: int) -> Variable:
        index = self.access.indices[axis]
        return index if isinstance(index, Variable) else Variable(f"index{axis}", INT64)

    def add(self, part: Any, axes: Sequence[int], depth: int, role: str = "") -> None:
        """`axes` are those still to go. A looplet is along the first."""
        code, show = self.code, self.code.simplify
        if len(self.lines) > MAX_LINES:
            return
        below: list[tuple[str, Any]] = []
        setup: list[str] = []
        match part:
            case Fiber():
                looplet = part.unfurl(code)
                if isinstance(self.access.tensor, Padded):
                    looplet = window(constant(0), looplet, self.view.shape[axes[0]], Run(OUTSIDE))
                return self.add(looplet, axes, depth, f"{role}along {self.index(axes[0])}: ")
            case Leaf() if part is OUTSIDE:
                text = f"Leaf({untyped(self.access.tensor.children[1])})  # the padding"
            case Leaf(value, increment):
                text = f"Leaf({show(value)})"
                if isinstance(value, Unstored):
                    text += "  # unstored"
                elif increment and not value.children:
                    text += "  # appended"
            case Probe():
                text = "Probe()  # found at each use"
            case Lookup(child):
                text, below = "Lookup", [("", child(code, self.index(axes[0])))]
            case AcceptRun(child):
                text = "AcceptRun"
                below = [("", child(code, Variable("start", INT64), Variable("stop", INT64)))]
            case Run(child):
                text, below = "Run", [("", child)]
            case Thunk(make):
                code.body = []
                inner = make(code)
                if not code.body:
                    return self.add(inner, axes, depth, role)
                is_search = len(code.body) > 3
                setup = ["# a search"] if is_search else [str(simplify(x)) for x in code.body]
                text, below = "Thunk", [("", inner)]
            case Switch(condition, then, otherwise):
                text = f"Switch({show(condition)})"
                below = [("then: ", then), ("else: ", otherwise)]
            case Then(head, split, tail):
                text, below = f"Sequence(split={show(split)})", [("head: ", head), ("tail: ", tail)]
            case Spike(body, last, end):
                text, below = f"Spike(end={show(end)})", [("body: ", body), ("last: ", last)]
            case Stepper(first, last, end, chunk, rest):
                q = code.names.variable("q", INT64)
                kind = "Jumper" if axes[0] in self.access.gallop else type(part).__name__
                text = f"{kind}({q} in range({first}, {last}))"
                below = [("chunk: ", chunk(q, end(q))), ("rest: ", rest)]
        self.say(depth, role + text)
        for line in setup:
            self.say(depth + 1, line)
        for name, child in below:
            self.add(child, axes[1:] if isinstance(child, Fiber) else axes, depth + 1, name)
        return None
