"""The processor that code is made for: this one, or NUMBA_CPU_NAME with NUMBA_CPU_FEATURES."""

import ctypes
import os
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm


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
    def has_fma(self) -> bool:
        return self.is_arm or self.has("fma")

    @property
    def converts_half(self) -> bool:
        """Elsewhere LLVM converts float16 by calling a runtime library that is not linked."""
        return self.is_arm or (self.has("f16c") and self.has("avx"))

    @property
    def adds_pairs(self) -> bool:
        """Whether `pair_dot_add` is as quick as a multiply-add. It is on AMD's cores."""
        return self.has("avx512bf16") and self.is_amd

    @property
    def multiplies_blocks(self) -> bool:
        """Whether AMX can be used. Asking makes the system give this process its registers."""
        return self.has("amx-bf16") and _may_use_amx()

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
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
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
        return 2**20
