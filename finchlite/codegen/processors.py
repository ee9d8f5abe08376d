"""The `Target` for one of LLVM's processor names, such as "haswell" or "neoverse-v2".

llvmlite has no call that lists the names or their features. LLVM prints the names when asked for
the processor "help". It inlines a function that needs a feature only for a processor that has it.
"""

import difflib
import re
import subprocess
import sys
from dataclasses import replace
from functools import cache

import llvmlite.binding as llvm

from finchlite.codegen.target import DEFAULT_L2_BYTES, Target, host
from finchlite.errors import DomainError, InternalError

#: For each architecture, the feature that finchlite requires, and then those that it asks about.
#: LLVM infers all others from the name.
_FEATURES = {
    "x86_64": (
        *("64bit", "sse4a", "avx", "avx2", "fma", "f16c", "avxvnni", "avx512f", "avx512bw"),
        *("avx512vnni", "avx512bf16", "amx-bf16", "amx-int8"),
    ),
    "aarch64": ("neon", "dotprod"),
}
_SYSTEM = "unknown-linux-gnu"
_HELP = """
import sys, llvmlite.binding as llvm
llvm.initialize_all_targets()
llvm.Target.from_triple(sys.argv[1]).create_target_machine("help")
"""


@cache
def named(name: str) -> Target:
    architectures = sorted(_FEATURES, reverse=host().is_x86)  # both have a "generic"
    for architecture in architectures:
        if name in _names(architecture):
            required, *optional = _FEATURES[architecture]
            least = Target(f"{architecture}-{_SYSTEM}", name, f"+{required}", DEFAULT_L2_BYTES)
            return replace(
                least, features=",+".join([least.features, *_supported(least, optional)])
            )
    similar = difflib.get_close_matches(name, [y for x in architectures for y in _names(x)])
    choices = " or ".join(map(repr, similar or ("x86-64-v3", "neoverse-v2")))
    raise DomainError(f"LLVM has no x86-64 or AArch64 processor named {name!r}; try {choices}")


@cache
def _names(architecture: str) -> list[str]:
    """LLVM prints them only once in a process, and straight to its standard error."""
    command = sys.executable, "-c", _HELP, f"{architecture}-{_SYSTEM}"
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if not (names := re.findall(r"^ +(\S+) +- Select the \S+ processor", done.stderr, re.M)):
        raise InternalError(f"LLVM did not list its processors: {done.stderr}")
    return names


def _supported(target: Target, features: list[str]) -> list[str]:
    cpu = f'"target-cpu"="{target.cpu}" "target-features"="{target.features}'
    module = llvm.parse_assembly(
        f'target triple = "{target.triple}"\n@sink = global i8 0\n'
        + "".join(
            f'define void @"needs {x}"() {cpu},+{x}" {{ store i8 1, ptr @sink ret void }}\n'
            f'define void @"calls {x}"() {cpu}" {{ call void @"needs {x}"() ret void }}\n'
            for x in features
        )
    )
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    passes = llvm.create_pass_builder(target.machine(), options)
    passes.getModulePassManager().run(module, passes)
    return [x for x in features if "store" in str(module.get_function(f"calls {x}"))]
