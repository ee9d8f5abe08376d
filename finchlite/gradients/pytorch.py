"""`fl.as_torch`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from finchlite.arrays.array import as_array
from finchlite.arrays.wrapping import asarray
from finchlite.capture.containers import pinned
from finchlite.capture.jit import jit
from finchlite.errors import ArgumentError, UnsupportedError
from finchlite.gradients import trees
from finchlite.gradients.pullbacks import vjp, with_pullback
from finchlite.routines.entries import Entries
from finchlite.tensors.buffer import as_numpy


def as_torch(f: Callable[..., Any], /) -> Callable[..., Any]:
    """`f` as a function of PyTorch tensors, which autograd differentiates.

    `f` is written for NumPy arrays, or is a kernel. Tensors are passed through DLPack, without
    copies. Pass each `nn.Parameter` as an argument, alone or in a tuple, a list or a dict.
    """
    if not callable(f):
        raise ArgumentError(f"fl.as_torch takes a function, not a {type(f).__name__}")
    _autograd()
    return partial(_apply, jit(f))


def _apply(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    torch, operation = _autograd()
    tree = (arguments, keywords)
    given = trees.leaves(tree)
    call = _Call(function, trees.mapped(id, tree), torch.is_grad_enabled())
    results = operation.apply(call, *given)
    return trees.filled(call.result, results)


@dataclass
class _Call:
    function: Any
    #: The structures of the arguments and of the result.
    arguments: Any
    is_tracked: bool
    result: Any = None


def _called(function: Any, arguments: Any, keywords: Any) -> Any:
    return function(*arguments, **keywords)


def _pulled_back(function: Any, wanted: tuple[int, ...], tree: Any, cotangents: Any) -> Any:
    """The backward pass as a function, so that it can be differentiated in turn."""
    given, numbers = trees.leaves(tree), pinned(wanted)

    def forward(*own: Any) -> Any:
        new = dict(zip(numbers, own, strict=True))
        return trees.leaves(
            _called(function, *trees.filled(tree, (new.get(n, x) for n, x in enumerate(given))))
        )

    gradients = vjp(forward, *(given[n] for n in numbers))[1]([x.conj() for x in cotangents])
    return [x.conj() for x in gradients]


@cache
def _autograd() -> tuple[Any, Any]:
    try:
        torch: Any = import_module("torch")
    except ImportError:
        raise UnsupportedError("fl.as_torch needs PyTorch, which is in the extra `torch`") from None

    def from_torch(x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        own = x.detach().resolve_conj()
        return as_numpy(own) if x.layout is torch.strided else asarray(own)

    def to_torch(x: Any, layout: Any = None) -> Any:
        array = as_array(x)
        if array.format.is_dense:
            return torch.from_dlpack(
                array
                if array.to_numpy().flags.writeable
                and min(array.to_numpy().strides, default=0) >= 0
                else array.copy()
            )
        entries = Entries.of(array.storage)
        indices = torch.from_numpy(np.array(entries.coords, np.int64))
        result = torch.sparse_coo_tensor(
            indices, to_torch(entries.values), array.shape, check_invariants=False
        ).coalesce()
        return (
            result.to_sparse(layout=layout)
            if layout in (torch.sparse_csr, torch.sparse_csc)
            else result
        )

    class Operation(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, call: _Call, *given: Any) -> Any:
            wanted = tuple(
                n for n, x in enumerate(context.needs_input_grad[1:]) if x and call.is_tracked
            )
            tree = trees.filled(call.arguments, map(from_torch, given))
            # A parameter that the function reads from elsewhere would get no gradient.
            with torch.set_grad_enabled(call.is_tracked):
                result, context.pullback = with_pullback(
                    partial(_called, call.function), tree, wanted, copies=False
                )
            call.result, results = (
                trees.mapped(id, result),
                tuple(map(to_torch, trees.leaves(result))),
            )
            context.save_for_backward(*(x if isinstance(x, torch.Tensor) else None for x in given))
            context.others = [None if isinstance(x, torch.Tensor) else x for x in given]
            context.call, context.wanted = call, wanted
            return results

        @staticmethod
        def backward(context: Any, *cotangents: Any) -> Any:
            call, wanted = context.call, context.wanted
            given = [
                y if x is None else x
                for x, y in zip(context.saved_tensors, context.others, strict=True)
            ]
            if torch.is_grad_enabled():
                own = _apply(
                    partial(_pulled_back, call.function, wanted),
                    trees.filled(call.arguments, given),
                    cotangents,
                )
            else:
                # PyTorch's gradient of a complex number is the conjugate of JAX's.
                seeds = trees.filled(call.result, (from_torch(x.conj()) for x in cotangents))
                found = zip(trees.leaves(context.pullback(seeds)), wanted, strict=True)
                own = [to_torch(x, given[n].layout).conj().resolve_conj() for x, n in found]
            return None, *map(dict(zip(wanted, own, strict=True)).get, range(len(given)))

    return torch, Operation
