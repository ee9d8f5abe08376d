"""Rewrite a function so that its loops, branches and conversions go through `flow.Flow`.

    for i in range(n):          def __body__(__item__):
        s += x[i]                   nonlocal i, s
                                    i = __item__
                                    s += __flow__.item(x, i)
                                __frame__.loop(site, __flow__.iterable(range)(n), __body__)

Stand-ins cannot see these, since Python insists on a real `bool` or `int`. Where the values are
real, each hook does what Python would.
"""

import ast
import copy
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from finchlite.capture.liveness import Liveness, bound_in, own_nodes
from finchlite.capture.sources import located
from finchlite.symbolic.definitions import compiled, definition_of
from finchlite.symbolic.source import without_else

#: The name under which traced code finds its `Flow`, among its builtins.
FLOW = "__flow__"
_SUSPENDS = ast.Yield | ast.YieldFrom | ast.Await
_COMPOUND = ast.If | ast.For | ast.While
#: A generator or a comprehension as a function: how it begins, its step, and its result.
_FOLDS = {
    "list": ("R = []", "R.append(E)"),
    "sum": ("R = 0", "R = R + E"),
    "any": ("R = False", "if E: return True"),
    "all": ("R = True", "if not E: return False"),
    **{x: ("R = None", f"V = E; R = V if R is None else {x}(R, V)") for x in ("min", "max")},
}


def rewritten(function: FunctionType) -> CodeType:
    """Its own code, if Python has not kept its source."""
    code, text = located(function)
    return _rewritten(code, code.co_filename, text)


@lru_cache(maxsize=1024)
def _rewritten(code: CodeType, filename: str, text: str) -> CodeType:
    if not {"locals", "eval", "exec"}.isdisjoint(code.co_names):
        return code
    try:
        node = definition_of(code, text)
        return code if node is None else compiled(_Expressions(None).visit(node), code)
    except RecursionError:
        return code


def _filled(template: str, at: ast.AST, **parts: Any) -> list[Any]:
    """Statements at the line of a node, with other nodes in place of some names."""

    class Filler(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            name = node.value if isinstance(node, ast.Expr) else node
            if isinstance(name, ast.Name) and name.id in parts:
                part = parts[name.id]
                if isinstance(part, str):
                    name.id = part
                elif isinstance(part, list) or name is node:
                    return part
            return ast.copy_location(self.generic_visit(node), at)

    return Filler().visit(ast.parse(template)).body


def _hook(name: str, at: ast.AST, *arguments: Any) -> ast.expr:
    given: list[Any] = [x if isinstance(x, ast.AST) else ast.Constant(x) for x in arguments]
    call = ast.Call(ast.Attribute(ast.Name(FLOW, ast.Load()), name, ast.Load()), given, [])
    for node in (call, call.func):
        ast.copy_location(node, at)
    call.func.end_lineno, call.func.end_col_offset = call.lineno, call.col_offset
    return call


def _later(node: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Lambda(ast.arguments([], [], None, [], [], None, []), node), node)


def _site(node: ast.AST) -> tuple[int, int, str]:
    return node.lineno, node.col_offset, type(node).__name__  # type: ignore[attr-defined]


def _can_wait(*nodes: ast.AST) -> bool:
    """Whether these expressions mean the same inside another function."""
    return not any(isinstance(x, _SUSPENDS | ast.NamedExpr) for y in nodes for x in ast.walk(y))


class _Expressions(ast.NodeTransformer):
    """`first` is the first parameter of the function, which `super()` refers to."""

    def __init__(self, first: str | None) -> None:
        self.first = first

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return _function(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.body = [self.visit(x) if isinstance(x, ast.FunctionDef) else x for x in node.body]
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        pattern = copy.deepcopy(node.pattern)
        self.generic_visit(node)
        node.pattern = pattern
        return node

    def kept(self, node: ast.expr) -> ast.expr:
        """A value that is only passed on, so that it may still turn out to be None."""
        if isinstance(node, ast.Tuple) and not any(isinstance(x, ast.Starred) for x in node.elts):
            node.elts = list(map(self.kept, node.elts))
            return node
        match node := self.visit(node):
            case ast.Call(ast.Attribute(ast.Name("__flow__"), "load") as hook):
                hook.attr = "bound"
        return node

    def loaded(self, node: Any) -> ast.expr:
        self.generic_visit(node)
        return _hook("load", node, node) if isinstance(node.ctx, ast.Load) else node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return node if node.id.startswith("__") else self.loaded(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return self.loaded(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            return node
        return _hook("load", node, _hook("item", node, node.value, node.slice))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = getattr(node.func, "id", getattr(node.func, "attr", None))
        if name == "super" and not node.args and self.first:
            names = (ast.Name(x, ast.Load()) for x in ("__class__", self.first))
            node.args = [ast.copy_location(x, node) for x in names]
        self.generic_visit(node)
        node.func = _hook("callee", node.func, node.func)
        return _hook(
            "load", node, self.new_list(node) if name in ("list", "deque", "set") else node
        )

    def new_list(self, node: ast.expr) -> ast.expr:
        return _hook("new_list", node, _site(node), node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        is_text = isinstance(getattr(node.left, "value", None), str) and isinstance(
            node.left, ast.Constant
        )
        self.generic_visit(node)
        if is_text and isinstance(node.op, ast.Mod):
            return _hook("formatted", node, node.left, node.right)
        return node

    def visit_List(self, node: ast.List) -> ast.expr:
        self.generic_visit(node)
        return self.new_list(node) if isinstance(node.ctx, ast.Load) else node

    def visit_Set(self, node: ast.Set) -> ast.expr:
        self.generic_visit(node)
        return self.new_list(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        if not _can_wait(*node.values[1:]):
            return node
        result = node.values[-1]
        for value in node.values[-2::-1]:
            result = _hook(
                "either", node, _site(node), isinstance(node.op, ast.Or), value, _later(result)
            )
        return result

    def condition(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp):
            node.values = [ast.copy_location(ast.UnaryOp(ast.UAdd(), x), x) for x in node.values]
            for value in node.values:
                value.is_truth = True  # type: ignore[attr-defined]
            return self.visit(node)
        return _hook("truth", node, self.kept(node))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if hasattr(node, "is_truth"):
            return self.condition(node.operand)
        if isinstance(node.op, ast.Not):
            return _hook("negated", node, self.condition(node.operand))
        return self.generic_visit(node)  # type: ignore[return-value]

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        if not _can_wait(node.body, node.orelse):
            return self.generic_visit(node)  # type: ignore[return-value]
        sides = (_later(self.kept(x)) for x in (node.body, node.orelse))
        return _hook(
            "load", node, _hook("choose", node, _site(node), self.condition(node.test), *sides)
        )

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        match node:
            case ast.Compare(left, [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
                test = _hook("is_none", node, self.kept(left))
                return test if isinstance(op, ast.Is) else _hook("negated", node, test)
            case ast.Compare(left, [ast.In() | ast.NotIn() as op], [right]):
                test = _hook("contains", node, self.visit(left), self.visit(right))
                return test if isinstance(op, ast.In) else _hook("negated", node, test)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as op], [right]) if ast.Tuple in (
                type(left),
                type(right),
            ):
                return _hook(
                    "compared", node, isinstance(op, ast.Eq), *map(self.visit, (left, right))
                )
            case ast.Compare(left, [op, *others], [middle, *rest]) if others and _can_wait(node):
                held = ast.Name("__middle__", ast.Load())
                pair = (
                    ast.Compare(ast.Name("__left__", ast.Load()), [op], [held]),
                    ast.Compare(held, others, rest),
                )
                both = ast.copy_location(
                    ast.BoolOp(ast.And(), [ast.copy_location(x, node) for x in pair]), node
                )
                parts = {
                    "BOTH": self.visit(ast.fix_missing_locations(both)),
                    "A": self.visit(left),
                    "B": self.visit(middle),
                }
                return _filled("(lambda __left__, __middle__: BOTH)(A, B)", node, **parts)[0].value
        return self.generic_visit(node)  # type: ignore[return-value]


class _Statements(_Expressions):
    def __init__(self, function: ast.FunctionDef, first: str | None, variables: list[str]) -> None:
        super().__init__(first)
        self.liveness, self.variables = Liveness(function), variables
        declared = [
            x for x in own_nodes(*function.body) if isinstance(x, ast.Global | ast.Nonlocal)
        ]
        self.globals = [y for x in declared if isinstance(x, ast.Global) for y in x.names]
        #: Whether the function is left from inside a block that has become a function of its own.
        self.has_early_return = any(
            isinstance(y, ast.Return)
            for x in own_nodes(*function.body)
            if isinstance(x, _COMPOUND)
            for y in own_nodes(x)
        )

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return self.generic_visit(ast.Module(body, [])).body or [ast.Pass()]  # type: ignore[attr-defined]

    def inner(self, header: str, at: ast.AST, body: list[ast.stmt]) -> list[ast.stmt]:
        """A block as a function that shares all variables."""
        shared = sorted(bound_in(*body) - {*self.globals} & {*self.variables, *self.nonlocals})
        lists = (ast.Global, self.globals), (ast.Nonlocal, shared)
        declarations = [kind(names) for kind, names in lists if names]
        return _filled(f"def {header}: BODY", at, BODY=[*declarations, *self.block(body)])

    nonlocals: tuple[str, ...] = ()

    def site(self, node: ast.stmt) -> ast.expr:
        live = self.liveness.live[node]
        jumps = any(isinstance(x, ast.Break) for x in own_nodes(node))
        return _hook(
            "site",
            node,
            _site(node),
            tuple(sorted(live)),
            tuple(sorted(bound_in(node) & live)),
            jumps,
        )

    def visit_Global(self, node: ast.stmt) -> None:
        return None

    visit_Nonlocal = visit_Global

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        site, test = self.site(node), self.condition(node.test)
        sides = (
            self.inner("__then__()", node, node.body),
            self.inner("__else__()", node, node.orelse),
        )
        call = _filled("__frame__.branch(S, T, __then__, __else__)", node.test, S=site, T=test)
        return [*sides[0], *sides[1], *call]

    def iterable(self, node: ast.expr) -> ast.expr:
        if not isinstance(node, ast.Call):
            return self.visit(node)
        node.func = _hook("iterable", node.func, self.visit(node.func))
        node.args = [
            self.visit(x) if isinstance(x, ast.Starred) else self.iterable(x) for x in node.args
        ]
        node.keywords = list(map(self.visit, node.keywords))
        return _hook("load", node, node)

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        site, first = self.site(node), _filled("T = __item__", node.target, T=node.target)
        name = getattr(node.target, "id", "i")
        call = _filled(
            f"__frame__.loop(S, I, __body__, {name!r})",
            node.iter,
            S=site,
            I=self.iterable(node.iter),
        )
        return [*self.inner("__body__(__item__)", node, first + node.body), *call]

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        site, test = self.site(node), ast.Return(node.test)
        test.is_truth = True  # type: ignore[attr-defined]
        return [
            *self.inner("__test__()", node.test, [ast.copy_location(test, node.test)]),
            *self.inner("__body__()", node, node.body),
            *_filled("__frame__.repeat(S, __test__, __body__)", node.test, S=site),
        ]

    def visit_Break(self, node: ast.stmt) -> list[ast.stmt]:
        return _filled(f"__frame__.jump({type(node).__name__.lower()!r})", node)

    visit_Continue = visit_Break

    def visit_Return(self, node: ast.Return) -> Any:
        if hasattr(node, "is_truth"):
            return _filled("return V", node, V=self.condition(node.value))  # type: ignore[arg-type]
        value = self.kept(node.value or ast.copy_location(ast.Constant(None), node))
        return _filled(
            "__frame__.jump('return', V)" if self.has_early_return else "return V", node, V=value
        )

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        node.targets, node.value = list(map(self.visit, node.targets)), self.kept(node.value)
        match node.targets:
            case [ast.Tuple(items)] if not any(isinstance(x, ast.Starred) for x in items):
                node.value = _hook("unpacked", node.value, node.value, len(items))
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name):
            return [node]
        return [*_filled(f"X = {FLOW}.load(X)", node, X=node.target.id), node]

    def visit_Try(self, node: ast.Try) -> ast.stmt:
        self.generic_visit(node)
        passing = _filled(f"try: pass\nexcept {FLOW}.Signal: raise", node)[0].handlers
        node.handlers = passing * bool(node.handlers) + node.handlers
        return node

    def visit_With(self, node: ast.With) -> list[ast.stmt]:
        """To a context manager, a jump must not look like an exception."""
        self.generic_visit(node)
        catching = f"try: BODY\nexcept {FLOW}.Signal as __caught__: __jump__ = __caught__"
        node.body = _filled(catching, node, BODY=node.body)
        return [
            *_filled("__jump__ = None", node),
            node,
            *_filled("if __jump__: raise __jump__", node),
        ]


class _Simplifier(ast.NodeTransformer):
    """Leaves `if`, and loops without `else`, as the only statements that choose what runs."""

    def __init__(self) -> None:
        self.before: list[ast.stmt] | None = None
        self.count = 0

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
            return node
        if not isinstance(node, ast.stmt):
            return super().visit(node)
        self.count += 1
        match node:
            case ast.For(orelse=[_, *_]) | ast.While(orelse=[_, *_]):
                parts = without_else(node, f"finished_{self.count}__")
            case ast.Assert(test, message):
                error = "AssertionError(M)" if message else "AssertionError"
                parts = _filled(f"if not T: raise {error}", node, T=test, M=message)
            case ast.AnnAssign(target, _, value):
                parts = _filled("T = V" if value else "pass", node, T=target, V=value)
            case _:
                outer, self.before = self.before, (before := list[ast.stmt]())
                self.generic_visit(node)
                self.before = outer
                return [*before, node]
        return self.generic_visit(ast.Module(parts, [])).body  # type: ignore[attr-defined]

    def as_function(self, kind: str, node: ast.ListComp | ast.GeneratorExp) -> ast.expr:
        """The call of a function, defined before the statement, that has the same loops."""
        assert self.before is not None
        self.count += 1
        start, step = _FOLDS[kind]
        names = {"R": "result__", "V": "value__"}
        body = _filled(step, node, E=node.elt, **names)
        for loop in reversed(node.generators):
            for test in reversed(loop.ifs):
                body = _filled("if T: BODY", test, T=test, BODY=body)
            body = _filled("for T in I: BODY", loop.target, T=loop.target, I=loop.iter, BODY=body)
        end = f"if R is None: return {kind}(())\n " * (kind in ("min", "max"))
        name = f"{kind}_{self.count}__"
        self.before += _filled(
            f"def {name}():\n {start}\n BODY\n {end}return R", node, BODY=body, **names
        )
        return _filled(f"{name}()", node)[0].value

    def can_move(self, node: ast.ListComp | ast.GeneratorExp) -> bool:
        """Its first iterable is then evaluated among its own variables."""
        first = {x.id for x in ast.walk(node.generators[0].iter) if isinstance(x, ast.Name)}
        uses_super = any(getattr(x, "id", None) == "super" for x in ast.walk(node))
        is_apart = first.isdisjoint(bound_in(*(x.target for x in node.generators)))
        return is_apart and _can_wait(node) and not uses_super

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        return self.as_function("list", node) if self.can_move(node) else node

    def visit_GeneratorExp(self, node: ast.expr) -> ast.expr:
        return node

    visit_SetComp = visit_DictComp = visit_GeneratorExp

    def visit_Call(self, node: ast.Call) -> Any:
        match node:
            case ast.Call(ast.Name(name), [ast.GeneratorExp() as items], []) if (
                name in _FOLDS and self.can_move(items)
            ):
                parts = {"CALL": copy.deepcopy(node), "FOLD": self.as_function(name, items)}
                return _filled(
                    f"FOLD if {FLOW}.is_builtin({name}, {name!r}) else CALL", node, **parts
                )[0].value
            case ast.Call(ast.Attribute(_, "fromiter"), [ast.GeneratorExp() as items, *rest]) if (
                self.can_move(items)
            ):
                node.args = [self.as_function("list", items), *rest]
        return self.generic_visit(node)


def _function(node: ast.FunctionDef) -> ast.FunctionDef:
    positional = [x.arg for x in node.args.posonlyargs + node.args.args]
    first, own = next(iter(positional), None), list(own_nodes(*node.body))
    if any(isinstance(x, _SUSPENDS) for x in own):  # the blocks of a generator stay where they are
        node.body = _Expressions(first).generic_visit(ast.Module(node.body, [])).body  # type: ignore[attr-defined]
        return node
    node.body = _Simplifier().generic_visit(ast.Module(node.body, [])).body  # type: ignore[attr-defined]
    declarations = [x for x in own if isinstance(x, ast.Global | ast.Nonlocal)]
    parameters = {x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg)}
    assigned = bound_in(*node.body) - {y for x in declarations for y in x.names} - parameters
    rewriter = _Statements(node, first, sorted(parameters | assigned))
    rewriter.nonlocals = tuple(
        y for x in declarations if isinstance(x, ast.Nonlocal) for y in x.names
    )
    if not any(isinstance(x, _COMPOUND) for x in own_nodes(*node.body)):
        node.body = [*declarations, *rewriter.block(node.body)]
        return node
    # An annotation makes a name a variable of this function, though only its blocks assign it.
    start = [*(f"{name}: object" for name in sorted(assigned))]
    seen = {x.id for y in node.body for x in ast.walk(y) if isinstance(x, ast.Name)} | parameters
    cells = "".join(f"{x}, " for x in sorted(seen))
    start.append(f"__frame__ = {FLOW}.frame(lambda: ({cells}), {tuple(rewriter.variables)})")
    if rewriter.has_early_return:
        body = [
            *rewriter.inner("__whole__()", node, node.body),
            *_filled("return __frame__.call(__whole__)", node),
        ]
    else:
        body = rewriter.block(node.body)
    node.body = [*declarations, *_filled("\n".join(start), node), *body]
    return node
