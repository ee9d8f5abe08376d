"""What one run of a kernel did, worked out from its assembly and its arguments.

The control flow is followed with the real sizes and index buffers, through a sample of each loop's
iterations. So nothing is added to the code that runs. Statements are known by their line.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import BufferFType, convert
from finchlite.assembly.nodes import (
    Assign,
    Balance,
    Exchange,
    For,
    Function,
    Length,
    Load,
    Store,
    ThreadCount,
    While,
)
from finchlite.assembly.queries import assigned, operands
from finchlite.codegen.work import loop_depth, most_steps, own_work
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Cast,
    Expression,
    If,
    Literal,
    Statement,
    Variable,
)
from finchlite.symbolic.node import find, fold, names_in
from finchlite.symbolic.statements import statements

#: About so many iterations of a nest are looked at.
SAMPLES = 256
#: The iterations of a loop whose length depends on data, and of a search.
GUESS, SEARCH = 16, 4
_FLOPS = dict.fromkeys((ops.add, ops.subtract, ops.multiply, ops.minimum, ops.maximum), 1) | {
    ops.multiply_add: 2,
    **{fused: 4 if op in (ops.pair_dot, ops.short_dot) else 8 for op, fused in ops.DOTS.items()},
}


@dataclass
class Estimate:
    #: How often each statement ran, and its share of the work.
    counts: Counter[int] = field(default_factory=Counter)
    work: Counter[int] = field(default_factory=Counter)
    #: Additions and multiplications of floats, as many as would take as long in float64.
    flops: float = 0
    #: What it read and wrote of its arguments, counting no buffer more than once.
    size: float = 0
    #: Whether arithmetic or memory traffic hangs on a branch or a loop that depends on data.
    is_guessed: bool = False
    is_threaded: bool = False


def estimate(function: Function, fields: Sequence[Any], threads: int) -> Estimate:
    walk = _Walk(function, fields, threads, SAMPLES)
    result, moved = Estimate(walk.counts, is_threaded=walk.is_threaded), Counter[str]()
    for node in (x for x in statements(function.body) if _line(x) in walk.counts):
        count, parts = walk.counts[_line(node)], operands(node)
        result.work[_line(node)] = count * own_work(node)
        floats = [x for x in find(parts, Call) if x.type.kind in "fc" and x.op in _FLOPS]
        result.flops += count * sum(
            _FLOPS[x.op] * x.type.lanes * x.type.dtype.itemsize / 8 for x in floats
        )
        for x in (*find(parts, Load), *([node.target] if isinstance(node, Store) else ())):
            moved[x.buffer.name] += count * x.type.lanes
    for parameter, value in zip(function.parameters, fields, strict=True):
        if isinstance(ftype := parameter.type, BufferFType):
            most = len(value) * (1 + ftype.writable)
            result.size += min(moved[parameter.name], most) * ftype.element_type.itemsize
    guessed = sum(result.work[x] for x in walk.guessed)
    result.is_guessed = guessed > result.work.total() / 4
    return result


def reached(function: Function, fields: Sequence[Any], threads: int) -> set[int]:
    """The statements that may have run. Only the scalars and the lengths rule any out."""
    lengths = [range(len(x)) if isinstance(x, np.ndarray) else x for x in fields]
    return set(_Walk(function, lengths, threads, 0).counts)


def _line(node: Statement) -> int:
    return node.position.line if node.position else 0


class _Walk:
    """A value that is not known is None. Without samples, no loop index is known."""

    def __init__(
        self, function: Function, fields: Sequence[Any], threads: int, samples: int
    ) -> None:
        self.threads, self.samples, self.is_threaded = threads, samples, False
        self.counts, self.guessed = Counter[int](), set[int]()
        self.needed = _deciding(function)
        written = {x.buffer.name for x in find(function, Store)}
        self.values: dict[str, Any] = {
            p.name: (range(len(x)) if p.name in written else x)
            if isinstance(p.type, BufferFType)
            else convert(x, p.type.dtype)
            for p, x in zip(function.parameters, fields, strict=True)
        }
        with np.errstate(all="ignore"):
            self.block(function.body, 1, samples, False)

    def value(self, node: Expression) -> Any:
        return fold(node, self.combined)

    def combined(self, node: Expression, parts: list[Any]) -> Any:
        match node:
            case Literal(value):
                return value
            case Variable(name):
                return self.values.get(name)
            case ThreadCount():
                return np.int64(self.threads)
            case _ if node.type.lanes > 1 or any(x is None for x in parts):
                return None
            case Length():
                return np.int64(len(parts[0]))
            case Load() if isinstance(parts[0], np.ndarray) and 0 <= parts[1] < len(parts[0]):
                return parts[0][parts[1]]
            case Cast(_, ftype):
                return convert(parts[0], ftype.dtype)
            case Call(op) if op is not ops.pow:
                return op(*parts)
        return None

    def forget(self, body: Body) -> None:
        self.values |= dict.fromkeys(assigned(body) & self.needed)

    def block(self, body: Body, count: float, samples: float, is_guess: bool) -> None:
        for node in body:
            self.counts[_line(node)] += count  # type: ignore[assignment]
            self.guessed.update([_line(node)] * is_guess)
            match node:
                case Assign(Variable(name), value) if name in self.needed:
                    self.values[name] = self.value(value)
                case Balance(buffer, shares, rows) if self.samples:
                    ends = self.value(rows), self.value(shares + 1)
                    self.values[buffer.name] = (
                        None if None in ends else np.linspace(0, *ends, dtype=int)
                    )
                case If(condition, then, otherwise):
                    if (holds := self.value(condition)) is not None:
                        self.block(then if holds else otherwise, count, samples, is_guess)
                        continue
                    before = self.values
                    for branch in (then, otherwise):
                        self.values = before.copy()
                        self.block(branch, count / 2, samples, True)
                    self.forget((node,))
                case For():
                    self.loop(node, count, samples, is_guess)
                case While(_, inner):
                    steps = self.value(most_steps(node)) if node.kind == "merge" else None
                    self.forget(inner)
                    if self.samples and steps is not None:
                        self.block(inner, count * max(int(steps), 0), 1, is_guess)
                    else:
                        self.block(inner, count * (SEARCH if node.kind else GUESS), 1, True)
                    self.forget(inner)
                case Exchange():
                    self.forget((node,))

    def loop(self, node: For, count: float, samples: float, is_guess: bool) -> None:
        start, stop = self.value(node.start), self.value(node.stop)
        is_known = start is not None and stop is not None
        length = max(-((int(start) - int(stop)) // node.step), 0) if is_known else GUESS
        if node.grain is not None and self.threads > 1:
            self.is_threaded |= length >= 2 * max(int(self.value(node.grain) or 1), 1)
        depth = loop_depth(node.body)
        taken = min(length, max(round(samples ** (1 / depth)), 1) if depth else 1)
        for number in range(taken):
            self.forget((node,))
            if is_known and self.samples:
                middle = (2 * number + 1) * length // (2 * taken)
                self.values[node.index.name] = np.int64(int(start) + node.step * middle)
            self.block(node.body, count * length / taken, samples / taken, is_guess or not is_known)
        self.forget((node,))


def _deciding(function: Function) -> set[str]:
    """The variables that control flow depends on."""
    every = list(statements(function.body))
    names = set(
        names_in(x for y in every if isinstance(y, For | While | If | Balance) for x in operands(y))
    )
    count = -1
    while count != (count := len(names)):
        for node in reversed(every):
            if isinstance(node, Assign) and node.variable.name in names:
                names |= node.value.names
    return names
