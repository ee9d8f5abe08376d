"""The `finchlite` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from finchlite import __version__, config, display
from finchlite.algebra.formats import LEVELS, NAMES, Format
from finchlite.algebra.ftypes import element_type
from finchlite.arrays.array import Array
from finchlite.arrays.summary import MAX_SHOWN_WHOLE
from finchlite.arrays.wrapping import asarray
from finchlite.codegen import cache
from finchlite.errors import FinchError, FormatError
from finchlite.functions.einsum import einsum
from finchlite.functions.standard import upcast_floating
from finchlite.inspection.benchmark import benchmark
from finchlite.inspection.explain import explain
from finchlite.io.casts import cast
from finchlite.io.extensions import ENDINGS, kind_of
from finchlite.io.files import dropped, load, metadata_of, read, save
from finchlite.io.safetensors import archive
from finchlite.io.values import naming

#: `--bench` makes a sparse operand dense for NumPy only up to this many elements.
MOST_DENSIFIED = 2**26
#: Of the entries of a sparse result.
MOST_PRINTED = 20


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {' '.join(message.split())} (see --help)\n")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # Exiting would flush again, and fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    except (FinchError, OSError, MemoryError) as error:
        print("finchlite:", *_cause(error).split(), file=sys.stderr)
        return 1
    return 0


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(getattr(error, "message", error)) or "out of memory"


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="finchlite", description="Contract, convert and describe tensor files.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Any) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        own.set_defaults(run=run)
        return own

    own = command("einsum", _einsum)
    own.add_argument("spec", metavar="SPEC", help="the subscripts, such as 'ik,kj->ij'")
    own.add_argument(
        "files", metavar="FILE", nargs="+", help="an operand; FILE:NAME takes one of an archive"
    )
    own.add_argument(
        "-o", "--output", metavar="OUT", type=_output, help="save the result instead of printing it"
    )
    own.add_argument(
        "--explain", metavar="PAGE", help="save the stages of compilation as an HTML page"
    )
    own.add_argument("--bench", action="store_true", help="time it beside np.einsum")
    own = command("convert", _convert)
    own.add_argument("input", metavar="IN")
    own.add_argument(
        "output",
        metavar="OUT",
        type=_output,
        help="its extension gives the kind of file, and any compression",
    )
    own.add_argument("--dtype", help="such as float32 or bfloat16")
    own.add_argument("--format", help=f"one of {', '.join(NAMES)}, or levels such as dense,list")
    command("info", _info).add_argument("file", metavar="FILE")
    command("cache", _cache).add_argument("action", choices=("info", "clear"))
    return parser


def _loaded(
    path: str, dtype: np.dtype | None = None, mmap: bool = False, entirely: bool = False
) -> Any:
    """The contents of a file, or of FILE:NAME the one array, still under its name."""
    splits = [(path[:n], path[n + 1 :]) for n, letter in enumerate(path) if letter == ":"]
    splits = [(file, name) for file, name in splits if os.path.isfile(file)]
    if os.path.exists(path) or not splits:
        return read(path, dtype, entirely=True) if entirely else load(path, dtype=dtype, mmap=mmap)
    file, name = splits[-1]
    arrays = load(file, mmap=mmap)  # without the dtype, which another member may refuse
    if not isinstance(arrays, dict) or name not in arrays:
        raise FormatError(f"{file} has no array named {name!r}")
    with naming(path), np.errstate(all="ignore"):
        array = arrays[name] if dtype is None else cast(arrays[name], dtype)
    return archive({name: array}, metadata_of(arrays))


def _output(path: str) -> str:
    if os.path.splitext(path)[1] and not kind_of(path):
        raise argparse.ArgumentTypeError(f"{path} should end in one of .{', .'.join(ENDINGS)}")
    return path


def _operand(path: str) -> Any:
    if not isinstance(value := _loaded(path), dict):
        return value
    if len(value) != 1:
        raise FormatError(f"{path} holds the arrays {list(value)[:20]}; choose one as {path}:NAME")
    return next(iter(value.values()))


def _einsum(options: argparse.Namespace) -> None:
    """contract some files"""
    operands, ours = list(map(_operand, options.files)), partial(einsum, options.spec)
    result = ours(*operands)
    if options.bench:
        _bench(options.spec, operands, result.dtype)
    if options.explain:
        explain(ours, *operands).save(options.explain)
    if options.output:
        save(options.output, result)
    elif not options.bench:
        _print(result)


def _bench(spec: str, operands: list[Any], dtype: np.dtype) -> None:
    contenders: dict[str, Any] = {"finchlite": partial(einsum, spec, *operands)}
    if not any(isinstance(x, Array) and x.size > MOST_DENSIFIED for x in operands):
        dense = [upcast_floating(asarray(x).to_numpy()) for x in operands]
        theirs = partial(np.einsum, spec, *dense, optimize=True)
        contenders["numpy"] = lambda: theirs().astype(dtype, copy=False)
    print(benchmark(contenders))


def _print(x: Any) -> None:
    if not isinstance(x, Array) or x.format.is_dense:
        print(asarray(x).to_numpy())
        return
    print(x)
    if x.size > MAX_SHOWN_WHOLE and not x.format.has_runs:
        coords, values = x.to_coords()
        for index, value in zip(coords.T[:MOST_PRINTED].tolist(), values, strict=False):
            print(tuple(index), value)
        if len(values) > MOST_PRINTED:
            print("... save them all with -o")


def _convert(options: argparse.Namespace) -> None:
    """save a file as another kind, dtype or format"""
    dtype = None if options.dtype is None else element_type(options.dtype)
    value, format = _loaded(options.input, dtype, entirely=True), options.format
    if format and format not in NAMES and set(format.split(",")) <= set(LEVELS):
        format = Format(*format.split(","))

    def formatted(x: Any) -> Any:
        return asarray(x, format=format) if format else x

    kind, metadata = kind_of(options.output), metadata_of(value)
    if isinstance(value, dict):
        value = {name: formatted(x) for name, x in value.items()}
        # SciPy's sparse .npz holds one array, without a name.
        is_sparse = any(isinstance(x, Array) and not x.format.is_dense for x in value.values())
        if len(value) == 1 and (is_sparse or kind not in ("npz", "safetensors")):
            (value,) = value.values()
    else:
        value = formatted(value)
    save(options.output, value, metadata=metadata if kind == "safetensors" else None)
    if metadata and kind != "safetensors":
        print(f"finchlite: warning: {options.output}: {dropped(metadata)}", file=sys.stderr)


def _info(options: argparse.Namespace) -> None:
    """describe the arrays in a file"""
    try:
        value = _loaded(options.file, mmap=True)  # reads no data
    except FinchError:
        value = _loaded(options.file)
    arrays = value if isinstance(value, dict) else {os.path.basename(options.file): value}
    rows: list[Sequence[object]] = [("name", "shape", "dtype", "format", "stored", "size")]
    for name, x in arrays.items():
        label = name if name.isprintable() else ascii(name)
        format, stored = (x.format, x.nnz) if isinstance(x, Array) else ("dense", x.size)
        rows.append((label, x.shape, x.dtype.name, format, stored, display.size_text(x.nbytes)))
    print(display.text_table(rows))


def _cache(options: argparse.Namespace) -> None:
    """describe or empty the cache of compiled kernels"""
    entries = cache.entries()
    kernels = sum(path.suffix != ".result" for path in entries)
    summary = f"{kernels} kernels, {display.size_text(sum(entries.values()))}"
    if options.action == "clear":
        for path in entries:
            path.unlink(missing_ok=True)
        summary = f"removed {summary}"
    print(f"{config.cache_folder()}: {summary}")
