"""Assembly as text in Python's syntax. `parse` reads it back."""

from finchlite.algebra import ops
from finchlite.algebra.ftypes import BOOL, COMPLEX128, FLOAT64, INT64, NumberFType
from finchlite.assembly import nodes
from finchlite.assembly.nodes import (
    Allocate,
    Assign,
    Balance,
    Break,
    Broadcast,
    Callback,
    Check,
    Exchange,
    For,
    Function,
    Join,
    Lanes,
    Length,
    Load,
    Ramp,
    Resize,
    Return,
    Shuffle,
    Store,
    TaggedFor,
    ThreadCount,
    While,
)
from finchlite.symbolic import syntax
from finchlite.symbolic.expressions import Call, Expression
from finchlite.symbolic.node import PRINTERS, Node
from finchlite.symbolic.printer import Printer, Text, applied, range_text
from finchlite.symbolic.wrap import COLUMNS, INDENT


class AssemblyPrinter(Printer):
    def is_bare(self, ftype: NumberFType) -> bool:
        return ftype in (BOOL, INT64, FLOAT64, COMPLEX128)

    def expression(self, node: Node, parts: list[Text]) -> Text:
        match node:
            case Load(_, _, lanes, mask):
                text = _subscript(parts[0], parts[1], lanes)
                return Text(text if mask is None else f"{text}[{parts[2]}]")
            case Lanes(_, _, count):
                return Text(_subscript(parts[0], parts[1], count))
            case Length():
                return applied("len", *parts)
            case ThreadCount():
                return applied("thread_count")
            case Broadcast(_, lanes):
                return applied("broadcast", *parts, lanes)
            case Ramp(_, _, lanes):
                return applied("ramp", *parts, lanes)
            case Join():
                return applied("join", *parts)
            case Shuffle(_, _, picks):
                return applied("shuffle", *parts, *picks)
        return super().expression(node, parts)

    def statement(self, node: Node) -> list[str]:
        match node:
            case Function(name, parameters, body):
                return [
                    *signature(name, [f"{p.name}: {p.type}" for p in parameters]),
                    *self.block(body),
                ]
            case Assign(variable, value):
                return [self.assignment(variable, value)]
            case Store(_, _, value):
                return [self.assignment(node.target, value)]
            case Allocate(buffer, sizes):
                call = applied("allocate", buffer.type.element_type, *map(self.text, sizes))
                return [f"{buffer.name} = {call}"]
            case Resize(buffer, length):
                return [f"resize({buffer.name}, {self.text(length)})"]
            case Exchange(first, second):
                return [f"exchange({first.name}, {second.name})"]
            case Balance():
                return [applied("balance", *map(self.text, node.children)).text]
            case Callback(number, ranks, fields):
                return [applied("callback", number, list(ranks), *map(self.text, fields)).text]
            case For(index, _, _, body):
                return [f"for {index.name} in {self.iterator(node)}:", *self.block(body)]
            case While(condition, body):
                return [f"while {self.text(condition)}:", *self.block(body)]
            case Break():
                return ["break"]
            case Check(condition, error, message, values):
                report = applied(error, repr(message), *map(self.text, values))
                return [f"assert {self.text(condition)}, {report}"]
            case Return(values):
                return [f"return {', '.join(map(self.text, values))}".rstrip()]
        return super().statement(node)

    def assignment(self, target: Expression, value: Expression) -> str:
        match value:
            case Call(op, (first, rest)) if first == target and self.is_infix(value):
                if (symbol := syntax.augmented_symbol(op)) and op is not ops.pow:
                    return f"{self.text(target)} {symbol} {self.text(rest)}"
        return f"{self.text(target)} = {self.text(value)}"

    def iterator(self, loop: For) -> str:
        text = range_text(self.text(loop.start), self.text(loop.stop), loop.step)
        if isinstance(loop, TaggedFor):
            text = f"vectorized({text})" if loop.vectorized else text
            text = f"unrolled({text}, {loop.unroll})" if loop.unroll > 1 else text
        return text if loop.grain is None else f"parallel({text}, {self.text(loop.grain)})"


def signature(name: str, parameters: list[str]) -> list[str]:
    """A `def`, with as many whole parameters on each line as fit."""
    if len(line := f"def {applied(name, *parameters)}:") <= COLUMNS:
        return [line]
    lines = [f"def {name}("]
    for parameter in parameters:
        if len(lines) > 1 and len(joined := f"{lines[-1]} {parameter},") <= COLUMNS:
            lines[-1] = joined
        else:
            lines.append(f"{INDENT}{parameter},")
    return [*lines, "):"]


def _subscript(owner: Text, start: Text, count: int) -> str:
    whole = owner.at(syntax.ATOM)
    return f"{whole}[{start}]" if count == 1 else f"{whole}[{start}:][:{count}]"


PRINTERS[nodes.__name__] = AssemblyPrinter()
