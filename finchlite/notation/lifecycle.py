"""Infer where each tensor changes between being updated and being read.

    T = fl.declare(0)                     T = fl.declare(0)
    for i in ...: T[i] += x[i]            for i in ...: T[i] += x[i]
    for i in ...: y[i] = T[i]             fl.freeze(T)
                                          fl.thaw(y)
                                          for i in ...: y[i] = T[i]
                                          fl.freeze(y)

A tensor changes state only in a block that declares or resets it. A statement that both reads and
updates it sees it thawed.
"""

from finchlite.notation.nodes import Access, Declare, Freeze, Function, Loop, Reset, Return, Thaw
from finchlite.notation.queries import used_whole, written_tensors
from finchlite.symbolic.expressions import Body, If, Statement, Variable
from finchlite.symbolic.node import find


def infer_lifecycle(function: Function) -> Function:
    return function.replace(body=_block(function.body, [p.name for p in function.parameters]))


def _block(body: Body, parameters: list[str]) -> Body:
    thawed = dict.fromkeys(parameters, False)
    result: list[Statement] = []
    borrowed: set[str] = set()

    def change(names: set[str], state: bool, cause: Statement) -> None:
        for name in thawed:
            if name in names and thawed[name] != state:
                thawed[name] = state
                result.append((Thaw if state else Freeze)(Variable(name), position=cause.position))

    for statement in body:
        written = written_tensors((statement,))
        read = {access.base.name for access in find(statement, Access)} - written
        read |= used_whole((statement,)) - written
        if isinstance(statement, Return):
            read |= {*parameters, *statement.names}
        change(read, False, statement)
        if isinstance(statement, Declare | Reset):
            if isinstance(statement, Reset) and statement.tensor.name not in thawed:
                borrowed.add(statement.tensor.name)
            thawed[statement.tensor.name] = True
        change(written, True, statement)
        if isinstance(statement, Loop):
            statement = statement.replace(body=_block(statement.body, []))
        elif isinstance(statement, If):
            statement = statement.replace(
                then=_block(statement.then, []), otherwise=_block(statement.otherwise, [])
            )
        result.append(statement)
    if body:
        change(set(parameters), False, body[-1])
        change(borrowed, True, body[-1])
    return tuple(result)
