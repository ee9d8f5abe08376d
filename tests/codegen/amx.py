"""A model of the AMX instructions in `blocks.ll`, so that any processor can run its kernels."""

import ctypes
import threading
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import llvmlite.binding as llvm
import numpy as np

from finchlite.codegen import support
from finchlite.codegen.target import Target, host
from finchlite.driver import pipeline

_TILE, _ADDRESS, _STRIDE = ctypes.c_int8, ctypes.c_void_p, ctypes.c_int64
_threads = defaultdict(SimpleNamespace)
_instructions = {}
#: The depth of each product so far, negative for integers, and what the instructions raised.
products, faults = [], []


def _instruction(*types):
    def define(function):
        def run(*operands):
            try:
                function(_threads[threading.get_ident()], *operands)
            except Exception as error:
                faults.append(error)

        _instructions[function.__name__] = ctypes.CFUNCTYPE(None, *types)(run)
        return function

    return define


@_instruction(_ADDRESS)
def ldtilecfg(unit, address):
    data = ctypes.string_at(address, 64)
    assert data[:16] == b"\1" + bytes(15) and not any(data[32:48] + data[56:])
    shapes = list(zip(data[48:56], np.frombuffer(data[16:32], "u2").tolist(), strict=True))
    assert all(0 < rows <= 16 and 0 < width <= 64 for rows, width in shapes)
    unit.tiles = [np.zeros(shape, "u1") for shape in shapes]


@_instruction()
def tilerelease(unit):
    del unit.tiles


@_instruction(_TILE, _ADDRESS, _STRIDE)
def tileloadd64(unit, tile, address, stride):
    for place, row in enumerate(unit.tiles[tile]):
        ctypes.memmove(row.ctypes.data, address + place * stride, len(row))


@_instruction(_TILE, _ADDRESS, _STRIDE)
def tileloaddt164(*operands):
    tileloadd64(*operands)


@_instruction(_TILE, _ADDRESS, _STRIDE)
def tilestored64(unit, tile, address, stride):
    for place, row in enumerate(unit.tiles[tile]):
        ctypes.memmove(address + place * stride, row.ctypes.data, len(row))


@_instruction(_TILE, _TILE, _TILE)
def tdpbf16ps(unit, sums, left, right):
    def pairs(tile):
        values = (unit.tiles[tile].view("u2").astype("u4") << 16).view("f4")
        return np.where(abs(values) < 2.0**-126, 0, values).reshape(len(values), -1, 2)

    unit.tiles[sums].view("f4")[...] += np.einsum("ikp,kjp->ij", pairs(left), pairs(right))
    products.append(len(unit.tiles[right]))


@_instruction(_TILE, _TILE, _TILE)
def tdpbssd(unit, sums, left, right):
    a, b = (
        x.view("i1").astype("i4").reshape(len(x), -1, 4)
        for x in map(unit.tiles.__getitem__, (left, right))
    )
    unit.tiles[sums].view("i4")[...] += np.einsum("ikp,kjp->ij", a, b)
    products.append(-len(b))


def install():
    """Call this before the process compiles anything."""
    for name, callback in _instructions.items():
        llvm.add_symbol(f"model.{name}", ctypes.cast(callback, ctypes.c_void_p).value)
    both = support._module("support") + support._module("blocks").replace("@llvm.x86.", "@model.")
    kept = {name: support._module(name) for name in ("shortcut", "windows")}
    support._module = {**kept, "support": both, "blocks": ""}.get
    Target.multiplies_blocks = True
    # The schedule and the passes see AVX-512, and the backends split its vectors if they must.
    pipeline.current_target = lambda: replace(host(), features="+avx512f")
