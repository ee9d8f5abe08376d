"""From C source to machine code in this process, through the compiler that `CC` names."""

import _ctypes
import ctypes
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from finchlite import config
from finchlite.codegen.c_backend.runtime import DEFINITIONS, SUPPORT
from finchlite.codegen.cache import Artifact, cached
from finchlite.codegen.locations import Listing, machine_listing
from finchlite.codegen.support import FOR_KERNELS, support
from finchlite.codegen.target import host
from finchlite.errors import UnsupportedError

#: What the source needs to mean what the assembly does.
MEANING = ("-fwrapv", "-ffp-contract=off")
# Vectors are the schedule's choice. GCC 12's vectorizer also fuses products when told not to.
_SPEED = ("-O2", "-fno-tree-vectorize", "-fno-math-errno", "-fPIC")
#: The features that LLVM, GCC and Clang all call by these names.
_X86_FEATURES = (
    *("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "lzcnt", "movbe", "bmi", "bmi2", "avx"),
    *("avx2", "fma", "f16c", "avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd"),
    *("avx512bf16", "avx512vnni", "avxvnni"),
)
_ADVICE = 'set CC to GCC 12 or Clang 15 or later, or use the backend "numba"'
_REPORTED_LINES = 12


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    #: Changes when the compiler does.
    identity: str

    def translate(self, source: str, *options: str) -> bytes:
        with _scratch() as folder:
            (folder / "kernel.c").write_text(source)
            output = folder / "kernel.out"
            _run(self.command, *_flags(), str(folder / "kernel.c"), "-o", str(output), *options)
            if not output.exists():
                raise _unusable(self.command, "wrote no output")
            return output.read_bytes()


def system_compiler() -> Compiler:
    if host().is_windows:
        raise UnsupportedError('the backend "c" does not run on Windows; use "numba" or "llvm"')
    try:
        words = tuple(shlex.split(text := config.c_compiler()))
    except ValueError as error:
        raise UnsupportedError(f"CC={text} is not a list of words: {error}") from None
    if not words or (path := shutil.which(words[0])) is None:
        raise _unusable(words, "was not found")
    status = os.stat(path)
    return _identified(words, f"{os.path.realpath(path)} {status.st_size} {status.st_mtime_ns}")


@cache
def _identified(command: tuple[str, ...], file: str) -> Compiler:
    # The file may be only a wrapper, such as ccache, so the version counts too.
    return Compiler(command, f"{command} {file} {_run(command, '--version')}")


def _flags() -> tuple[str, ...]:
    target = host()
    if not target.is_x86:
        return *MEANING, *_SPEED
    tuning = "generic" if "NUMBA_CPU_NAME" in os.environ else "native"
    features = (f"-m{feature}" for feature in _X86_FEATURES if target.has(feature))
    return *MEANING, *_SPEED, "-march=x86-64", f"-mtune={tuning}", *features


def _unusable(command: tuple[str, ...], what: str, output: str = "") -> UnsupportedError:
    summary = f"the C compiler (CC={shlex.join(command)}) {what}; {_ADVICE}"
    return UnsupportedError("\n".join([summary, *output.splitlines()[:_REPORTED_LINES]]))


def _run(command: tuple[str, ...], *arguments: str) -> str:
    try:
        done = subprocess.run(
            [*command, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
    except OSError as error:
        raise _unusable(command, f"could not be started: {error.strerror}") from None
    if done.returncode:
        raise _unusable(command, f"failed with status {done.returncode}", done.stderr)
    return done.stdout


@contextmanager
def _scratch() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="finchlite-") as folder:
            yield Path(folder)
    except OSError as error:
        raise UnsupportedError(
            f"the C backend needs a folder, TMPDIR, to write and load code in: {error}"
        ) from None


class SharedLibrary:
    """A kernel, compiled or found in the cache. It is unloaded when this object goes."""

    def __init__(self, compiler: Compiler, source: str) -> None:
        self._compiler, self._source = compiler, source
        key = f"{compiler.identity!r} {_flags()}\n{source}"
        self._load(cached(key, self._build))
        if DEFINITIONS[SUPPORT] in source:
            table = (ctypes.c_void_p * len(FOR_KERNELS)).from_address(self.address(SUPPORT))
            table[:] = [support().library.address(name) for name in FOR_KERNELS]

    def _build(self) -> Artifact:
        return Artifact(self._compiler.translate(self._source, "-shared", "-lm"))

    def _load(self, artifact: Artifact) -> None:
        with _scratch() as folder:
            # The loader knows libraries by name, so different code must never share one.
            path = folder / f"{hashlib.sha256(artifact.object_code).hexdigest()[:32]}.so"
            path.write_bytes(artifact.object_code)
            try:
                self._library = ctypes.CDLL(str(path))
            except OSError as error:
                what = "made a library that cannot be loaded from TMPDIR"
                raise _unusable(self._compiler.command, what, str(error)) from None
        # At exit another thread may still be running the code.
        weakref.finalize(self, _ctypes.dlclose, self._library._handle).atexit = False

    def listing(self, name: str) -> Listing:
        if name == "llvm":
            return []
        text = self._compiler.translate(self._source, "-S", "-g1")
        return machine_listing(text.decode(errors="replace"))

    def address(self, name: str) -> int:
        try:
            return ctypes.addressof(ctypes.c_char.in_dll(self._library, name))
        except ValueError:
            raise _unusable(self._compiler.command, f"did not export {name}") from None
