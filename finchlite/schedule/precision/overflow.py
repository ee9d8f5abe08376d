"""Find the calls in which arithmetic on Python integers could pass 64 bits.

    s = 1                                 s = 1
    for i in range(1, n):                 for i in range(1, n):
        s *= i                                s = int(s * i)

Python's integers have no limit, so such a call gets a version in which `int` checks each result.
Subscripts are left alone, since they are checked against the sizes anyway.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.ftypes import WEAK_INT, limits
from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import (
    Access,
    Agree,
    Conditional,
    Declare,
    Function,
    Loop,
    Padded,
    Range,
    Size,
    Update,
    assign,
)
from finchlite.symbolic.expressions import Body, Call, Cast, Expression, Literal, Variable
from finchlite.symbolic.node import Node, find, rewrite
from finchlite.symbolic.statements import blocks

_LIMIT = 2.0**63
#: An integer argument counts as at least this large, so that small ones share a version.
_SMALL = 2**15
#: No statement runs more often than this, which would take years.
_MAX_STEPS = 2**56


def with_checks(function: Function, typing: Typing) -> Function:
    def rule(node: Node) -> Node | None:
        if not _is_growing(node, typing):
            return None
        if isinstance(node, Update):
            result = Cast(Call(node.op, (node.target, node.value)), WEAK_INT)
            return assign(node.target, result, position=node.position)
        return Cast(node, WEAK_INT)  # type: ignore[arg-type]

    return rewrite(function, rule, before=lambda x: x if _is_about_indices(x) else None)


def _is_about_indices(node: Node) -> bool:
    return isinstance(node, Access | Range | Agree | Declare)


def _is_growing(node: Node, typing: Typing) -> bool:
    if not (isinstance(node, Call | Update) and node.op in ops.GROWING):
        return False
    return typing.type_of(node.target if isinstance(node, Update) else node) == WEAK_INT


class Overflows:
    """Bounds the magnitudes of the Python integers in an elaborated function."""

    def __init__(self, function: Function, typing: Typing) -> None:
        self._parameters = [p.name for p in function.parameters]
        self._integers = {name for name, ftype in typing.types.items() if ftype == WEAK_INT}
        #: What sets each scalar or loop index, with the loops around that.
        self._sources: dict[str, list[tuple[Update | Loop, tuple[Loop, ...]]]] = {}
        for node, around in _nested(function.body, ()):
            name = node.index.name if isinstance(node, Loop) else node.variable.name
            self._sources.setdefault(name, []).append((node, around))
        self._shapes = {x.tensor.name: x.shape for x in find(function, Declare)}
        self._results: list[Any] = []

        def note(node: Node) -> None:
            if _is_growing(node, typing):
                self._results.append(node.target if isinstance(node, Update) else node)

        rewrite(function, note, before=lambda x: x if _is_about_indices(x) else None)
        #: The greatest magnitude that the type of each integer or boolean expression allows.
        self._limits: dict[Node, float] = {}
        for part in find(function, Expression) if self._results else ():
            if not isinstance(part, Padded) and (ftype := typing.type_of(part)).kind in "biu":
                self._limits[part] = 1 if ftype.kind == "b" else limits(ftype.dtype)[1] + 1.0

    def possible(self, arguments: Sequence[Any]) -> bool:
        given = dict(zip(self._parameters, arguments, strict=True))
        known: dict[str, float] = {}
        return any(not self._bound(x, given, known) < _LIMIT for x in self._results)

    def guard(self, arguments: Sequence[Any]) -> Callable[[Sequence[Any]], bool] | None:
        """A test that the integer arguments of another call are no larger."""
        bounds = [(n, _rounded(x)) for n, x in enumerate(arguments) if type(x) is int]
        if not (bounds and self._results) or self.possible(arguments):
            return None
        return lambda values: all(abs(values[n]) <= bound for n, bound in bounds)

    def _bound(self, node: Any, given: dict[str, Any], known: dict[str, float]) -> float:
        def of(node: Any) -> float:
            return self._bound(node, given, known)

        match node:
            case Literal(value):
                return float(min(abs(value), _LIMIT))
            case Size(Variable(name), axis):
                return given[name].shape[axis] if name in given else of(self._shapes[name][axis])  # type: ignore[index]
            case Variable(name) if name in self._integers:
                if name not in known:
                    known[name] = math.inf  # if it depends on itself
                    known[name] = self._variable(name, given, of)
                return known[name]
            case Call(ops.add | ops.subtract, (a, b)):
                return of(a) + of(b)
            case Call(ops.multiply, (a, b)):
                return of(a) * of(b)
            case Call(ops.pow, (a, b)):
                return 2 ** min(math.log2(max(of(a), 1)) * of(b), 64)
            case Call(ops.remainder, (_, b)):
                return of(b)
            case Call(ops.floor_divide | ops.bitwise_right_shift | ops.negative | ops.abs, (a, *_)):
                return of(a)
            case Call(ops.minimum | ops.maximum, (a, b)) | Conditional(_, a, b):
                return max(of(a), of(b))
            case Cast(value):
                return of(value)
        return self._limits.get(node, math.inf)

    def _variable(
        self, name: str, given: dict[str, Any], of: Callable[[Expression], float]
    ) -> float:
        def reach(loop: Any) -> float:
            return of(loop.extent.start) + of(loop.extent.stop)

        largest, added = float(_rounded(given[name])) if name in given else 0.0, 0.0
        for node, around in self._sources.get(name, ()):
            if isinstance(node, Loop):
                largest = max(largest, reach(node))
            elif node.op in (ops.add, ops.subtract):
                added += of(node.value) * min(math.prod(map(reach, around)), _MAX_STEPS)
            elif node.op in (ops.overwrite, ops.minimum, ops.maximum):
                largest = max(largest, of(node.value))
            else:
                return math.inf
        return largest + added


def _rounded(value: int) -> int:
    return max(1 << int(value).bit_length(), _SMALL)


def _nested(body: Body, around: tuple[Loop, ...]) -> Iterator[tuple[Update | Loop, Any]]:
    for node in body:
        if isinstance(node, Update | Loop):
            yield node, around
        for inner in blocks(node):
            yield from _nested(inner, (*around, node) if isinstance(node, Loop) else around)
