"""Find the nests that a matrix unit does as one product of blocks. `blocks.ll` does them on AMX.

    for k in range(n):
        for i in range(32):
            s[i * 32:][:16] = pair_dot_add(broadcast(a[i * 384 + k], 16), b[k * 32:][:16], ...)
            s[i * 32 + 16:][:16] = ...

becomes `block_product(s, 0, a, 0, b, 0, 384, n)`.
"""

from finchlite.algebra import ops
from finchlite.assembly.nodes import Assign, Broadcast, For, Function, Load, Store
from finchlite.assembly.queries import assigned, reads_memory, rewrite_loops
from finchlite.codegen.target import current_target
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Expression,
    Statement,
    Variable,
    constant,
    substitute,
)
from finchlite.symbolic.linear import atom, linearize

#: The rows and columns of a block, and the lanes of half a row.
BLOCK, _HALF = 32, 16
_FUSED = ops.DOTS[ops.pair_dot], ops.DOTS[ops.byte_dot]


class BlockProduct(Statement):
    """Add to a block of `sums` the products of rows of `left` and columns of `right`.

    The rows of `left` are `stride` apart, and those of the others lie end to end.
    """

    sums: Variable
    sums_start: Expression
    left: Variable
    left_start: Expression
    right: Variable
    right_start: Expression
    stride: Expression
    terms: Expression
    #: 1 for `byte_dot`, and 0 for `pair_dot`.
    has_bytes: Expression


def with_block_products(function: Function) -> Function:
    def rule(loop: For, defined: frozenset[str]) -> Body | None:
        product = _product(loop)
        if (
            product
            and defined.isdisjoint(assigned(loop.body))
            and current_target().multiplies_blocks
        ):
            return (product,)
        return None

    return rewrite_loops(function, rule)


def _product(k: For) -> BlockProduct | None:
    match k.body:
        case (*before, For(stop=stop, body=(*inside, Store() as first, Store() as second)) as i):
            scalars = (*before, *inside)
        case _:
            return None
    is_plain = all((x.start, x.step, x.grain) == (constant(0), 1, None) for x in (k, i))
    if not (is_plain and stop == constant(BLOCK)):
        return None
    for node in reversed(scalars):
        if not isinstance(node, Assign):
            return None
        first, second = substitute((first, second), {node.variable.name: node.value})
    match _operands(first):
        case sums, left, right if sums.buffer not in (left.buffer, right.buffer):
            forms = [linearize(x.index) for x in (sums, left, right)]
        case _:
            return None

    if not (stride := forms[1].terms.get(i.index)):
        return None
    row, term = atom(i.index), atom(k.index)
    steps = row * BLOCK, row * stride + term, term * BLOCK
    starts = [(form - step).expression() for form, step in zip(forms, steps, strict=True)]
    if any(reads_memory(x) or not x.names.isdisjoint(assigned((k,))) for x in starts):
        return None
    halves = [
        (x.buffer, form + n)
        for x, form, n in zip((sums, left, right), forms, (_HALF, 0, _HALF), strict=True)
    ]
    if [(x.buffer, linearize(x.index)) for x in _operands(second)] != halves:
        return None
    places = sums.buffer, starts[0], left.buffer, starts[1], right.buffer, starts[2]
    has_bytes = constant(int(sums.type.kind == "i"))
    return BlockProduct(*places, constant(stride), k.stop, has_bytes, position=k.position)


def _operands(node: Store) -> tuple[Load, ...]:
    """The sums, the left element and the right ones, if it adds to half a row."""
    match node.value:
        case Call(
            op,
            (
                Broadcast(Load() as left),
                Load(lanes=lanes, mask=None) as right,
                Load(mask=None) as sums,
            ),
        ) if op in _FUSED and lanes == sums.lanes == _HALF and sums == node.target:
            return sums, left, right
    return ()
