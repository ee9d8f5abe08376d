"""The reference interpreter: it runs notation literally, one element at a time, on NumPy arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import (
    FType,
    TensorFType,
    convert,
    element_type,
    fits,
    is_scalar,
    scalar_ftype,
)
from finchlite.errors import (
    RUNTIME_ERRORS,
    ArgumentError,
    BoundsError,
    DomainError,
    FormatError,
    InternalError,
    NotationError,
    RangeError,
    ShapeError,
    UnsupportedError,
    filled,
)
from finchlite.notation import messages, unstored
from finchlite.notation.checker import check
from finchlite.notation.dtypes import Typing
from finchlite.notation.elaborate import elaborate
from finchlite.notation.lifecycle import infer_lifecycle
from finchlite.notation.nodes import (
    Access,
    Agree,
    Assert,
    Conditional,
    Declare,
    Freeze,
    Function,
    Invoke,
    Loop,
    Narrow,
    Padded,
    Range,
    Reset,
    Return,
    Size,
    Stored,
    Swap,
    Thaw,
    Update,
    Wrapped,
)
from finchlite.notation.queries import written_tensors
from finchlite.notation.user_operator import UserOperator
from finchlite.notation.widening import widen
from finchlite.symbolic.callbacks import call_back
from finchlite.symbolic.evaluate import RESULT, Closure, Environment, Evaluator
from finchlite.symbolic.expressions import TRUE, Call, Statement, Variable
from finchlite.symbolic.limits import refusing_deep_programs
from finchlite.symbolic.node import Node
from finchlite.symbolic.syntax import BY_OPERATOR


@refusing_deep_programs()
def interpret(function: Function, *arguments: Any) -> Any:
    """Run a notation function on NumPy arrays and scalars, without compiling it."""
    check(function)
    if not function.is_current:
        raise UnsupportedError(messages.outdated(function.name), function.position)
    names = [parameter.name for parameter in function.parameters]
    given = function.current_defaults | dict(zip(names, arguments, strict=False))
    if len(arguments) > len(names) or given.keys() != set(names):
        raise ArgumentError(f"{function.name} takes {len(names)} arguments, not {len(arguments)}")
    values = [x if is_scalar(x := given[name]) else np.asarray(x) for name in names]
    ftypes: list[FType] = [
        TensorFType(element_type(x.dtype), x.ndim) if isinstance(x, np.ndarray) else scalar_ftype(x)
        for x in values
    ]
    function = elaborate(function, ftypes)
    function = infer_lifecycle(widen(function, Typing(function, ftypes)))
    written = written_tensors(function.body)
    for name, value in zip(names, values, strict=True):
        if name in written and not value.flags.writeable:
            raise FormatError(f"{name} is read-only, but {function.name} writes to it")
    # As in compiled code, an input keeps its values while an output that overlaps it is written.
    values = [
        x if name in written or is_scalar(x) else x.copy()
        for name, x in zip(names, values, strict=True)
    ]
    results = [x[()] if not x.ndim else x for x in run(Typing(function, ftypes).typed(), values)]
    if function.result is None:
        return None
    return tuple(results) if isinstance(function.result.value, tuple) else results[0]


def run(
    function: Function, arguments: Sequence[Any], stored: Mapping[str, np.ndarray] | None = None
) -> tuple[Any, ...]:
    """Run a typed function. It gives a tuple of arrays and scalars.

    `stored` has, for each sparse parameter, a mask of the elements that its format stores.
    """
    environment: Environment = {RESULT: ()}
    for parameter, value in zip(function.parameters, arguments, strict=True):
        is_tensor = isinstance(parameter.type, TensorFType)
        environment[parameter.name] = (
            _Tensor(value) if is_tensor else convert(value, parameter.type.dtype)
        )
    for name, mask in (stored or {}).items():
        environment[name].stored, environment[name].is_given = mask, True
    (_SparseInterpreter if stored else _Interpreter)().run(function.body, environment)
    return tuple(x.array if isinstance(x, _Tensor) else x for x in environment[RESULT])


class _Tensor:
    def __init__(self, array: np.ndarray, *, frozen: bool = True) -> None:
        self.array = array
        self.frozen = frozen
        #: Which elements have no value yet, if it was declared without one.
        self.unset: np.ndarray | None = None
        #: Which elements its format stores, if it is sparse.
        self.stored: np.ndarray | None = None
        #: Whether it is a sparse argument, which takes no new entries.
        self.is_given = False

    def lacks(self, indices: tuple[Any, ...]) -> bool:
        is_inside = all(0 <= i < n for i, n in zip(indices, self.array.shape, strict=True))
        return self.stored is not None and is_inside and not self.stored[indices]

    def checked(self, indices: tuple[Any, ...], name: str) -> tuple[Any, ...]:
        for axis, (index, size) in enumerate(zip(indices, self.array.shape, strict=True)):
            if not 0 <= index < size:
                raise BoundsError(filled(messages.out_of_range(name, axis), (index, size)))
        return indices

    def read(self, indices: tuple[Any, ...], name: str) -> Any:
        value = self.array[self.checked(indices, name)]
        if self.unset is not None and self.unset[indices]:
            raise NotationError(f"an element of {name} is read before it has a value")
        return value

    def write(self, indices: Any, value: Any) -> None:
        if self.frozen:
            raise InternalError("a frozen tensor is updated")
        self.array[indices] = value
        if self.unset is not None:
            self.unset[indices] = False


class _Interpreter(Evaluator):
    def expression(self, node: Node) -> Closure | None:
        match node:
            case Size(Variable(name), axis):
                return lambda environment: np.int64(environment[name].array.shape[axis])
            case Stored(Variable(name)):
                return lambda environment: np.int64(environment[name].array.size)
            case Wrapped():
                parts = self.several(node.children)

                def wrapped(environment: Environment) -> Any:
                    index, size = parts(environment)
                    if not -size <= index < size:
                        raise BoundsError(filled(messages.OUTSIDE, (index, size)))
                    return index % size

                return wrapped
            case Access(Variable(name), indices):
                where = self.several(indices)
                if node.is_in_range:  # as in NumPy, a jit function may read what it has not set
                    return lambda x: x[name].array[x[name].checked(where(x), name)]
                return lambda environment: environment[name].read(where(environment), name)
            case Access(Padded(Variable(name), value), indices):
                where, padding = self.several(indices), self.closure(value)

                def padded(environment: Environment) -> Any:
                    tensor, at = environment[name], where(environment)
                    if all(0 <= i < n for i, n in zip(at, tensor.array.shape, strict=True)):
                        return convert(tensor.read(at, name), value.type.dtype)
                    return padding(environment)

                return padded
            case Conditional():
                test, then, otherwise = map(self.closure, node.children)
                return lambda environment: (then if test(environment) else otherwise)(environment)
            case Narrow(Call(op, operands) as value, ftype) if value.type == ftype:
                inner, estimate = self.closure(value), self.several(operands)

                def exact(environment: Environment) -> Any:
                    result, (a, b) = inner(environment), map(int, estimate(environment))
                    if op in (ops.pow, ops.bitwise_left_shift):
                        b = min(max(b, 0), 64 + b % 2)
                    if BY_OPERATOR[op].python(a, b) != int(result):
                        raise RangeError(messages.TOO_LARGE)
                    return result

                return exact
            case Narrow(value, ftype):
                inner = self.closure(value)

                def narrow(environment: Environment) -> Any:
                    number = inner(environment)
                    if value.type.kind == "f" and not abs(float(number)) < 2.0**63:
                        raise RangeError(messages.TOO_LARGE)
                    if not fits(integer := int(number), ftype.dtype):
                        raise RangeError(filled(messages.does_not_fit(ftype), [integer]))
                    return ftype.dtype.type(integer)

                return narrow
            case Call(UserOperator(definition=definition), operands):
                values, body = self.several(operands), self.block(definition.body)
                names = [parameter.name for parameter in definition.parameters]

                def called(environment: Environment) -> Any:
                    body(frame := dict(zip(names, values(environment), strict=True)))
                    return frame[RESULT][0]

                return called
            case Call(ops.pow, (_, exponent) as operands) if exponent.type.kind == "i":
                values = self.several(operands)

                def power(environment: Environment) -> Any:
                    base, count = values(environment)
                    if count < 0:
                        raise DomainError(filled(messages.NEGATIVE_POWER, [count]))
                    return np.power(base, count)

                return power
        return None

    def statement(self, node: Statement) -> Closure | None:
        match node:
            case Update(target, op, value):
                new = self.closure(value if op is ops.overwrite else Call(op, (target, value)))
                name = node.variable.name
                if isinstance(target, Variable):
                    return lambda environment: environment.__setitem__(name, new(environment))
                where = self.several(target.indices)

                def update(environment: Environment) -> None:
                    tensor, result = environment[name], new(environment)
                    tensor.write(tensor.checked(where(environment), name), result)

                return update
            case Loop(Variable(name), Range(start, stop, step), statements):
                bounds, guard = self.several((start, stop)), node.guard
                test = self.closure(guard.condition if guard else TRUE)
                body = self.block(guard.then if guard else statements)

                def loop(environment: Environment) -> None:
                    for index in range(*bounds(environment), step):  # type: ignore[call-overload]
                        if not test(environment):
                            break
                        environment[name] = np.int64(index)
                        body(environment)

                return loop
            case Declare():
                return self.declaration(node)
            case Reset(Variable(name), value):
                new = self.closure(value)

                def reset(environment: Environment) -> None:
                    result = new(environment)
                    environment[name].frozen = False
                    environment[name].write(..., result)

                return reset
            case Freeze(Variable(name)) | Thaw(Variable(name)):
                frozen = isinstance(node, Freeze)
                return lambda environment: setattr(environment[name], "frozen", frozen)
            case Agree(left, right):
                sizes = self.several((left, right))

                def agree(environment: Environment) -> None:
                    if len(set(found := sizes(environment))) > 1:
                        raise ShapeError(filled(messages.disagreement(node), found))

                return agree
            case Assert(condition, error, message, values):
                holds, details = self.closure(condition), self.several(values)

                def verify(environment: Environment) -> None:
                    if not holds(environment):
                        raise RUNTIME_ERRORS[error](filled(message, details(environment)))

                return verify
            case Swap(Variable(a), Variable(b)):
                return lambda values: values.update({a: values[b], b: values[a]})
            case Invoke(_, number):
                given = self.several(node.children)
                return lambda x: call_back(number, [getattr(y, "array", y) for y in given(x)])
            case Return():
                results = self.several(node.values)
                return lambda environment: environment.__setitem__(RESULT, results(environment))
        return None

    def declaration(self, node: Declare) -> Closure:
        assert isinstance(node.shape, tuple)
        name, sizes = node.tensor.name, self.several(node.shape)
        init = node.init and self.closure(node.init)

        def declare(environment: Environment) -> None:
            with messages.allocating(name, shape := sizes(environment)):
                array = np.empty(shape, node.tensor.type.element_type)
            tensor = _Tensor(array, frozen=False)
            if init:
                array[...] = init(environment)
            else:
                tensor.unset = np.ones(array.shape, bool)
            environment[name] = tensor

        return declare


class _SparseInterpreter(_Interpreter):
    """It also follows which values are unstored."""

    def expression(self, node: Node) -> Closure | None:
        if not (isinstance(node, Call) and node.op is ops.multiply and node.type.kind in "fc"):
            return super().expression(node)
        vanishes, product = unstored.has_unstored(node, 0, self), self._shared(node)
        zero = node.type.dtype.type(0)
        return lambda environment: zero if vanishes(environment) else product(environment)

    def statement(self, node: Statement) -> Closure | None:
        action: Any = super().statement(node)
        if isinstance(node, Update):
            return self.update(node, action)
        if not isinstance(node, Declare | Reset) or node.tensor.type.format.is_dense:
            return action

        def emptied(environment: Environment) -> None:
            action(environment)
            tensor = environment[node.tensor.name]
            tensor.stored = np.zeros(tensor.array.shape, bool)

        return emptied

    def update(self, node: Update, action: Closure) -> Closure:
        target, op, value = node.target, node.op, node.value
        new = value if op is ops.overwrite else Call(op, (target, value))
        is_unstored, is_skipped = unstored.is_unstored(new, self), None
        if op in (ops.minimum, ops.maximum) and isinstance(value, Call) and value.op is ops.add:
            is_skipped = unstored.has_unstored(value, op.identity(value.type.dtype), self)
        where = self.several(getattr(target, "indices", ()))
        keeps_fill = unstored.keeps_fill(new, self)

        def update(environment: Environment) -> None:
            if is_skipped and value.type.kind == "f" and is_skipped(environment):
                return
            tensor = environment[target.base.name] if isinstance(target, Access) else None
            if tensor and tensor.is_given and tensor.lacks(at := where(environment)):
                if not keeps_fill(environment, tensor.array[at]):
                    raise FormatError(messages.not_stored(node.variable.name))
                return
            flag = is_unstored(environment)
            action(environment)
            if isinstance(target, Variable):
                environment[unstored.flag_of(target)] = flag
            elif not flag and (mask := environment[target.base.name].stored) is not None:
                mask[where(environment)] = True

        return update
