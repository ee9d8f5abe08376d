"""An einsum of Dask arrays, as a graph: a kernel for each block, and a tree to merge the results.

A partial result has the rank of the output, so a sparse one keeps its format.
"""

import importlib
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, combinations, pairwise, product
from typing import Any

import numpy as np

from finchlite import config
from finchlite.algebra.formats import Format, resolve
from finchlite.algebra.ftypes import NumberFType, element_type, is_narrow_float, number
from finchlite.algebra.operator import Operator
from finchlite.arrays.array import Array, held, holding, unwrapped
from finchlite.arrays.operations import apply
from finchlite.driver.values import is_dask
from finchlite.errors import ShapeError, UnsupportedError
from finchlite.logic import einsum as logic
from finchlite.logic.elementwise import convert, elementwise, stored
from finchlite.logic.products import Semiring
from finchlite.logic.terms import Input, Term
from finchlite.planning.reorder import distributes
from finchlite.tensors.interchange import is_scipy

#: How many partial results one task merges. A kernel takes a sum of three sparse operands whole.
FAN_IN = 3

Chunks = tuple[int, ...]
Labels = tuple[int, ...]
#: An array, of Dask or in memory, with a label for each axis.
Factor = tuple[Any, Labels]


@dataclass(frozen=True)
class _Contraction:
    """Builds the term of one block. Equal ones share a plan, also after a pickle."""

    subscripts: logic.Subscripts
    ring: Semiring
    options: tuple[tuple[str, Any], ...]
    type: NumberFType
    format: Format | None

    def __call__(self, *operands: Term) -> Term:
        options = dict(self.options)
        term = logic.einsum(*operands, subscripts=self.subscripts, ring=self.ring, **options)
        return _result(term, self.type, self.format)


@dataclass(frozen=True)
class _Merge:
    op: Operator
    type: NumberFType
    format: Format | None

    def __call__(self, *parts: Term) -> Term:
        return _result(
            reduce(lambda a, b: elementwise(self.op, a, b), parts), self.type, self.format
        )


def _result(term: Term, ftype: NumberFType, format: Format | None) -> Term:
    term = convert(term, ftype)
    return term if format is None else stored(term, format)


@dataclass(frozen=True)
class _Task:
    build: Callable[..., Term]
    #: None leaves the choice to the process that runs it.
    backend: Any
    #: How many such tasks there are, which may all run at once.
    peers: int

    def __call__(self, *blocks: Any) -> Any:
        threads = max(config.current().threads // self.peers, 1)
        with config.options(backend=self.backend, threads=threads):
            result = apply(self.build, *blocks)
        if isinstance(result, Array):
            held(result)  # a pending block would leave the work to whoever reads the result
        return result


def einsum(
    operands: Sequence[Any],
    subscripts: logic.Subscripts,
    ring: Semiring,
    format: Format | str | None,
    **options: Any,
) -> Any:
    """A Dask array. `options` are those of `logic.einsum`."""
    operands = [_operand(x) for x in operands]
    terms = [_stand_in(x, nth) for nth, x in enumerate(operands)]
    whole = logic.einsum(*terms, subscripts=subscripts, ring=ring, **options)
    wanted = None if format is None else resolve(format, whole.ndim)
    ftype = _result(whole, whole.type, wanted).type
    inputs, output = _numbered(*logic.labelled(subscripts, terms))
    # Narrow floats are rounded once, by the last merge.
    exact = whole.type.widened if is_narrow_float(whole.type) else whole.type
    factors = list(zip(operands, inputs, strict=True))
    is_uniform = all(x.type == whole.type for x in terms)
    if (
        distributes(ring, whole.type)
        and (is_uniform or (ring == Semiring() and exact == whole.type))
        and isinstance(options["optimize"], str)
    ):
        # One graph over every label would have a task for each combination of their blocks.
        while step := _next_pair(factors, output):
            pair, kept = [factors[nth] for nth in step[0]], step[1]
            factors = [factor for nth, factor in enumerate(factors) if nth not in step[0]]
            options = {"dtype": exact.dtype, "casting": "unsafe"}
            factors.append((_graph(pair, kept, ring, options, exact, exact, None), kept))
    return _graph(factors, output, ring, options, exact, ftype, wanted)


def _next_pair(factors: Sequence[Factor], output: Labels) -> tuple[tuple[int, int], Labels] | None:
    """The two factors that give the smallest result, with its labels, if it is worth storing."""
    if len(factors) < 3 or not all(x.size for x, _ in factors):
        return None
    sizes = _sizes(factors)
    is_sparse = [_is_sparse(x._meta if is_dask(x) else x) for x, _ in factors]
    largest = max(
        (x.size for (x, _), s in zip(factors, is_sparse, strict=True) if not s), default=0
    )
    steps = []
    for a, b in combinations(range(len(factors)), 2):
        rest = [nth for nth in range(len(factors)) if nth not in (a, b)]
        needed = {*output, *(x for nth in rest for x in factors[nth][1])}
        own = dict.fromkeys(factors[a][1] + factors[b][1])
        kept = tuple(x for x in own if x in needed)
        size = math.prod(sizes[x] for x in kept)
        is_masked = any(is_sparse[x] and len({*factors[x][1]} & {*kept}) > 1 for x in rest)
        is_small = size <= largest or (is_sparse[a] and is_sparse[b])
        if {*factors[a][1]} & {*factors[b][1]} - needed and is_small and not is_masked:
            steps.append((size, (a, b), kept))
    return min(steps)[1:] if steps else None


def _graph(
    factors: Sequence[Factor],
    output: Labels,
    ring: Semiring,
    options: dict[str, Any],
    exact: NumberFType,
    ftype: NumberFType,
    format: Format | None,
) -> Any:
    """Partial results have the type `exact`."""
    da = importlib.import_module("dask.array")
    inputs = tuple(labels for _, labels in factors)
    subscripts = logic.Subscripts(inputs, output)
    whole = _Contraction(subscripts, ring, tuple(options.items()), ftype, format)
    chunks = _common_chunks(factors)
    blocks = [_chunked(x, labels, chunks) for x, labels in factors]
    summed = [label for label in chunks if label not in output]
    is_split = any(len(chunks[label]) > 1 for label in summed)
    meta = _meta(whole, blocks)
    build = replace(whole, type=exact, format=_partial(format, blocks)) if is_split else whole
    task = _Task(build, config.chosen_backend(), math.prod(map(len, chunks.values())))
    # Each summed label gets an axis of blocks, which the blocks themselves lack.
    labels = (*output, *summed)
    parts = da.blockwise(
        task,
        labels,
        *(item for pair in zip(blocks, inputs, strict=True) for item in pair),
        align_arrays=False,
        adjust_chunks={x: chunks[x] if x in output else (1,) * len(chunks[x]) for x in labels},
        meta=np.empty((0,) * len(labels), exact.dtype) if summed else meta,
        token="finchlite-einsum",
    )
    if not summed:
        return parts
    inner = replace(task, build=_Merge(ring.sum, exact, None))
    root = replace(task, build=_Merge(ring.sum, ftype, format))
    return _merged(parts, len(output), inner, root, meta)


def _merged(parts: Any, rank: int, inner: _Task, root: _Task, meta: Any) -> Any:
    """An array of the first axes of `parts`, each of whose blocks is the root of a tree."""
    name = f"finchlite-merge-{importlib.import_module('dask.base').tokenize(parts.name, root)}"
    tasks: dict[Hashable, Any] = {}

    def merging(task: _Task, keys: list[Any]) -> Any:
        return (task, *keys) if len(keys) > 1 else keys[0]

    for nth in product(*map(range, parts.numblocks[:rank])):
        keys = [(parts.name, *nth, *x) for x in product(*map(range, parts.numblocks[rank:]))]
        while len(keys) > FAN_IN:
            groups = [keys[start : start + FAN_IN] for start in range(0, len(keys), FAN_IN)]
            keys = []
            for group in groups:
                keys.append((f"partial-{name}", len(tasks)))
                tasks[keys[-1]] = merging(inner, group)
        tasks[name, *nth] = merging(root, keys)
    graph = importlib.import_module("dask.highlevelgraph").HighLevelGraph.from_collections(
        name, tasks, dependencies=[parts]
    )
    return importlib.import_module("dask.array").Array(graph, name, parts.chunks[:rank], meta=meta)


def _operand(x: Any) -> Any:
    """A NumPy array, an `Array`, or a Dask array of either. Not all of SciPy's can be sliced."""
    if is_dask(x):
        return x.map_blocks(_operand, meta=_operand(x._meta)) if is_scipy(x._meta) else x
    value, is_array = unwrapped(x)
    return holding(value) if is_array else np.asarray(value)


def _stand_in(x: Any, nth: int) -> Term:
    if any(map(math.isnan, x.shape)):
        raise ShapeError(
            f"operand {nth} has chunks of unknown sizes; call its compute_chunk_sizes() first"
        )
    if is_dask(x) and isinstance(x._meta, np.ma.MaskedArray):
        raise UnsupportedError(f"operand {nth} would lose its mask; pass da.ma.filled(...)")
    return Input(None, None, tuple(x.shape), number(element_type(x.dtype)))


def _numbered(inputs: Sequence[Any], output: Any) -> tuple[Any, Any]:
    """Integers for labels, since Dask sorts them."""
    every = list(dict.fromkeys(label for labels in inputs for label in labels))
    return tuple(tuple(map(every.index, x)) for x in inputs), tuple(map(every.index, output))


def _sizes(factors: Sequence[Factor]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for x, labels in factors:
        for label, size in zip(labels, x.shape, strict=True):
            sizes[label] = size if sizes.get(label, 1) == 1 else sizes[label]
    return sizes


def _common_chunks(factors: Sequence[Factor]) -> dict[int, Chunks]:
    """A label is cut wherever any operand cuts it, so blocks are only sliced, and never joined."""
    cuts = {label: {0, size} for label, size in _sizes(factors).items()}
    for x, labels in factors:
        for label, own in zip(labels, x.chunks, strict=True) if is_dask(x) else ():
            cuts[label].update(accumulate(own) if sum(own) > 1 else ())
    return {x: tuple(b - a for a, b in pairwise(sorted(own))) or (0,) for x, own in cuts.items()}


def _chunked(x: Any, labels: Labels, chunks: dict[int, Chunks]) -> Any:
    own = tuple(
        (1,) if size == 1 else chunks[label] for label, size in zip(labels, x.shape, strict=True)
    )
    da = importlib.import_module("dask.array")
    if not is_dask(x):
        return da.from_array(x, own)
    # Dask does not rechunk an array that has no elements.
    return x.rechunk(own) if x.size else da.from_array(x._meta.reshape(x.shape), own)


def _partial(format: Format | None, blocks: Sequence[Any]) -> Format | None:
    """The format of partial results. Those of sparse operands are sparse if the result is to be."""
    if format is None or format.is_dense or not any(_is_sparse(x._meta) for x in blocks):
        return None
    return Format(*format.levels, order=format.order)


def _is_sparse(x: Any) -> bool:
    return isinstance(x, Array) and not x.format.is_dense


def _meta(whole: _Contraction, blocks: Sequence[Any]) -> Any:
    """An empty result, by which Dask knows the type of the blocks. It compiles nothing."""
    metas = [x._meta for x in blocks]
    if any(map(_is_sparse, metas)) or not (whole.format is None or whole.format.is_dense):
        with config.options(backend="assembly"):
            return apply(whole, *metas)
    empty = np.zeros((0,) * len(whole.subscripts.output or ()), whole.type.dtype)
    return holding(empty) if any(isinstance(x, Array) for x in metas) else empty
