"""The processor that code is made for.

Code that runs is for the host: this processor, or NUMBA_CPU_NAME with NUMBA_CPU_FEATURES. Code for
another target is only shown.
"""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from finchlite.algebra import ops
from finchlite.algebra.operator import Operator

DEFAULT_L2_BYTES = 2**20


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    #: The bytes of a core's second-level cache.
    l2_bytes: int

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_amd(self) -> bool:
        return self.has("sse4a")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    @property
    def has_fma(self) -> bool:
        return self.is_arm or self.has("fma")

    @property
    def converts_half(self) -> bool:
        """Elsewhere LLVM converts float16 by calling a runtime library that is not linked."""
        return self.is_arm or (self.has("f16c") and self.has("avx"))

    @property
    def adds_pairs(self) -> bool:
        """Whether `pair_dot` is as quick as a multiply-add. It is on AMD's cores."""
        return self.has("avx512bf16") and self.is_amd

    @property
    def multiplies_blocks(self) -> bool:
        """Whether AMX can be used. Asking makes the system give this process its registers."""
        return self.has_amx and (self is not host() or _may_use_amx())

    @property
    def has_amx(self) -> bool:
        return self.has("amx-bf16") and self.has("amx-int8")

    @property
    def byte_dot(self) -> Operator | None:
        """The product of words of four bytes that it has an instruction for."""
        if self.has("dotprod") or self.multiplies_blocks:
            return ops.byte_dot
        return ops.mixed_dot if self.dot_instruction(ops.mixed_dot, self.vector_bytes) else None

    def dot_instruction(self, op: Operator, size: int) -> str | None:
        """That for one of `ops.DOTS` on vectors of so many bytes. Only `pmaddwd` does not add."""
        if size != self.vector_bytes:
            return None
        has_vnni = self.has("avx512vnni" if size == 64 else "avxvnni")
        has_integers = self.has({64: "avx512bw", 32: "avx2"}[size]) if size > 16 else self.is_x86
        choices = (
            (ops.pair_dot, self.adds_pairs, "dpbf16ps"),
            (ops.short_dot, has_integers, "pmaddwd"),
            (ops.mixed_dot, has_vnni, "pdpbusd"),
            (ops.byte_dot, self.has("dotprod"), "sdot"),
        )
        return next((name for own, has, name in choices if own is op and has), None)

    @property
    def needs_prefetches(self) -> bool:
        """Whether loops are known to run faster with them."""
        return self.is_x86 and not self.is_amd

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32

    def machine(self) -> llvm.TargetMachine:
        if self is host():
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
        else:
            llvm.initialize_all_targets()
            llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.cpu, self.features, opt=3, reloc="static" if self.is_x86 else "default", jit=True
        )


@cache
def host() -> Target:
    cpu = os.environ.get("NUMBA_CPU_NAME")
    features = os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        features = "" if cpu == "generic" else llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), cpu or llvm.get_host_cpu_name(), features, _l2_bytes())


_target: ContextVar[Target | None] = ContextVar("finchlite_target", default=None)


def current_target() -> Target:
    return _target.get() or host()


@contextmanager
def targeting(target: Target | None) -> Iterator[None]:
    """Generate code for this target, or with None for the host."""
    token = _target.set(target)
    try:
        yield
    finally:
        _target.reset(token)


@cache
def _may_use_amx() -> bool:
    arch_prctl, request_permission, tile_data = map(ctypes.c_long, (158, 0x1023, 18))
    return sys.platform == "linux" and not ctypes.CDLL(None).syscall(
        arch_prctl, request_permission, tile_data
    )


def _l2_bytes() -> int:
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return int(size.strip().removesuffix("K")) * 1024
    except (OSError, ValueError):
        return DEFAULT_L2_BYTES
