"""The disk cache: one file per entry, named by a hash of all that the entry depends on.

A file is a digest of the rest, and then its contents. It is written under another name and then
renamed, and a damaged one is ignored. So is one that another user could have written, since loading
it would run that user's code.
"""

import hashlib
import os
import stat
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata, resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Literal, NamedTuple

from llvmlite.binding import llvm_version_info

from finchlite import config
from finchlite.codegen.target import current_target

_DIGEST, _LENGTH = 32, 8
if sys.platform == "win32":
    _READ_FLAGS = os.O_RDONLY | os.O_BINARY
else:
    _READ_FLAGS = os.O_RDONLY | os.O_NONBLOCK  # or a named pipe would wait for a writer


class Artifact(NamedTuple):
    object_code: bytes
    packed_llvm: bytes = b""

    @property
    def llvm(self) -> str:
        return zlib.decompress(self.packed_llvm).decode()


def cached(source: str, build: Callable[[], Artifact]) -> Artifact:
    """The machine code that `build` makes from `source`, from the cache if it is there."""
    path = entry_path(source.encode(), "kernel")
    if data := read(path):
        end = _LENGTH + int.from_bytes(data[:_LENGTH], "little")
        return Artifact(data[_LENGTH:end], data[end:])
    artifact = build()
    write(path, len(artifact.object_code).to_bytes(_LENGTH, "little") + b"".join(artifact))
    return artifact


def entry_path(key: bytes, kind: Literal["kernel", "result"]) -> Path | None:
    """None if this user has no cache."""
    if (folder := config.cache_folder()) is None:
        return None
    config.cache_bytes()  # a bad setting is reported whether or not anything is written
    digest = hashlib.sha256(f"{_compiler_identity()} {current_target()}\n".encode() + key)
    return folder / f"{digest.hexdigest()[:40]}.{kind}"


def entries() -> dict[Path, int]:
    """The files that the cache has made, with their sizes. The one longest unused is first."""
    folder, found = config.cache_folder(), {}
    patterns = "*.kernel", f"{'[0-9a-f]' * 40}.result", "tmp*.partial"
    for path in (x for pattern in patterns for x in folder.glob(pattern)) if folder else ():
        with suppress(OSError):  # another process has just removed it
            found[path] = path.lstat()
    return {path: found[path].st_size for path in sorted(found, key=lambda x: found[x].st_mtime_ns)}


class _Budget:
    """Keeps the cache within its bound, without listing the folder after every write."""

    def __init__(self) -> None:
        #: For a folder and a bound: what this process may write before it has to look again.
        self._room: dict[tuple[Path | None, int], int] = {}

    def spend(self, size: int) -> None:
        key = config.cache_folder(), (bound := config.cache_bytes())
        self._room[key] = self._room.get(key, 0) - size
        if self._room[key] >= 0:
            return
        # Other processes write too, so each takes only a part of what is free.
        slack, files = bound // 16, entries()
        total = sum(files.values())
        for path in files if total > bound else ():
            if total <= bound - slack:
                break
            with suppress(OSError):
                path.unlink(missing_ok=True)
                total -= files[path]
        self._room[key] = min(bound - total, slack)


_budget = _Budget()


def _seal(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _is_trusted(file: os.stat_result) -> bool:
    if sys.platform == "win32":  # `stat` gives no owner there; the folder's access list protects it
        return stat.S_ISREG(file.st_mode)
    is_private = file.st_uid in (os.geteuid(), 0) and not file.st_mode & (
        stat.S_IWGRP | stat.S_IWOTH
    )
    return is_private and stat.S_ISREG(file.st_mode)


def read(path: Path | None) -> bytes | None:
    if path is None:
        return None
    try:
        with open(os.open(path, _READ_FLAGS), "rb") as file:
            if not _is_trusted(os.fstat(file.fileno())):
                return None
            data = file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    payload = data[_DIGEST:]
    return payload if data[:_DIGEST] == _seal(path, payload) else None


def write(path: Path | None, payload: bytes) -> None:
    with suppress(OSError):  # a full or read-only cache only costs the next process time
        if path is not None:
            _replace(path, _seal(path, payload) + payload)
            _budget.spend(_DIGEST + len(payload))


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise


@cache
def _compiler_identity() -> str:
    """What gives generated source its meaning: this package and the libraries that it uses."""
    versions = [sys.modules[name].__version__ for name in ("finchlite", "llvmlite", "numpy")]
    # These versions come from metadata, since importing the packages is slow.
    versions += [metadata.version("numba"), metadata.version("ml_dtypes"), llvm_version_info]
    digest = hashlib.sha256()
    for file in _code_files(resources.files("finchlite")):
        digest.update(file.read_bytes())
    return f"{versions} {digest.hexdigest()}"


def _code_files(folder: Traversable) -> Iterator[Traversable]:
    """The folder may be in a zip, and may hold bytecode in place of source."""
    for child in sorted(folder.iterdir(), key=lambda x: x.name):
        if child.name.endswith((".py", ".pyc", ".ll")):
            yield child
        elif child.is_dir() and child.name != "__pycache__":
            yield from _code_files(child)
