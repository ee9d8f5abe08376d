"""The disk cache of machine code: one file per kernel, named by a hash of all it depends on.

A file is a digest of the rest, the length of the object code, the object code and the compressed
LLVM IR, if any. It is written under another name and then renamed, and a damaged one is ignored.
"""

import hashlib
import os
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite

from finchlite import config
from finchlite.codegen.target import host

_DIGEST, _LENGTH = 32, 8


class Artifact(NamedTuple):
    object_code: bytes
    packed_llvm: bytes = b""

    @property
    def llvm(self) -> str:
        return zlib.decompress(self.packed_llvm).decode()


def cached(source: str, build: Callable[[], Artifact]) -> Artifact:
    """What `build` makes from `source`: from the cache if it is there, and stored if it can be."""
    folder = config.cache_folder()
    if folder is None:
        return build()
    key = hashlib.sha256(f"{_package_digest()} {llvmlite.__version__} {host()}\n{source}".encode())
    path = folder / f"{key.hexdigest()[:40]}.kernel"
    if (artifact := _read(path)) is None:
        artifact = build()
        with suppress(OSError):  # a full or read-only cache only costs the next process time
            _write(path, artifact)
    return artifact


def entries() -> dict[Path, int]:
    """The files that the cache has made in its folder, with their sizes."""
    folder, found = config.cache_folder(), {}
    for path in (*folder.glob("*.kernel"), *folder.glob("tmp*.partial")) if folder else ():
        with suppress(OSError):  # another process has just removed it
            found[path] = path.stat().st_size
    return found


def _seal(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _read(path: Path) -> Artifact | None:
    try:
        data = path.read_bytes()
    except OSError:
        return None
    payload = data[_DIGEST:]
    if data[:_DIGEST] != _seal(path, payload):
        return None
    end = _LENGTH + int.from_bytes(payload[:_LENGTH], "little")
    return Artifact(payload[_LENGTH:end], payload[end:])


def _write(path: Path, artifact: Artifact) -> None:
    payload = len(artifact.object_code).to_bytes(_LENGTH, "little") + b"".join(artifact)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(_seal(path, payload) + payload)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise


@cache
def _package_digest() -> str:
    """Of the package's own code, which gives generated source its meaning."""
    root = Path(__file__).parents[1]
    files = sorted([*root.rglob("*.py"), *root.rglob("*.ll")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
