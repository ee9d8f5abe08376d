"""Lower a whole kernel: its parameters, the tensors that its caller makes, and its results."""

from dataclasses import dataclass
from functools import cached_property

from finchlite.algebra.ftypes import FType
from finchlite.assembly import nodes as assembly
from finchlite.assembly.checker import RESERVED
from finchlite.errors import Position
from finchlite.lowering.builder import Builder
from finchlite.lowering.protocol import StorageFType
from finchlite.lowering.range_checks import check_first
from finchlite.lowering.statements import StatementLowering
from finchlite.lowering.unfurl import is_arithmetic
from finchlite.notation.nodes import Declare, Function
from finchlite.notation.queries import assigned_scalars, mutable_scalars, written_tensors
from finchlite.symbolic.expressions import Expression, Variable, substitute
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import find, names_in, walk


@dataclass(frozen=True)
class Output:
    """A returned tensor whose shape follows from the arguments, so that the caller can make it."""

    name: str
    ftype: StorageFType
    shape: tuple[Expression, ...]
    position: Position | None


@dataclass(frozen=True)
class Lowered:
    """An assembly function, and how to call it.

    It takes the fields of each argument, then those of each output. It returns the fields of a
    value of each FType in `returned`. The kernel's `results` are indices into those three lists,
    laid end to end.
    """

    function: assembly.Function
    outputs: tuple[Output, ...]
    returned: tuple[FType, ...]
    results: tuple[int, ...]

    @cached_property
    def size_names(self) -> frozenset[str]:
        """The parameters that the shapes of the outputs depend on."""
        return names_in(size for output in self.outputs for size in output.shape)


def lower(function: Function) -> Lowered:
    """Lower a typed function whose lifecycle is explicit."""
    names = Namespace([*function.names, *RESERVED])
    clashes = {v.name: v for v in find(function, Variable) if v.name in RESERVED}
    function = substitute(
        function, {name: names.variable(name, v.type) for name, v in clashes.items()}
    )
    code = Builder(names, mutable_scalars(function))
    code.position = function.position
    lowering, written = StatementLowering(code, function), written_tensors(function.body)
    parameters: list[Variable] = []
    values: list[Expression] = []

    def take(variable: Variable) -> None:
        values.append(variable)
        if not isinstance(variable.type, StorageFType):
            parameters.append(variable)
            return
        view = variable.type.parameter(code, variable.name, variable.name in written)
        lowering.views[variable.name] = view
        parameters.extend(view.fields)  # type: ignore[arg-type]
        if variable.name in code.mutable:  # it is swapped
            code.mutable |= names_in(view.fields)
        code.facts = code.facts.with_sizes(*(size for size in view.shape if size.names))

    for parameter in function.parameters:
        take(parameter)
    code.facts = code.facts.with_sizes(*function.extents)
    body = function.body[: -1 if function.result else None]
    for name in lowering.views:
        body = lowering.opened(body, name)
    results = function.result.values if function.result else ()
    known = {p.name for p in parameters} - assigned_scalars(function.body).keys() - code.mutable
    outputs = []
    for declare in body:
        if (
            isinstance(declare, Declare)
            and declare.tensor in results
            and _is_known(declare, known)
            and declare.tensor.name not in code.mutable
        ):
            tensor = declare.tensor
            outputs.append(Output(tensor.name, tensor.type, declare.shape, declare.position))  # type: ignore[arg-type]
            lowering.provided.add(tensor.name)
            take(tensor)
    lowering.block(body)

    code.position = function.result.position if function.result else None
    fields: list[Expression] = []
    returned: list[FType] = []
    for result in results:
        is_tensor = isinstance(result.type, StorageFType)
        if result in values and (is_tensor or result not in function.parameters):
            continue
        values.append(result)
        returned.append(result.type)
        fields += lowering.views[str(result)].fields if is_tensor else [lowering.closed(result)]
    if fields:
        code.emit(assembly.Return(tuple(fields)))
    lowered = assembly.Function(
        function.name, tuple(parameters), tuple(code.body), position=function.position
    )
    places = {value: place for place, value in enumerate(values)}
    return Lowered(
        check_first(lowered), tuple(outputs), tuple(returned), tuple(places[r] for r in results)
    )


def _is_known(declare: Declare, known: set[str]) -> bool:
    """Whether the caller can make a tensor, its shape being plain arithmetic on the parameters."""
    assert isinstance(declare.shape, tuple)
    return (
        declare.tensor.type.is_preallocated
        and all(size.names <= known for size in declare.shape)
        and all(map(is_arithmetic, walk(declare.shape)))
    )
