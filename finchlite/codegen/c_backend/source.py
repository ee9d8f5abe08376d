"""Assembly as C: the functions and their statements.

A variable is declared where it first surely has a value, since only there can it be read.
"""

from collections.abc import Iterable, Sequence

from finchlite.algebra import ops
from finchlite.algebra.ftypes import BufferFType
from finchlite.assembly.nodes import (
    Allocate,
    Assign,
    Break,
    Callback,
    Check,
    Exchange,
    For,
    Function,
    Load,
    Resize,
    Return,
    Store,
    While,
)
from finchlite.assembly.queries import assigned, defined_after, operands
from finchlite.codegen import frame
from finchlite.codegen.blocks import BlockProduct
from finchlite.codegen.buffers import heap_buffers, stack_buffers
from finchlite.codegen.c_backend import casts, memory, runtime, vectors
from finchlite.codegen.c_backend.compiler import MEANING
from finchlite.codegen.c_backend.expressions import spelled
from finchlite.codegen.c_backend.layout import braced, comment, joined
from finchlite.codegen.c_backend.names import with_c_names
from finchlite.codegen.c_backend.runtime import SUPPORT
from finchlite.codegen.c_backend.types import PRIMARY, SUM, Code, CType, c_type, listed, stored
from finchlite.codegen.c_backend.unit import Unit, words
from finchlite.codegen.outline import Launch, Outlined, outline
from finchlite.codegen.polls import Poll
from finchlite.codegen.prefetch import Prefetch
from finchlite.errors import InternalError
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Expression,
    If,
    Statement,
    Variable,
    integer_value,
)
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import find, names_in
from finchlite.symbolic.printer import with_marks
from finchlite.symbolic.statements import statements


def generate(function: Function) -> tuple[str, Outlined, list[frame.Failure]]:
    """The source, its functions, and the statement that each nonzero status stands for."""
    renamed, names = with_c_names(function)
    outlined = outline(renamed, names)
    module = _Module(outlined, names)
    code = "\n\n".join(map(joined, module.paragraphs()))
    title = f"/* A finchlite kernel. Compile it with {' '.join(MEANING)}. */"
    # An error names a buffer as the user did.
    original = dict(zip(find(renamed, Variable), find(function, Variable), strict=True))
    failures = [
        x if isinstance(x, Check | Callback) else x.replace(buffer=original[x.buffer])
        for x in module.failures
    ]
    return "\n\n".join([title, *module.unit.preamble(code), code]) + "\n", outlined, failures


class _Module:
    """What the functions of a kernel share."""

    def __init__(self, outlined: Outlined, names: Namespace) -> None:
        self.entry, self.names = outlined.entry, names
        self.tasks = {task.name: task for task in outlined.tasks}
        self.unit = Unit()
        self.failures: list[frame.Failure] = []
        self.written: list[list[str]] = []
        #: A vector of bool is the kind of mask that it was first given.
        self.masks: dict[str, CType] = {}
        for name, text in runtime.DEFINITIONS.items():
            self.unit.define(name, text.splitlines())

    def type(self, variable: Variable) -> CType:
        return self.masks.get(variable.name) or c_type(variable.type)

    def declaration(self, variable: Variable, qualifier: str = "") -> str:
        if not isinstance(ftype := variable.type, BufferFType):
            return f"{self.type(variable)} {variable}"
        return (
            f"{'const ' * (not ftype.writable)}{stored(ftype.element_type)} *{qualifier}{variable}"
        )

    def function(self, function: Function) -> list[Variable]:
        """Write a function, and give the parameters that it has a use for."""
        body = _Writer(self, function).lines()
        used = [p for p in function.parameters if p.name in names_in(function.body)]
        read = _read(function.body)
        unread = [p.name for p in used if p.name not in read]
        unread += ["frame"] * ("frame" not in words("\n".join(body)))
        # The runtime sees to it that no buffer that is written overlaps another.
        exchanged = names_in(find(function, Exchange))
        parameters = ["int64 *frame"]
        parameters += [self.declaration(p, "restrict " * (p.name not in exchanged)) for p in used]
        header = f"static void {function.name}({listed(parameters)})"
        self.written.append(braced(header, [*(f"(void){name};" for name in unread), *body]))
        return used

    def task(self, name: str) -> tuple[str, str, list[Variable]]:
        """Write a task. The pool calls a function on a struct, which holds some variables."""
        first, last, *_ = (task := self.tasks[name]).parameters
        used = self.function(task)
        held = [p for p in used if p not in (first, last)]
        start, struct = self.names.fresh(f"{name}_task"), f"struct {name}"
        if held:
            *lines, end = braced(struct, [f"{self.declaration(p)};" for p in held])
            self.written.append([*lines, f"{end};"])
        arguments = ["frame", *(f"captured->{p}" if p in held else p for p in used)]
        body = [
            f"const {struct} *captured = closure;" if held else "(void)closure;",
            f"{name}({listed(arguments)});",
        ]
        header = f"static void {start}(int64 *frame, void *closure, int64 {first}, int64 {last})"
        self.written.append(braced(header, body))
        return start, struct, held

    def paragraphs(self) -> list[list[str]]:
        used = self.function(self.entry)
        slots = frame.slots([p.type for p in self.entry.parameters], frame.ARGUMENTS)
        arguments = ["frame"]
        for parameter, slot in zip(self.entry.parameters, slots, strict=False):
            if parameter in used:
                arguments.append(self.argument(parameter, slot))
        body = [f"{self.entry.name}({listed(arguments)});"]
        return [*self.written, braced(f"void {frame.ENTRY}(int64 *frame)", body)]

    def argument(self, parameter: Variable, slot: int) -> str:
        if isinstance(parameter.type, BufferFType):
            return f"(void *)frame[{slot}]"
        if (ctype := c_type(parameter.type)) == vectors.INDEX:
            return f"frame[{slot}]"
        body = [f"{ctype} value;", "__builtin_memcpy(&value, slot, sizeof value);", "return value;"]
        return f"{self.unit.function(f'get_{ctype}', ctype, ['int64 *slot'], body)}(frame + {slot})"


def _read(body: Iterable[Statement]) -> set[str]:
    """The variables that C counts as used: for more than their own next values."""
    names: set[str] = set()
    for node in statements(body):
        target = node.children[0].names if isinstance(node, Assign) else frozenset()
        names |= names_in(operands(node)) - target
    return names


class _Writer:
    """Writes the body of one function."""

    def __init__(self, module: _Module, function: Function) -> None:
        self.module, self.unit, self.function = module, module.unit, function
        self.on_stack, self.on_heap = stack_buffers(function), heap_buffers(function)
        self.variables = {
            s.variable.name: s.variable for s in statements(function.body) if isinstance(s, Assign)
        }
        self.leave = "goto failed;" if self.on_heap else "return;"

    def lines(self) -> list[str]:
        function = self.function
        read = names_in(node.buffer for node in find(function, Load))
        lines = []
        for buffer, count in self.on_stack.items():
            lines.append(f"_Alignas(64) {stored(buffer.type.element_type)} {buffer}[{count}];")
            lines += [f"(void){buffer};"] * (buffer.name not in read)
        lines += [f"{self.module.declaration(buffer)} = 0;" for buffer in self.on_heap]
        lines += self.block(
            function.body, names_in([*function.parameters, *self.on_stack, *self.on_heap])
        )
        if not self.on_heap:
            return lines
        kept = [buffer for buffer in self.on_heap if buffer in function.results]
        if kept:
            lines += [*self.releases(b for b in self.on_heap if b not in kept), "return;"]
        return [*lines, "failed:", *self.releases(self.on_heap)]

    def releases(self, buffers: Iterable[Variable]) -> list[str]:
        return [f"{SUPPORT}.release({buffer});" for buffer in buffers]

    def code(self, expression: Expression) -> Code:
        return spelled(self.unit, expression, self.module.type)

    def block(self, body: Body, declared: frozenset[str]) -> list[str]:
        last_read = {name: place for place, node in enumerate(body) for name in _read([node])}
        lines: list[str] = []
        for place, node in enumerate(body):
            new = sorted(defined_after(node, declared) - declared)
            declared = declared.union(new)
            own = with_marks(self.statement(node, declared), node)
            declarations = [self.module.declaration(self.variables[name]) for name in new]
            if new and isinstance(node, Assign):
                lines.append(declarations[0] + own[0].removeprefix(new[0]))
            else:
                lines += [*(f"{text};" for text in declarations), *own]
            lines += [f"(void){name};" for name in new if last_read.get(name, -1) <= place]
        return lines

    def statement(self, node: Statement, declared: frozenset[str]) -> list[str]:
        match node:
            case Assign(variable, value):
                code = self.code(value)
                if code.type.is_mask:
                    mask = self.module.masks.setdefault(variable.name, code.type)
                    code = casts.convert(self.unit, code, mask)
                if code.text == variable.name:
                    return [f"(void){code};"]
                is_sum = isinstance(value, Call) and value.op is ops.add and code.binding == SUM
                if is_sum and value.children[0] == variable:
                    return [f"{variable} += {code.text.removeprefix(f'{variable} + ')};"]
                return [f"{variable} = {code};"]
            case Store(buffer, index, value, mask):
                parts = self.code(index), self.code(value), self.code(mask) if mask else None
                return [memory.store(self.unit, value.type.lanes, buffer.name, *parts)]
            case Prefetch(buffer, index):
                return [f"finchlite_prefetch({buffer}, sizeof *{buffer}, {self.code(index)});"]
            case BlockProduct():
                places = [*map(self.code, node.children)]
                blocks = [f"&{places[n]}[{places[n + 1]}]" for n in (0, 2, 4)]
                return [f"{SUPPORT}.block_product({listed([*blocks, *places[6:]])});"]
            case Allocate(buffer) if buffer in self.on_stack:
                return []
            case Allocate(buffer) | Resize(buffer):
                size = f"sizeof *{buffer}"
                for factor in node.children[1:]:
                    size = f"finchlite_bytes({size}, {self.code(factor)})"
                arguments = buffer, size, str(isinstance(node, Resize)).lower()
                reserve = f"{buffer} = finchlite_reserve({listed(arguments)});"
                return [reserve, *self.failing(f"!{buffer}", node)]
            case For(index, _, _, body):
                return braced(self.loop(node), self.block(body, declared | index.names))
            case While(condition, body):
                return braced(f"while ({self.code(condition)})", self.block(body, declared))
            case If(condition, then, otherwise):
                lines = braced(f"if ({self.code(condition)})", self.block(then, declared))
                if rest := self.block(otherwise, declared):
                    if (
                        len(otherwise) == 1
                        and rest[0].startswith("if (")
                        and rest[-1].startswith("}")
                    ):
                        return [*lines[:-1], f"}} else {rest[0]}", *rest[1:]]
                    return [*lines[:-1], *braced("} else", rest)]
                return lines
            case Break():
                return ["break;"]
            case Check(condition, error, message):
                test = f"!{self.code(condition).within(PRIMARY)}"
                return self.failing(test, node, comment(f"{error}: {message}"))
            case Launch(task, count, grain, batch):
                start, struct, held = self.module.task(task)
                closure = f"&({struct}){{{listed(held)}}}" if held else "0"
                given = "frame", start, closure, *map(self.code, (count, grain, batch))
                return [
                    f"{SUPPORT}.parallel({listed(given)});",
                    f"if (finchlite_failed(frame)) {self.leave}",
                ]
            case Poll():
                return [f"if (finchlite_poll(frame)) {self.leave}"]
            case Exchange(first, second):
                old = self.module.names.fresh("held")
                swap = [f"void *{old} = {first};", f"{first} = {second};", f"{second} = {old};"]
                return ["{", *(f"    {line}" for line in swap), "}"]
            case Callback(_, _, fields):
                self.module.failures.append(node)
                return [
                    *self.results(fields),
                    f"frame[{frame.STATUS}] = {len(self.module.failures)};",
                    f"((void (*)(int64 *))frame[{frame.CALLBACK}])(frame);",
                    f"if (finchlite_failed(frame)) {self.leave}",
                ]
            case Return(values):
                return self.results(values)
        raise InternalError(f"cannot write a {type(node).__name__} in C", node.position)

    def loop(self, node: For) -> str:
        index, step = node.index, node.step
        start, stop = self.code(node.start), self.code(node.stop)
        advance = {1: f"{index}++", -1: f"{index}--"}.get(step, f"{index} += {step}")
        first, end = f"int64 {index} = {start}", integer_value(node.stop)
        if abs(step) > 1 and (end is None or abs(end) >= 2**62):
            left = self.module.names.fresh(f"{index}_left")
            trips = listed([start, stop, step] if step > 0 else [stop, start, -step])
            return f"for ({first}, {left} = finchlite_trips({trips}); {left}; {left}--, {advance})"
        bound = stop.within(SUM)
        if node.stop.children or node.stop.names & assigned(node.body):  # it is evaluated once
            bound = self.module.names.fresh(f"{index}_stop")
            first += f", {bound} = {stop}"
        return f"for ({first}; {index} {'<' if step > 0 else '>'} {bound}; {advance})"

    def failing(self, test: str, failure: frame.Failure, remark: Sequence[str] = ()) -> list[str]:
        self.module.failures.append(failure)
        details = [self.code(value).cast(vectors.INDEX) for value in frame.details(failure)]
        values = f"(int64[]){{{listed(details)}}}" if details else "0"
        report = f"finchlite_fail(frame, {len(self.module.failures)}, {len(details)}, {values});"
        return braced(f"if ({test})", [*remark, report, self.leave])

    def results(self, values: Sequence[Expression]) -> list[str]:
        return list(map(self.result, values, frame.result_slots(self.function, values)))

    def result(self, value: Expression, slot: int) -> str:
        code = self.code(value)
        if isinstance(value.type, BufferFType):
            return f"frame[{slot}] = (int64){code};"
        if code.type == vectors.INDEX:
            return f"frame[{slot}] = {code};"
        parameters = ["int64 *slot", f"{code.type} value"]
        copy = ["__builtin_memcpy(slot, &value, sizeof value);"]
        put = self.unit.function(f"put_{code.type}", "void", parameters, copy)
        return f"{put}(frame + {slot}, {code});"
