"""Assembly as LLVM IR. Each variable is a slot on the stack, which LLVM turns into registers.

A comment before its instructions shows each statement, and is what their debug locations name.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir

from finchlite.algebra.ftypes import BufferFType, NumberFType, convert, number
from finchlite.assembly.nodes import (
    Allocate,
    Assign,
    Break,
    Broadcast,
    Callback,
    Check,
    Exchange,
    For,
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
    While,
)
from finchlite.assembly.printer import AssemblyPrinter
from finchlite.codegen import frame
from finchlite.codegen.blocks import BlockProduct
from finchlite.codegen.buffers import heap_buffers, stack_buffers
from finchlite.codegen.emitters import calls, memory, vectors
from finchlite.codegen.emitters.operators import I1, I64, Emitter, Value, llvm_type, operation
from finchlite.codegen.microkernels import Invoke, with_microkernels
from finchlite.codegen.outline import Launch, Outlined, outline
from finchlite.codegen.polls import Poll
from finchlite.codegen.prefetch import Prefetch
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Cast,
    Expression,
    If,
    Literal,
    Statement,
    Variable,
    integer_value,
)
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import fold
from finchlite.symbolic.printer import with_marks
from finchlite.symbolic.statements import map_blocks


def generate(function: Function) -> tuple[str, Outlined, list[frame.Failure]]:
    """The kernel's module and its microkernels', its functions, and the failure of each status."""
    outlined = outline(function, Namespace(function.names))
    failures, microkernels = list[frame.Failure](), dict[Function, str]()
    modules = [ir.Module(frame.ENTRY)]
    for own in (*outlined.tasks, outlined.entry):
        convention = calls.of_entry if own is outlined.entry else calls.of_task
        _Writer(with_microkernels(own, microkernels), modules[0], convention, failures).write()
    for shared, name in microkernels.items():
        modules.append(ir.Module(name))
        _Writer(shared.replace(name=name), modules[-1], calls.of_shared, failures).write()
    return "".join(f"{x}\n" for x in modules), outlined, failures


def _element(buffer: Variable) -> NumberFType:
    return number(buffer.type.element_type)


def _type_of(variable: Variable) -> ir.Type:
    if isinstance(variable.type, BufferFType):
        return memory.stored_type(_element(variable)).as_pointer()
    return llvm_type(variable.type)


class _Writer:
    def __init__(
        self,
        function: Function,
        module: ir.Module,
        convention_of: Callable[[str, Sequence[ir.Type]], calls.Convention],
        failures: list[frame.Failure],
    ) -> None:
        self.function, self.failures = function, failures
        types = list(map(_type_of, function.parameters))
        self.convention = convention_of(function.name, types)
        kind = ir.FunctionType(ir.VoidType(), [calls.FRAME, *types])
        self.inner = ir.Function(module, kind, f"{function.name}.body")
        self.frame, *self.parameters = self.inner.args
        self.builder = ir.IRBuilder(self.inner.append_basic_block("slots"))
        self.slots: dict[str, Value] = {}
        self.on_stack, self.on_heap = stack_buffers(function), heap_buffers(function)
        #: Where a `break` goes, for each loop around this place, and where a failure goes.
        self.ends: list[ir.Block] = []
        self.failed = self.new_block("failed")

    def write(self) -> None:
        builder, function = self.builder, self.function
        self.enter(self.new_block("start"))
        self.frame.name = "frame"
        for parameter, value in zip(function.parameters, self.parameters, strict=True):
            value.name = parameter.name
            self.assign(parameter, value)
        for buffer, length in self.on_stack.items():
            self.assign(buffer, memory.stack(builder, _element(buffer), length))
        for buffer in self.on_heap:
            self.assign(buffer, _type_of(buffer)(None))
        self.block(function.body)
        self.leave(function.results)
        self.enter(self.failed)
        self.leave(())
        calls.as_inner(self.inner, self.parameters)
        outer = ir.IRBuilder(calls.declared(builder.module, self.convention).append_basic_block())
        outer.call(self.inner, self.convention.arguments(outer))
        outer.ret_void()

    def leave(self, kept: tuple[Expression, ...]) -> None:
        for buffer in (x for x in self.on_heap if x not in kept):
            memory.release(self.builder, self.value(buffer))
        self.builder.ret_void()

    def new_block(self, name: str) -> ir.Block:
        return ir.Block(self.inner, name)

    def enter(self, block: ir.Block) -> None:
        """Go on in this block. Blocks are listed in the order in which they are entered."""
        self.jump(block)
        self.inner.blocks.append(block)
        self.builder.position_at_end(block)

    def jump(self, block: ir.Block) -> None:
        if not self.builder.block.is_terminated:
            self.builder.branch(block)

    def branch(self, condition: Value, otherwise: ir.Block, name: str) -> None:
        """Go on in a new block if the condition holds."""
        self.builder.cbranch(condition, then := self.new_block(name), otherwise)
        self.enter(then)

    def slot(self, variable: Variable) -> Value:
        if variable.name not in self.slots:
            with self.builder.goto_entry_block():
                own = self.builder.alloca(_type_of(variable), name=f"{variable.name}.slot")
            self.slots[variable.name] = own
        return self.slots[variable.name]

    def assign(self, variable: Variable, value: Value) -> None:
        self.builder.store(value, self.slot(variable))

    def value(self, node: Expression) -> Value:
        return fold(node, self.expression)

    def values(self, nodes: Sequence[Expression]) -> list[Value]:
        return list(map(self.value, nodes))

    def expression(self, node: Expression, parts: list[Value]) -> Value:
        builder, ftype = self.builder, node.type
        match node:
            case Variable(name):
                return builder.load(self.slot(node), name)
            case Literal(value) if ftype.is_narrow:
                bits = convert(value, ftype.dtype).view(f"u{ftype.dtype.itemsize}")
                return llvm_type(ftype)(int(bits))
            case Literal(value):
                return Emitter(builder, 1).constant(value, ftype)
            case Call() | Cast():
                return operation(builder, node, parts)
            case Load():
                return memory.load(builder, ftype, *parts)
            case ThreadCount():
                return builder.load(builder.gep(self.frame, [I64(frame.THREADS)]))
            case Broadcast():
                return vectors.broadcast(builder, ftype, *parts)
            case Ramp():
                return vectors.ramp(builder, ftype, *parts)
            case Join():
                return vectors.join(builder, ftype, parts)
            case Shuffle(_, _, picks):
                return vectors.shuffle(builder, ftype, picks, *parts)
            case Lanes(_, start, count) if count > 1:
                first = integer_value(start) or 0
                return vectors.shuffle(builder, ftype, range(first, first + count), parts[0])
        assert isinstance(node, Lanes)
        return vectors.lane(builder, ftype, *parts)

    def comment(self, node: Statement) -> None:
        head = AssemblyPrinter().statement(map_blocks(node, lambda _: ()))[:1]
        self.builder.comment(*with_marks(head, node))

    def block(self, body: Body) -> None:
        for node in body:
            if not self.builder.block.is_terminated:
                self.comment(node)
                self.statement(node)

    def statement(self, node: Statement) -> None:
        builder = self.builder
        match node:
            case Assign(variable, value):
                self.assign(variable, self.value(value))
            case Store(_, _, value):
                memory.store(builder, value.type, *self.values(node.children))
            case If(condition, then, otherwise):
                other, end = self.new_block("else"), self.new_block("if.end")
                self.branch(self.value(condition), other if otherwise else end, "then")
                self.block(then)
                if otherwise:
                    self.jump(end)
                    self.enter(other)
                    self.block(otherwise)
                self.enter(end)
            case For():
                self.loop(node)
            case While(condition, body):
                with self.repeated("while") as end:
                    self.branch(self.value(condition), end, "while.body")
                    self.block(body)
            case Break():
                builder.branch(self.ends[-1])
            case Check(condition):
                self.fail_if(builder.xor(self.value(condition), I1(1)), node)
            case Allocate(buffer) | Resize(buffer) if buffer not in self.on_stack:
                old, *sizes = self.values(node.children)
                keeps = isinstance(node, Resize)
                new = memory.reserve(builder, _element(buffer), old, sizes, keeps=keeps)
                self.assign(buffer, new)
                self.fail_if(memory.is_null(builder, new), node)
            case Exchange(first, second):
                for variable, value in zip(
                    (second, first), self.values(node.children), strict=True
                ):
                    self.assign(variable, value)
            case Prefetch():
                memory.prefetch(builder, *self.values(node.children))
            case BlockProduct():
                memory.block_product(builder, *self.values(node.children))
            case Invoke(name, arguments):
                calls.invoke(builder, self.frame, name, self.values(arguments))
            case Launch(task):
                values = self.values(node.children)
                calls.parallel(builder, self.frame, task, values[:3], values[3:])
                self.leave_if(calls.failed(builder, self.frame))
            case Poll():
                self.leave_if(calls.poll(builder, self.frame))
            case Callback(_, _, fields):
                self.failures.append(node)
                self.results(fields)
                calls.callback(builder, self.frame, I64(len(self.failures)))
                self.leave_if(calls.failed(builder, self.frame))
            case Return(values):
                self.results(values)

    @contextmanager
    def repeated(self, name: str) -> Iterator[ir.Block]:
        """What is written in this context repeats, until it goes to the block that this gives."""
        self.enter(head := self.new_block(name))
        self.ends.append(end := self.new_block(f"{name}.end"))
        yield end
        self.ends.pop()
        self.jump(head)
        self.enter(end)

    def loop(self, node: For) -> None:
        """It counts its iterations, since the index may overflow as it steps past the stop."""
        builder, (start, stop) = self.builder, self.values((node.start, node.stop))
        low, high = (start, stop) if node.step > 0 else (stop, start)
        steps = builder.udiv(builder.sub(builder.sub(high, low), I64(1)), I64(abs(node.step)))
        count = builder.select(
            builder.icmp_signed("<", low, high), builder.add(steps, I64(1)), I64(0)
        )
        left, index = (node.index.replace(name=f"{node.index}.{x}") for x in ("left", "next"))
        self.assign(left, count)
        self.assign(index, start)
        with self.repeated(f"for.{node.index}") as end:
            remaining, current = self.values((left, index))
            self.branch(builder.icmp_unsigned("!=", remaining, I64(0)), end, "for.body")
            self.assign(node.index, current)
            self.assign(index, builder.add(current, I64(node.step)))
            self.assign(left, builder.sub(remaining, I64(1)))
            self.block(node.body)

    def results(self, values: tuple[Expression, ...]) -> None:
        for slot, value in zip(frame.result_slots(self.function, values), values, strict=False):
            calls.put(self.builder, self.frame, I64(slot), self.value(value))

    def leave_if(self, condition: Value) -> None:
        self.builder.cbranch(condition, self.failed, rest := self.new_block("then"))
        self.enter(rest)

    def fail_if(self, condition: Value, failure: frame.Failure) -> None:
        self.failures.append(failure)
        self.branch(condition, rest := self.new_block("checked"), "fail")
        details = self.values(frame.details(failure))
        calls.fail(self.builder, self.frame, I64(len(self.failures)), details)
        self.jump(self.failed)
        self.enter(rest)
