"""Which variables of a Python function may still be read after each loop and branch."""

import ast
from collections.abc import Iterator

Names = frozenset[str]
_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef
_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def own_nodes(*roots: ast.AST) -> Iterator[ast.AST]:
    """The nodes of one scope. Of a scope inside it, only the definition itself."""
    stack = list(roots)
    while stack:
        yield (node := stack.pop())
        if isinstance(node, _COMPREHENSIONS):
            stack += (x for x in ast.walk(node) if isinstance(x, ast.NamedExpr))
        elif not isinstance(node, _SCOPES):
            stack += ast.iter_child_nodes(node)


def bound_in(*roots: ast.AST) -> Names:
    names = set()
    for node in own_nodes(*roots):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif name := getattr(node, "name", None) or getattr(node, "rest", None):
            names.add(name)
    return frozenset(names)


def read_in(*roots: ast.AST) -> Names:
    nodes = [x for root in roots for x in ast.walk(root)]
    names = [x for x in nodes if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Store)]
    names += [
        x.target for x in nodes if isinstance(x, ast.AugAssign) and isinstance(x.target, ast.Name)
    ]
    return frozenset(x.id for x in names)


class Liveness:
    def __init__(self, function: ast.FunctionDef) -> None:
        inner = [x for x in own_nodes(*function.body) if isinstance(x, _SCOPES | ast.GeneratorExp)]
        #: Closures may read these at any time.
        self.always = read_in(*inner)
        #: For each `if`, what is live after it. For each loop, also what is live at its start.
        self.live: dict[ast.stmt, Names] = {}
        self.block(function.body, frozenset(), frozenset())

    def block(self, body: list[ast.stmt], live: Names, at_jump: Names) -> Names:
        """`at_jump` is what is live where the innermost loop breaks or continues."""
        for node in reversed(body):
            live = self.statement(node, live, at_jump)
        return live

    def statement(self, node: ast.stmt, live: Names, at_jump: Names) -> Names:
        match node:
            case ast.If(test, body, orelse):
                self.live[node] = live | self.always
                return read_in(test).union(*(self.block(x, live, at_jump) for x in (body, orelse)))
            case ast.For() | ast.While():
                is_for = isinstance(node, ast.For)
                targets = [node.target] if isinstance(node, ast.For) else []
                head = live | read_in(*targets or [node.test])  # type: ignore[union-attr]
                head |= self.block(node.body, frozenset(), frozenset()) - bound_in(*targets)
                self.block(node.body, head, head)
                self.live[node] = head | self.always
                return head | read_in(node.iter) if is_for else head  # type: ignore[union-attr]
            case ast.Break() | ast.Continue():
                return at_jump
            case ast.Return() | ast.Raise():
                return read_in(node)
            case ast.Assign(targets):
                return live - bound_in(*targets) | read_in(node)
            case ast.FunctionDef(name):
                return live - {name} | read_in(node)
            case ast.With(items, body):
                return self.block(body, live, at_jump) | live | read_in(*items)
        live |= read_in(node)
        if isinstance(node, ast.Try | ast.TryStar | ast.Match):  # control may leave it anywhere
            self.always, live = self.always | live, live | at_jump
            parts = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
            for body in (getattr(x, y, []) for x in parts for y in ("body", "orelse", "finalbody")):
                self.block(body, live, at_jump | live)
        return live
