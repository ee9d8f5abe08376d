"""Give a scalar a new variable where an assignment would change its type.

    v = x[0]                              v = x[0]
    r = v % 2                             r = v % 2
    v = v / 2                             v_2 = v / 2

A variable has one type, the promotion of all that is assigned to it. That suits an accumulator, but
on the left it would make `r` a float.
"""

from collections.abc import Callable, Collection

from finchlite.algebra import ops
from finchlite.algebra.ftypes import NumberFType, promote
from finchlite.notation.nodes import Function, Loop, Unset, Update, assign
from finchlite.notation.queries import assigned_scalars, defined_after, mutable_scalars, values_read
from finchlite.symbolic.expressions import Body, Call, If, Statement, Variable, substitute
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import find, names_in

#: For each scalar, the variable that has its present value.
Versions = dict[str, Variable]


def split_variables(
    function: Function, types_in: Callable[[Function], dict[str, NumberFType]]
) -> Function:
    """The function is elaborated. Scalars whose type never changes are left as they are."""
    # Branches that stand for jumps cannot be followed, so what is first unset stays one variable.
    unset = names_in(x for x in find(function, Update) if isinstance(x.value, Unset))
    if not (
        scalars := (mutable_scalars(function) - unset) & assigned_scalars(function.body).keys()
    ):
        return function
    trial = _Splitter(function, scalars)
    types = types_in(trial.function)

    def changes_type(name: str) -> bool:
        versions = [x for x in trial.versions[name] if x in types]
        widest = types[versions[0]]
        for version in versions:
            widest = promote(widest, types[version])
        return any(types[x] != widest for x in versions if x in trial.read)

    changing = set(filter(changes_type, scalars))
    return _Splitter(function, changing).function if changing else function


class _Splitter:
    """Puts these scalars in single assignment form, with copies where branches and loops join."""

    def __init__(self, function: Function, scalars: Collection[str]) -> None:
        self.scalars, self.names = scalars, Namespace(function.names)
        given = {p.name: p for p in function.parameters if p.name in scalars}
        self.versions: dict[str, list[str]] = {x: [x] if x in given else [] for x in scalars}
        #: The versions that the program's own statements read.
        self.read: set[str] = set()
        self.function = function.replace(body=self.block(function.body, given))

    def new(self, name: str) -> Variable:
        variable = self.names.variable(name) if self.versions[name] else Variable(name)
        self.versions[name].append(variable.name)
        return variable

    def renamed(self, node: Statement, current: Versions) -> Statement:
        result = substitute(node, current)
        self.read |= result.names
        return result

    def block(self, body: Body, current: Versions) -> Body:
        done: list[Statement] = []
        for node in body:
            match node:
                case Update(Variable(name) as target, op, value) if name in self.scalars:
                    value = value if op is ops.overwrite else Call(op, (target, value))
                    value = substitute(value, current)
                    self.read |= value.names
                    current[name] = self.new(name)
                    done.append(assign(current[name], value, position=node.position))
                case Loop() | If():
                    done += self.compound(node, current)
                case _:
                    done.append(self.renamed(node, current))
        return tuple(done)

    def compound(self, node: Loop | If, current: Versions) -> Body:
        """A scalar that outlives a loop or a branch has one variable at all their ends."""
        assigned = [x for x in assigned_scalars((node,)) if x in self.scalars]
        after = defined_after(node, frozenset(current))
        joined = {x: self.new(x) for x in assigned if x in after}
        copies = [
            assign(variable, current[x], position=node.position)
            for x, variable in joined.items()
            if x in current
        ]
        before = current.copy()
        current |= joined
        inside = current if isinstance(node, Loop) else before
        scalars = self.scalars
        if isinstance(node, Loop):  # an accumulator stays whole, so that it is still a reduction
            self.scalars = {*scalars} - (joined.keys() - values_read(node.body))

        def branch(body: Body) -> Body:
            own = inside.copy()
            body = self.block(body, own)
            ends = (
                assign(v, own[x], position=node.position) for x, v in joined.items() if own[x] != v
            )
            return (*body, *ends)

        if isinstance(node, Loop):
            header = self.renamed(node.replace(body=()), before)
            loop = header.replace(body=branch(node.body))
            self.scalars = scalars
            return *copies, loop
        header = self.renamed(node.replace(then=(), otherwise=()), before)
        return (header.replace(then=branch(node.then), otherwise=branch(node.otherwise)),)
