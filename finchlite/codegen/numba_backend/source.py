"""Assembly as Python source for Numba.

An operator stays infix only where Numba gives it the type and meaning that assembly does. The rest
are calls of the intrinsics in `prelude`.
"""

import re
from textwrap import fill

from finchlite.algebra import ops
from finchlite.algebra.ftypes import BOOL, ELEMENT_NAMES, FLOAT64, INT64, BufferFType, NumberFType
from finchlite.algebra.operator import Operator
from finchlite.assembly.nodes import (
    Allocate,
    Broadcast,
    Callback,
    Check,
    Exchange,
    Function,
    Join,
    Lanes,
    Load,
    Ramp,
    Resize,
    Return,
    Shuffle,
    Store,
    ThreadCount,
)
from finchlite.assembly.printer import AssemblyPrinter, signature
from finchlite.codegen import frame
from finchlite.codegen.blocks import BlockProduct
from finchlite.codegen.buffers import heap_buffers, stack_buffers
from finchlite.codegen.microkernels import PREFIX, Invoke, with_microkernels
from finchlite.codegen.outline import Launch, Outlined, outline
from finchlite.codegen.polls import Poll
from finchlite.codegen.prefetch import Prefetch
from finchlite.codegen.work import loop_depth
from finchlite.symbolic.expressions import (
    Call,
    Expression,
    Literal,
    Variable,
    cast,
    integer_value,
    substitute,
)
from finchlite.symbolic.limits import LOOP_DEPTH
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, find
from finchlite.symbolic.printer import Text, applied, indented
from finchlite.symbolic.syntax import COMPARE
from finchlite.symbolic.wrap import COLUMNS, INDENT

SHARED = "njit_shared"
_PRELUDE = {
    *ops.TABLE,
    *ELEMENT_NAMES,
    *("Frame", "pointer", "vector", "njit_entry", "njit_task", "inf", "nan", "astype"),
    *("load", "store", "broadcast", "ramp", "lanes_of", "parallel", "fail", "failed", "put"),
    *("join", "shuffle", "null", "is_null", "stack", "allocate", "resize", "release", "prefetch"),
    *("block_product", "poll", "njit_shared", "invoke", "callback"),
}
_RESERVED = {*_PRELUDE, "range", "complex", "frame"}
_ARITHMETIC = (ops.add, ops.subtract, ops.multiply, ops.negative, *ops.COMPARISONS)
_INFIX = {
    "b": (ops.bitwise_and, ops.bitwise_or, ops.logical_not),
    "i": _ARITHMETIC,
    "f": (*_ARITHMETIC, ops.divide),
}


def generate(function: Function) -> tuple[str, Outlined, list[frame.Failure]]:
    """The source, its functions, and the statement that each nonzero status stands for."""
    names = Namespace(function.names | _RESERVED)
    clashes = {v.name: v for v in find(function, Variable) if _is_reserved(v.name)}
    function = substitute(
        function, {name: names.variable(name, v.type) for name, v in clashes.items()}
    )
    name = function.name + "_kernel" * _is_reserved(function.name)
    outlined = outline(function.replace(name=names.fresh(name)), names)
    printer, microkernels = _Printer(), dict[Function, str]()
    tasks = [with_microkernels(task, microkernels) for task in outlined.tasks]
    entry = with_microkernels(outlined.entry, microkernels)
    code = [
        *(printer.function(x.replace(name=name), SHARED) for x, name in microkernels.items()),
        *(printer.function(task, "njit_task") for task in tasks),
        printer.function(entry, "njit_entry"),
    ]
    title = f'"""The kernel {function.name}, for numba.njit."""\n\n'
    return title + module("\n\n\n".join(code)), outlined, printer.failures


def module(code: str) -> str:
    """Functions, after the imports and the vector types that they use."""
    words = dict.fromkeys(re.findall(r"\w+", code))
    vectors = {x: x.rpartition("x") for x in words if x != _element_of(x) in ELEMENT_NAMES}
    used = words.keys() & _PRELUDE | {x for own, _, _ in vectors.values() for x in (own, "vector")}
    imports = fill(
        ", ".join(sorted(used)) + ",", COLUMNS, initial_indent=INDENT, subsequent_indent=INDENT
    )
    header = [
        f"from {__package__}.prelude import (\n{imports}\n)\n",
        *(f"{name} = vector({own}, {lanes})\n" for name, (own, _, lanes) in vectors.items()),
    ]
    return "\n".join([*header, "", code, ""])


def _element_of(name: str) -> str:
    return re.sub(r"x\d+$", "", name)


def _stored(buffer: BufferFType) -> str:
    """Numba cannot store through a pointer to bool."""
    return "uint8" if buffer.element_type.kind == "b" else buffer.element_type.name


def _is_reserved(name: str) -> bool:
    is_special = re.fullmatch(rf"__\w+__|{PREFIX}\d+", name)
    return name in _RESERVED or _element_of(name) in ELEMENT_NAMES or bool(is_special)


class _Printer(AssemblyPrinter):
    def __init__(self) -> None:
        self.failures: list[frame.Failure] = []

    def function(self, function: Function, decorator: str) -> str:
        LOOP_DEPTH.require(loop_depth(function.body), function.position)
        self.current = function
        self.on_stack, self.on_heap = stack_buffers(function), heap_buffers(function)
        setup = [f"{b} = stack({_stored(b.type)}, {count})" for b, count in self.on_stack.items()]
        setup += [f"{b} = null({_stored(b.type)})" for b in self.on_heap]
        body = [line for node in function.body for line in self.lines(node)]
        parameters = [
            "frame: Frame",
            *(f"{p.name}: {self.type_name(p.type)}" for p in function.parameters),
        ]
        lines = [
            f"@{decorator}",
            *signature(function.name, parameters),
            *indented(setup + body + self.releases(function.results)),
        ]
        return self.joined(lines)

    def releases(self, kept: tuple[Expression, ...] = ()) -> list[str]:
        return [f"release({buffer})" for buffer in self.on_heap if buffer not in kept]

    def type_name(self, ftype: NumberFType | BufferFType) -> str:
        if isinstance(ftype, BufferFType):
            return f"pointer({_stored(ftype)})"
        return str(ftype)

    def is_bare(self, ftype: NumberFType) -> bool:
        return ftype in (BOOL, INT64, FLOAT64)

    def is_infix(self, node: Call) -> bool:
        first, last = node.operands[0].type, node.operands[-1].type
        if first != last or first.lanes > 1 or (first.kind == "i" and first != INT64):
            return False
        if first == INT64 and node.op in (ops.floor_divide, ops.remainder):
            return (integer_value(node.operands[1]) or 0) > 0
        return node.op in _INFIX.get(first.kind, ())

    def function_name(self, op: Operator) -> str:
        return op.name

    def cast(self, value: Text, ftype: NumberFType) -> Text:
        return applied("astype", value, ftype.dtype.name)

    def literal(self, node: Literal) -> Text:
        if not node.type.is_narrow:
            return super().literal(node)
        exact = cast(node, FLOAT64 if node.type.kind == "f" else INT64)
        return self.cast(Text(self.text(exact)), node.type)

    def expression(self, node: Node, parts: list[Text]) -> Text:
        match node:
            case Load() if node.type.lanes > 1:
                return applied("load", parts[0], parts[1], self.type_name(node.type), *parts[2:])
            case Load() if node.type == BOOL:
                return Text(f"{parts[0]}[{parts[1]}] != 0", COMPARE)
            case ThreadCount():
                return Text(f"frame[{frame.THREADS}]")
            case Broadcast() | Ramp():
                return applied(type(node).__name__.lower(), *parts, self.type_name(node.type))
            case Join():
                return applied("join", *parts)
            case Shuffle(_, _, picks):
                return applied("shuffle", *parts, repr(" ".join(map(str, picks))))
            case Lanes(_, start, count) if count > 1:
                return applied(
                    "lanes_of", parts[0], integer_value(start), self.type_name(node.type)
                )
            case Lanes():
                return applied("lanes_of", *parts, self.type_name(node.type))
        return super().expression(node, parts)

    def statement(self, node: Node) -> list[str]:
        match node:
            case Store(_, _, value) if value.type.lanes > 1:
                return [applied("store", *map(self.text, node.children)).text]
            case Store(buffer, index, value) if value.type == BOOL:
                return [f"{buffer}[{self.text(index)}] = uint8({self.text(value)})"]
            case Prefetch():
                return [applied("prefetch", *map(self.text, node.children)).text]
            case BlockProduct():
                return [applied("block_product", *map(self.text, node.children)).text]
            case Allocate(buffer) if buffer in self.on_stack:
                return []
            case Allocate(buffer, sizes):
                call = applied("allocate", buffer, self.tuple_text(sizes))
                return [f"{buffer} = {call}", *self.failing(f"is_null({buffer})", node)]
            case Resize(buffer, length):
                call = applied("resize", buffer, self.text(length))
                return [f"{buffer} = {call}", *self.failing(f"is_null({buffer})", node)]
            case Check(condition):
                return self.failing(self.text(Call(ops.logical_not, (condition,))), node)
            case Launch(task, count, grain, batch, arguments):
                counts = map(self.text, (count, grain, batch))
                call = applied("parallel", "frame", task, *counts, self.tuple_text(arguments))
                return [call.text, "if failed(frame):", *indented([*self.releases(), "return"])]
            case Invoke(microkernel, arguments):
                return [applied("invoke", "frame", microkernel, self.tuple_text(arguments)).text]
            case Poll():
                return ["if poll(frame):", *indented([*self.releases(), "return"])]
            case Exchange(first, second):
                return [f"{first}, {second} = {second}, {first}"]
            case Callback(_, _, fields):
                self.failures.append(node)
                lines = [*self.results(fields), f"callback(frame, {len(self.failures)})"]
                return [*lines, "if failed(frame):", *indented([*self.releases(), "return"])]
            case Return(values):
                return self.results(values)
        return super().statement(node)

    def results(self, values: tuple[Expression, ...]) -> list[str]:
        pairs = zip(frame.result_slots(self.current, values), values, strict=False)
        return [f"put(frame, {slot}, {self.text(value)})" for slot, value in pairs]

    def failing(self, test: str, failure: frame.Failure) -> list[str]:
        self.failures.append(failure)
        report = applied(
            "fail", "frame", len(self.failures), self.tuple_text(frame.details(failure))
        )
        return [f"if {test}:", *indented([report.text, *self.releases(), "return"])]
