"""Notation as the Python that a user would write. `parse` reads it back."""

from finchlite.algebra import ops
from finchlite.algebra.ftypes import NumberFType, is_scalar
from finchlite.algebra.operator import Operator
from finchlite.notation import nodes
from finchlite.notation.nests import perfect_nest
from finchlite.notation.nodes import (
    Access,
    Agree,
    Assert,
    Break,
    CastLike,
    Conditional,
    Continue,
    Declare,
    Elements,
    Freeze,
    Function,
    Invoke,
    Loop,
    MathCall,
    Narrow,
    Padded,
    Rank,
    Reset,
    Return,
    Size,
    Stored,
    Swap,
    Thaw,
    Ufunc,
    Unset,
    Update,
    Wrapped,
)
from finchlite.notation.user_operator import UserOperator
from finchlite.symbolic import syntax
from finchlite.symbolic.expressions import Call, If, Literal, Variable
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import PRINTERS, Node, walk
from finchlite.symbolic.printer import Printer, Text, applied, range_text

_RESERVED = ("fl", "np", "math", "range", "min", "max", "abs", "int", "float", "complex")


class NotationPrinter(Printer):
    function_prefix = "fl."
    number_prefix = "np."

    def __init__(self, root: Node) -> None:
        self.operators: dict[Operator, str] = {}
        self.names = Namespace(_RESERVED)
        self._name_operators(root)

    def _name_operators(self, root: Node) -> None:
        for node in walk(root):
            op = node.op if isinstance(node, Call | Update) else None
            if isinstance(op, UserOperator) and op not in self.operators:
                self._name_operators(op.definition)
                self.operators[op] = self.names.fresh(op.name)

    def function_name(self, op: Operator) -> str:
        return self.operators.get(op) or super().function_name(op)

    def is_infix(self, node: Call) -> bool:
        # Between constants, the symbol would be read back as Python's operation, and folded.
        is_constant = all(isinstance(operand, Literal) for operand in node.operands)
        return super().is_infix(node) and not (is_constant and node.op.name in ops.TABLE)

    def dtype_name(self, ftype: NumberFType) -> str:
        return f"{'fl' if ftype.is_narrow else 'np'}.{ftype}"

    def cast(self, value: Text, ftype: NumberFType) -> Text:
        return (
            applied(ftype, value)
            if ftype.weak
            else applied("fl.astype", value, self.dtype_name(ftype))
        )

    def expression(self, node: Node, parts: list[Text]) -> Text:
        match node:
            case Access():
                indices = (
                    f"fl.gallop({x})" if a in node.gallop else str(x)
                    for a, x in enumerate(parts[1:])
                )
                return Text(f"{parts[0]}[{', '.join(indices) or '()'}]")
            case Padded():
                return applied("fl.padded", *parts)
            case Size(_, axis):
                return Text(f"{parts[0]}.shape[{axis}]")
            case Unset():
                return Text("None")
            case Rank() | Elements():
                return Text(f"{parts[0]}.{'ndim' if isinstance(node, Rank) else 'size'}")
            case Wrapped():
                return applied("fl.wrapped", *parts)
            case Stored():
                return Text(f"{parts[0]}.nnz{'_estimate' * node.is_estimate}")
            case Conditional():
                test, then, otherwise = parts
                text = f"{then.at(syntax.OR)} if {test.at(syntax.OR)} else {otherwise}"
                return Text(text, syntax.CONDITIONAL)
            case CastLike():
                return applied("fl.astype", parts[0], f"{parts[1]}.dtype")
            case Ufunc(op):
                return applied(f"np.{op.function.__name__}", *parts)
            case MathCall(op):
                return applied(f"math.{op.name}", *parts)
            case Narrow(_, ftype):
                return self.cast(parts[0], ftype)
        return super().expression(node, parts)

    def statement(self, node: Node) -> list[str]:
        match node:
            case Function():
                lines = []
                for op, name in self.operators.items():
                    assert isinstance(op, UserOperator)
                    stated = [f"{key}={self.text(value)}" for key, value in op.stated]
                    lines += ["@" + applied("fl.operator", *stated).text]
                    lines += [*self._function(op.definition, name), "", ""]
                return lines + self._function(node, node.name)
            case Loop(guard=If(condition, then)) if node.is_while:
                return [f"while {self.text(condition)}:", *self.block(then)]
            case Loop():
                return self._loop(node)
            case Break() | Continue():
                return [type(node).__name__.lower()]
            case Assert(condition, "AssertError", message, ()):
                return [f"assert {self.text(condition)}" + (f", {message!r}" if message else "")]
            case Assert(condition, error, message, values):
                report = applied(f"fl.{error}", repr(message), *map(self.text, values))
                return [f"assert {self.text(condition)}, {report}"]
            case Swap(first, second):
                return [f"fl.swap({first.name}, {second.name})"]
            case Invoke(name, number, reads, writes):
                lists = self.tuple_text(reads), self.tuple_text(writes)
                return [applied("fl.routine", repr(name), number, *lists).text]
            case Declare():
                return [self._declaration(node)]
            case Update(target, ops.overwrite, value):
                return [f"{self.text(target)} = {self.text(value)}"]
            case Update(target, op, value):
                if symbol := syntax.augmented_symbol(op):
                    return [f"{self.text(target)} {symbol} {self.text(value)}"]
                return [f"{self.text(target)} = {self.text(Call(op, (target, value)))}"]
            case Reset(tensor, value):
                return [f"{tensor.name}[...] = {self.text(value)}"]
            case Agree(left, right, index):
                test = self.text(Call(ops.equal, (left, right)))
                if isinstance(left, Literal) and isinstance(right, Literal):  # not `fl.equal(...)`
                    test = f"{self.text(left)} == {self.text(right)}"
                return [f"assert {test}, {index!r}" if index else f"assert {test}"]
            case Freeze(tensor) | Thaw(tensor):
                return [f"fl.{type(node).__name__.lower()}({tensor.name})"]
            case Return(tuple(values)):
                return [f"return {self.tuple_text(values)}"]
            case Return():
                return [f"return {self.text(node.values[0])}"]
        return super().statement(node)

    def _function(self, node: Function, name: str) -> list[str]:
        parameters = [p.name for p in node.parameters]
        positional = len(parameters) - node.keyword_only
        # Only numbers can be written out, and after a default every parameter needs one.
        for place in reversed(range(len(parameters))):
            if is_scalar(default := node.defaults.get(parameters[place])):
                parameters[place] += f"={self.text(Literal(default))}"
            elif place < positional:
                break
            elif default is not None:  # an array of the enclosing scope
                parameters[place] += f"={parameters[place]}"
        parameters[positional:positional] = ["*"] if node.keyword_only else []
        return [f"def {applied(name, *parameters)}:", *self.block(node.body)]

    def _declaration(self, node: Declare) -> str:
        arguments = ["None" if node.init is None else self.text(node.init)]
        if isinstance(node.shape, Variable):
            arguments += [f"shape={node.shape.name}.shape"]
        elif node.shape is not None:
            arguments += [f"shape={self.tuple_text(node.shape)}"]
        if isinstance(node.dtype, Variable):
            arguments += [f"dtype={node.dtype.name}.dtype"]
        elif node.dtype is not None:
            arguments += [f"dtype={self.dtype_name(node.dtype.strong)}"]
        if node.format is not None:
            arguments += [f"format={'' if isinstance(node.format, str) else 'fl.'}{node.format!r}"]
        return f"{node.tensor.name} = {applied('fl.declare', *arguments)}"

    def _loop(self, node: Loop) -> list[str]:
        loops = [node]
        if node.extent is not None:
            extent = node.extent
            iterator = range_text(self.text(extent.start), self.text(extent.stop), extent.step)
        else:
            iterator = "fl.loops()"
            for inner in perfect_nest(node)[1:]:
                if inner.extent or inner.is_tagged or node.is_tagged:
                    break
                loops.append(inner)
        if node.vectorized:
            iterator = f"fl.vectorized({iterator})"
        if node.unroll > 1:
            iterator = f"fl.unrolled({iterator}, {node.unroll})"
        if node.grain is not None:
            grain = "" if node.grain == Literal(1) else f", grain={self.text(node.grain)}"
            iterator = f"fl.parallel({iterator}{grain})"
        indices = ", ".join(loop.index.name for loop in loops)
        return [f"for {indices} in {iterator}:", *self.block(loops[-1].body)]


def show(node: Node) -> str:
    return NotationPrinter(node)(node)


PRINTERS[nodes.__name__] = show
