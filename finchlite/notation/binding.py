"""Matching a program to the ranks of its arguments."""

from collections.abc import Mapping, Sequence

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FType, TensorFType
from finchlite.errors import DTypeError, NotationError, ShapeError
from finchlite.notation.messages import assigned_tensor
from finchlite.notation.nodes import (
    Access,
    CastLike,
    Declare,
    Elements,
    Function,
    Invoke,
    Padded,
    Rank,
    Reset,
    Return,
    Size,
    Stored,
    Swap,
    Update,
)
from finchlite.notation.queries import ranks
from finchlite.symbolic.expressions import Body, Expression, Literal, Statement, Variable, chain
from finchlite.symbolic.node import Node, find, rewrite


def resolve_shapes(function: Function, given: Mapping[str, int]) -> Function:
    """Spell out `shape=A.shape` and `A.shape[-1]` wherever the rank is known."""
    known = {**ranks(function), **given}
    for declare in find(function, Declare):
        if isinstance(like := declare.shape, Variable):
            name = declare.tensor.name
            if (rank := known.get(like.name, known.get(name))) is not None:
                known.setdefault(like.name, rank)
                if known.setdefault(name, rank) != rank:
                    message = (
                        f"{name} is used with {known[name]} indices, but takes its shape from "
                        f"{like.name}, which has rank {rank}"
                    )
                    raise ShapeError(message, declare.position)

    def rule(node: Node) -> Node | None:
        match node:
            case Declare(_, _, Variable(name) as like) if name in known:
                return node.replace(shape=tuple(Size(like, a) for a in range(known[name])))
            case Size(Variable(name), axis) if -known.get(name, 0) <= axis < 0:
                return node.replace(axis=axis + known[name])
            case Rank(Variable(name)) if name in known:
                return Literal(known[name])
            case Elements(Variable(name) as tensor) if name in known:
                sizes: list[Expression] = [Size(tensor, axis) for axis in range(known[name])]
                return chain(ops.multiply, sizes or [Literal(1)])
        return None

    return rewrite(function, rule)


def bind_parameters(function: Function, ftypes: Sequence[FType]) -> Function:
    """Check each use of a name against the argument it stands for.

    A tensor of rank 0 may be used as a scalar, and a scalar as `s[()]`. Both are spelled out.
    """
    given = dict(zip((p.name for p in function.parameters), ftypes, strict=True))
    known = {name: t.ndim for name, t in given.items() if isinstance(t, TensorFType)}
    function = resolve_shapes(function, known)
    declared = {declare.tensor.name for declare in find(function, Declare)}
    known = (
        dict.fromkeys(declared, 0)
        | {n: r for n, r in ranks(function).items() if n in declared}
        | known
    )
    return function.replace(body=_Binder(known).block(function.body))


class _Binder:
    def __init__(self, ranks: dict[str, int]) -> None:
        self.ranks = ranks

    def block(self, body: Body) -> Body:
        return tuple(map(self.statement, body))

    def statement(self, node: Statement) -> Statement:
        match node:
            case Update(Variable(name), ops.overwrite) if name in self.ranks:
                raise NotationError(assigned_tensor(name), node.position)
            case Update(Access(Variable(name))) | Reset(Variable(name)) if name not in self.ranks:
                raise DTypeError(
                    f"{name} is updated in place, so it must be an array", node.position
                )
            case Declare(_, _, Variable(name)):
                raise DTypeError(f"{name} is a scalar, so it has no shape", node.position)
        # These fields name a tensor, and do not read it.
        whole: list[object] = []
        if isinstance(node, Declare | Reset):
            whole = [node.tensor, getattr(node, "dtype", None)]
        elif isinstance(node, Swap | Invoke):
            whole = [value for value in node.children if isinstance(value, Variable)]
        elif isinstance(node, Return):
            whole = [value for value in node.values if isinstance(value, Variable)]

        def bound(child: Node) -> Node:
            if isinstance(child, Statement):
                return self.statement(child)
            return child if any(child is x for x in whole) else self.expression(child, node)

        return node.with_children(list(map(bound, node.children)))

    def expression(self, root: Node, statement: Statement) -> Node:
        def checked(node: Node) -> Node | None:
            match node:
                case Variable(name) if self.ranks.get(name):
                    message = f"{name} has rank {self.ranks[name]}, but is used without indices"
                    raise ShapeError(message, statement.position)
                case Variable(name) if name in self.ranks:
                    return Access(node, ())
                case Size(Variable(name), axis):
                    if not 0 <= axis < (rank := self.ranks.get(name, 0)):
                        message = f"{name} has rank {rank}, so it has no axis {axis}"
                        raise ShapeError(message, statement.position)
                    return node
                case Rank(Variable(name)) | Elements(Variable(name)):
                    message = f"{name} has no known shape here; declare it with shape="
                    raise ShapeError(message, statement.position)
                case Stored(Variable(name)):
                    if name not in self.ranks:
                        raise DTypeError(
                            f"{name} is a scalar, so it has no nnz", statement.position
                        )
                    return node
                case CastLike(value):
                    return node.replace(value=self.expression(value, statement))
                case Access(tensor, indices):
                    name = node.base.name
                    if len(indices) != (rank := self.ranks.get(name, 0)):
                        message = f"{name} has rank {rank}, but `{node}` has {len(indices)} indices"
                        raise ShapeError(message, statement.position)
                    if not indices:
                        return Access(node.base, ()) if name in self.ranks else node.base
                    if isinstance(tensor, Padded):
                        tensor = tensor.replace(value=self.expression(tensor.value, statement))
                    return node.replace(
                        tensor=tensor, indices=[self.expression(x, statement) for x in indices]
                    )
            return None

        return rewrite(root, before=checked)
