"""Finish a region: drop what is not needed, and add the call of the rest to the replay."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from finchlite.capture.computation import size_names
from finchlite.capture.history import Block, step
from finchlite.capture.native import NativeProgram
from finchlite.capture.region import Hole, Region
from finchlite.capture.tape import OUTSIDE, VARIABLE, Source, position_at, user_position
from finchlite.errors import Position
from finchlite.logic.graph import ordered
from finchlite.logic.instances import instantiated
from finchlite.logic.sizes import Symbolic, estimate
from finchlite.logic.statements import Compute, Work
from finchlite.logic.terms import Input, Term
from finchlite.notation.nodes import (
    Access,
    Declare,
    Function,
    Invoke,
    Loop,
    Range,
    Return,
    Swap,
    Update,
    Wrapped,
    assign,
)
from finchlite.planning.sizes import Extent
from finchlite.symbolic.expressions import (
    TRUE,
    Body,
    Expression,
    If,
    Literal,
    Statement,
    Variable,
    substitute,
)
from finchlite.symbolic.linear import tidy
from finchlite.symbolic.names import Namespace, is_identifier
from finchlite.symbolic.node import Node, contains, find, names_in, rewrite, splice
from finchlite.symbolic.statements import blocks, map_blocks, own_parts, statements

#: The name of a callback that only copies a routine's result.
FETCH = "result"


def close(tape: Any, whole: Any = None) -> None:
    """`whole` is the function, if the region is all of it."""
    region, scope = tape.region, tape.scope
    tape.region, scope.statements, mirrors, scope.mirrors = None, None, scope.mirrors, {}
    position, name = user_position(), tape.flow.function_name()
    if code := getattr(whole, "__code__", None):
        position = position_at(code.co_filename, code.co_firstlineno)
        name = code.co_name if is_identifier(code.co_name) else name
    history, block = tape.history, Block(region, name, position)
    read = mentioned(region.statements) - region.defined.keys() if history.is_recording else ()
    definition = step(map(history.input, sorted(read)), block)
    with history.writing(region.written, definition) as block.renamed:
        tape.body.append(lambda used: _lines(tape, region, used, name, position))
    for own in region.defined:
        history.define(own, definition)
    live = [x for x in tape.memory.live if x._name and not x._origin]
    # A name now has the very array that it would have in Python.
    for array in live:
        own, choices = array._name, mirrors.get(array._name, ())
        if own in region.swapped:
            text = f"({', '.join(region.swapped)})[{region.swapped[own]}]"
        elif choices:
            text = (
                "".join(
                    f"{tape.memory.view_text(x._held)} if {tape.outputs.real(flag)} else "
                    for flag, x in choices
                )
                + own
            )
        else:
            continue
        for other in (*region.swapped, *(x._base._name for _, x in choices)):
            tape.sources[other].memory = OUTSIDE
        source = Source(OUTSIDE, True, is_guarded=False)
        old = array._contents
        tape.memory.place(array, tape.assign(text), source, old.strides)
        history.define(array._name, old)
    if region.swapped:
        tape.written.add(OUTSIDE)


def _lines(
    tape: Any, region: Region, used: set[str], name: str, position: Position | None
) -> list[str]:
    start = [assign(Variable(x), Literal(n)) for n, x in enumerate(region.swapped.values())]
    results = [x for x in region.defined if x in used and x not in region.objects]
    body = _needed(_filled((*start, *region.statements)), region, results)
    if not body:
        return []
    numbers = sorted({x.number for x in find(body, Invoke)})
    body = rewrite(
        body, lambda x: x.replace(number=numbers.index(x.number)) if isinstance(x, Invoke) else None
    )
    program, inputs = _Freezer(tape, region).program(name, body, results, position)
    lines = [f"{x} = None" for x in region.objects]
    functions = [tape.variable() for _ in numbers]
    for function, number in zip(functions, numbers, strict=True):
        parameters, own = region.callbacks[number]
        assigned = [x for x in region.objects if any(line.startswith(f"{x} =") for line in own)]
        lines += [
            f"def {function}({parameters}):",
            *(f"    {x}" for x in [*(f"nonlocal {x}" for x in assigned), *own]),
        ]
    call = f"{tape.constant(program)}.run([{', '.join(inputs)}], [{', '.join(functions)}], options)"
    lines.append(f"[{', '.join(results)}] = {call}")
    kinds = {x: type(tape.values[x]) for x in results if x in tape.values}
    kinds |= dict.fromkeys({*region.swapped.values()} & {*results}, int)
    return lines + [
        f"{x} = {x}.item()" for x, kind in kinds.items() if not issubclass(kind, np.generic)
    ]


def frozen(
    tape: Any, region: Region, name: str, results: list[str], position: Position | None
) -> tuple[NativeProgram, list[str]]:
    """The program that gives these variables, and the variables that it takes."""
    body = _needed(_filled(region.statements), region, results)
    return _Freezer(tape, region).program(name, body, results, position)


def mentioned(body: Iterable[Statement]) -> set[str]:
    """The variables of some statements of a region."""
    filled = _filled(body)
    terms = [x for node in statements(filled) if isinstance(node, Compute) for x in node.work.terms]
    return {x for x in (*names_in(filled), *_read_by(terms)) if VARIABLE.fullmatch(x)}


def _filled(body: Iterable[Statement]) -> Body:
    return splice(
        _filled(x.later.statements) if isinstance(x, Hole) else map_blocks(x, _filled) for x in body
    )


def _read_by(terms: list[Term]) -> set[str]:
    tokens = {x.token for x in ordered(terms) if isinstance(x, Input) and x.is_traced}
    return {*map(str, tokens), *size_names(terms)}


def _base(view: Term) -> str:
    return str(view.token) if isinstance(view, Input) else _base(view.operands[0])


def _needed(body: Body, region: Region, results: list[str]) -> Body:
    """Without the statements that neither a result nor an effect depends on."""
    needed, size = {*results}, -1

    def matters(names: Iterable[str]) -> bool:
        return any(x in needed or x not in region.defined for x in names)

    def kept(node: Statement) -> Statement | Body:
        if isinstance(node, Compute):
            store, defined = node.work.store, node.work.defined
            work = Work(
                {x: y for x, y in defined.items() if x.token in needed},
                store if store and matters([_base(store[0])]) else None,
            )
            needed.update(_read_by(work.terms))
            return node.replace(work=work) if work.terms else ()
        node = map_blocks(node, lambda inner: splice([*map(kept, inner[::-1])][::-1]))
        match node:
            case Update():
                is_kept = matters([node.variable.name]) or contains(node, Wrapped)
            case Declare(tensor):
                is_kept = tensor.name in needed
            case Invoke(name, _, _, writes):
                is_kept = name != FETCH or matters(names_in(writes))
            case Swap():
                is_kept = matters(node.names)
            case Loop() if node.is_while:
                is_kept = True
            case _:
                is_kept = not blocks(node) or any(blocks(node))
        if isinstance(node, Loop) and node.is_while and not node.body:
            return node.replace(body=(If(TRUE, ()),))
        if is_kept:
            needed.update(names_in(own_parts(node)))
        return node if is_kept else ()

    while size != (size := len(needed)):
        result = splice([*map(kept, body[::-1])][::-1])
    return result


class _Freezer:
    """Makes a program that holds nothing of the trace, and has the user's names."""

    def __init__(self, tape: Any, region: Region) -> None:
        self.tape, self.region, self.names = tape, region, Namespace(["fl", "np", "math"])
        self.renamed: dict[str, Variable] = {}
        self.extents: dict[Expression, Extent] = {}
        self.inputs: dict[Term, Term] = {}
        self.sizes: set[str] = set()

    def variable(self, name: str) -> Variable:
        if name not in self.renamed:
            is_size, source = Variable(name) in self.tape.solver.small, self.tape.sources.get(name)
            default = (
                "n"
                if is_size
                else "t"
                if name in self.region.defined
                else "x"
                if not source or source.memory
                else "c"
            )
            label = self.region.labels.get(name, default).strip("_")
            self.renamed[name] = self.names.variable(label if is_identifier(label) else default)
        return self.renamed[name]

    def spelled(self, node: Any) -> Any:
        node = substitute(node, self.tape.solver.aliases)
        order = dict.fromkeys(x.name for x in find(node, Variable) if VARIABLE.fullmatch(x.name))
        return substitute(node, {name: self.variable(name) for name in order})

    def extent(self, size: Symbolic) -> Any:
        solver = self.tape.solver
        if solver.is_early(size.form) and estimate(size) in (0, 1) and solver.is_fixed(size.form):
            return estimate(size)
        value = tidy(self.spelled(size.form.expression(None)))
        if isinstance(value, Literal):
            return value.value
        self.sizes |= value.names
        return self.extents.setdefault(
            value, Extent(f"s{len(self.extents)}", max(estimate(size), 2), {})
        )

    def input(self, old: Input) -> Term:
        (new,) = instantiated([old], self.extent, {})
        if (not old.is_traced and not hasattr(old.value, "shape")) or isinstance(
            old.value, np.generic
        ):
            return new
        name = str(old.token) if old.is_traced else self.tape.constant(old.value)
        is_scalar = old.is_traced and self.tape.sources[name].memory is None
        term = Input(None, old.type if is_scalar else (), new.shape, old.type)
        term.token, term.is_traced, term.has_sparse = self.variable(name).name, True, old.has_sparse
        term.strides = (
            tuple(abs(x) * (n != 1) for x, n in zip(old.strides, new.shape, strict=False))
            if name not in self.region.defined
            else old.strides
        )
        return term

    def work(self, work: Work) -> Work:
        for term in ordered(work.terms):
            if isinstance(term, Input) and term not in self.inputs:
                self.inputs[term] = self.input(term)
        terms: list[Any] = instantiated(work.terms, self.extent, self.inputs, stretches=False)
        length = len(work.defined)
        return Work(
            dict(zip(terms[:length], terms[length:], strict=False)),
            (terms[-2], terms[-1]) if work.store else None,
        )

    def statement(self, node: Statement) -> Statement:
        if isinstance(node, Compute):
            return node.replace(work=self.work(node.work))
        node = node.with_children(
            [
                x if isinstance(x, Statement) else rewrite(self.spelled(x), _tidied)
                for x in node.children
            ]
        )
        self.sizes |= names_in(find(own_parts(node), Range))
        return map_blocks(node, lambda inner: tuple(map(self.statement, inner)))

    def program(
        self, name: str, body: Body, results: list[str], position: Position | None
    ) -> tuple[NativeProgram, list[str]]:
        """And the variables of the replay that it takes."""
        tape = self.tape
        body = (
            *map(self.statement, body),
            Return(tuple(map(self.variable, results)), position=position),
        )
        given = [x for x in self.renamed if x not in self.region.defined]

        def is_extent(name: str) -> bool:
            is_size = Variable(name) in tape.solver.small and self.renamed[name].name in self.sizes
            return is_size and (
                name in tape.solver.sizes or (tape.is_early([name]) and tape.test(f"{name} >= 0"))
            )

        extents = list(filter(is_extent, given))
        given = [*(x for x in given if x not in extents), *extents]
        parameters = tuple(map(self.variable, given))
        function = Function(
            self.names.fresh(name),
            parameters,
            body[: None if results else -1],
            extent_count=len(extents),
            position=position,
        )
        tensors = {
            self.renamed[x].name for x in given if x not in tape.sources or tape.sources[x].memory
        }
        return NativeProgram(
            function,
            {x.text: y for y, x in self.extents.items()},
            tensors,
            list(self.inputs.values()),
        ), given


def _tidied(node: Node) -> Node | None:
    if isinstance(node, Access):
        return node.replace(indices=list(map(tidy, node.indices)))
    return node.with_children(list(map(tidy, node.children))) if isinstance(node, Range) else None
