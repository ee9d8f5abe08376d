"""From a notation function to the function that computes its gradients."""

from collections.abc import Collection, Sequence
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT32, INT64, FType, TensorFType
from finchlite.errors import GradientError
from finchlite.gradients.formulas import gradient_type
from finchlite.gradients.loops.adjoints import Adjoints
from finchlite.gradients.loops.liveness import Names, pruned
from finchlite.gradients.loops.preparing import (
    WITH_DERIVATIVE,
    every_element,
    positioned,
    prepared,
    with_own_names,
)
from finchlite.gradients.loops.reversal import Reversal
from finchlite.gradients.loops.saving import BACKWARD, Saver
from finchlite.notation.dtypes import Typing
from finchlite.notation.elaborate import elaborate
from finchlite.notation.nests import loops_over
from finchlite.notation.nodes import Access, Agree, Declare, Function, Return, Size, Update, assign
from finchlite.notation.queries import assigned_scalars, written_tensors
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Cast,
    Expression,
    Literal,
    Statement,
    Variable,
    call,
    constant,
    substitute,
)
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, find, names_in, rewrite
from finchlite.symbolic.statements import map_blocks


def reversed_function(
    function: Function,
    ftypes: Sequence[FType],
    sparse: Collection[str],
    sources: Sequence[Variable],
    outputs: Sequence[Variable | int],
) -> tuple[Function, set[str]]:
    """The gradients of some parameters, from those of some results or written parameters.

    It takes the gradient of each output, then for each sparse source its entries numbered from 1
    and their count, and then the function's own arguments, which it leaves as they are.
    With the function come the names of its parameters that are tensors.
    """
    function = elaborate(function, ftypes)
    names = Namespace(function.names)
    function, ftypes = _with_objective(function, ftypes, sparse, outputs, names)
    function = prepared(function, ftypes, sparse)
    typing, names = Typing(function, ftypes), Namespace(function.names)
    (objective,) = function.body[-1].children
    numbers = {x.name: names.variable(f"{x}_number") for x in sources if x.name in sparse}
    counts = {x: names.variable(f"{x}_count") for x in numbers}
    for name, number in numbers.items():
        typing.add_tensor(number, INT64, typing.ranks[name])
    adjoints = Adjoints(function, typing, names, [x.name for x in sources], objective.name, numbers)
    for node in find(function, Declare):
        if node.tensor.name in adjoints.of and not getattr(
            node.format, "is_dense", node.format in (None, "dense")
        ):
            raise GradientError(
                f"the gradient of the sparse tensor {node.tensor} would be dense; compute it with "
                "an array expression instead",
                node.position,
            )
    start: list[Statement] = []
    for name, own in adjoints.of.items():
        if name not in typing.ranks:
            start.append(assign(own, constant(int(name == objective.name), typing.types[own.name])))
        elif Variable(name) in function.parameters:
            shape: Any = tuple(Size(Variable(name), axis) for axis in range(typing.ranks[name]))
            shape = (counts[name] + 1,) if name in counts else shape
            start.append(Declare(own, adjoints.zero(name), shape, typing.types[own.name], "dense"))
    for name, number in numbers.items():
        sizes = ((Size(number, a), Size(Variable(name), a)) for a in range(typing.ranks[name]))
        start += (Agree(*pair) for pair in sizes)
    results = tuple(adjoints.of[x.name] for x in sources)
    extra = [x for name in numbers for x in (numbers[name], counts[name])]
    body = Reversal(adjoints, Saver(function, typing, names)).block(function.body[:-1], Names())
    body = rewrite((*start, *body), _as_first_operand)
    body = pruned(_without_added_zeros(body, names_in(adjoints.of.values())), names_in(results))[0]
    body = positioned((*body, Return(results)), function)
    seeds, given = function.parameters[: len(outputs)], function.parameters[len(outputs) :]
    result = Function(
        function.name + BACKWARD,
        (*seeds, *extra, *given),
        body,
        extent_count=function.extent_count,
        position=function.position,
    )
    return with_own_names(result), {x.name for x in result.parameters} & typing.ranks.keys()


def _with_objective(
    function: Function,
    ftypes: Sequence[FType],
    sparse: Collection[str],
    outputs: Sequence[Any],
    names: Namespace,
) -> tuple[Function, list[FType]]:
    """A function that writes only copies, and gives the sum of the outputs times their gradients.

    An output is a parameter, or the number of a result.
    """
    typing, results = Typing(function, ftypes), function.result.values if function.result else ()
    outputs = [results[x] if isinstance(x, int) else x for x in outputs]
    body, objective = function.body[: -1 if results else None], names.variable("objective")
    start: list[Statement] = []
    end: list[Statement] = [assign(objective, constant(0, FLOAT32))]
    seeds: dict[Variable, FType] = {}
    for output in outputs:
        rank = typing.ranks.get(output.name) if isinstance(output, Variable) else None
        seed, ftype = names.variable("seed"), gradient_type(typing.type_of(output))
        seeds[seed] = ftype if rank is None else TensorFType(ftype.dtype, rank)
        at, loops = every_element(seed, rank or 0, names)
        a, b = (x if rank is None else Access(x, at, is_in_range=True) for x in (output, seed))
        end += loops_over(loops, Update(objective, ops.add, call(ops.real, Cast(a, ftype) * b)))
    copies: dict[str, Expression] = {}
    for source in (x for x in function.parameters if x.name in written_tensors(body)):
        if source.name in sparse:
            raise GradientError(
                f"{function.name} updates the sparse tensor {source} in place, which has no "
                "derivative; return a new one from an array expression instead",
                function.position,
            )
        copies[source.name] = copy = names.variable(f"{source}_own")
        at, loops = every_element(source, typing.ranks[source.name], names)
        start.append(
            Declare(copy, None, tuple(n for _, n in loops), typing.types[source.name], "dense")
        )
        start += loops_over(loops, assign(Access(copy, at), Access(source, at)))
    body = *start, *substitute((*body, *end), copies), Return(objective)
    function = function.replace(
        parameters=(*seeds, *function.parameters), body=positioned(body, function)
    )
    return function, [*seeds.values(), *ftypes]


def _as_first_operand(node: Node) -> Node | None:
    return node.operands[0] if isinstance(node, Call) and node.op is WITH_DERIVATIVE else None


def _without_added_zeros(body: Body, gradients: Names) -> Body:
    """`g = 0; g += x` becomes `g = x`, which later passes can see through."""
    zeros: set[str] = set()
    done: list[Statement] = []
    for node in body:
        if isinstance(node, Update) and node.op is ops.add and node.variable.name in zeros:
            node = node.replace(op=ops.overwrite)
        zeros -= assigned_scalars((node,)).keys()
        match node:
            case Update(Variable(name), ops.overwrite, Literal(0)) if name in gradients:
                zeros.add(name)
        done.append(map_blocks(node, lambda x: _without_added_zeros(x, gradients)))
    return tuple(done)
