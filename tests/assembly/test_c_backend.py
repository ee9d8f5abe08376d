"""What is particular to the C backend: its source, its compiler and its cache."""

import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest

import finchlite as fl
from finchlite.codegen.c_backend import CBackend
from finchlite.codegen.target import host
from finchlite.config import c_compiler
from tests.assembly.test_assembly import EVERYTHING
from tests.helpers import MATMUL, assert_same

pytestmark = pytest.mark.needs_cc

INCREMENT = fl.assembly.parse("def f(n: int64):\n    return n + 1")
AWKWARD = """int double I NAN y0 linux bool frame failed float32x8 minimum_int64 __LINE__ _Bool main
finchlite_fail sin \u03b1 alpha \u00e9 e \u6570 int_ closure"""
NAMES = [*AWKWARD.split(), "long" * 40, "long" * 41]


def compiled(text, *arguments):
    with fl.options(backend="c"):
        return fl.kernel(text).compile(*arguments)


def assert_clean(source, folder):
    assert source.isascii() and max(map(len, source.splitlines())) <= 100
    for helper in re.findall(r"^INLINE \w+ (\w+)\(", source, re.MULTILINE):
        assert len(re.findall(rf"\b{helper}\(", source)) > 1, helper
    (folder / "alone.c").write_text(source)
    for compiler in [shlex.split(c_compiler()), *[["clang"]] * bool(shutil.which("clang"))]:
        command = [*compiler, "-c", "-Wall", "-Wextra", "-Werror", "alone.c"]
        subprocess.run(command, cwd=folder, check=True)


def test_every_construct_compiles_alone(tmp_path):
    assert_clean(CBackend().compile(fl.assembly.parse(EVERYTHING)).source, tmp_path)


def test_dead_and_obvious_code_draws_no_warning(tmp_path):
    text = """
def f(n: int64, unused: float32, b: uint8, set: int64):
    set = 1
    n = n
    dead = 0
    room = allocate(int64, 2)
    for i in range(n):
        dead += 1
        room[0] = i
    return n == n, b >= uint8(0), int64(b) < 300, n & 4 == 3, 9223372036854775807 + 1, n // 0
"""
    executable = CBackend().compile(fl.assembly.parse(text))
    assert executable(3, 0, 1, 0) == (True, True, True, False, -(2**63), 0)
    assert_clean(executable.source, tmp_path)


def test_names_that_c_cannot_take(tmp_path):
    total = " + ".join(f"{n} * {x}" for n, x in enumerate(NAMES, 1))
    text = (
        f"def sin(x, {', '.join(NAMES)}):\n    out = fl.declare(0)\n    for i in fl.loops():\n"
        f"        out[i] = fl.sin(x[i]) + {total}\n"
        "    return out"
    )
    x, values = np.array([0, 1e300]), np.arange(1.0, len(NAMES) + 1)
    kernel = compiled(text, x, *values)
    np.testing.assert_allclose(kernel(x, *values), np.sin(x) + values @ values, rtol=1e-14)
    assert all(f"float64 {name}," in kernel.source for name in ("alpha", "e", "int_", "double_"))
    assert_clean(kernel.source, tmp_path)


def test_messages_stay_text(tmp_path):
    message = '*/ #error /* ??/ \\\n "\u00e9" ' + "x" * 120 + " *\\\n/ \\"
    text = f"""
def f(n: int64):
    assert n != 0, DomainError({message!r})
    double = allocate(float64, n)
    return double
"""
    executable = CBackend().compile(fl.assembly.parse(text))
    assert_clean(executable.source, tmp_path)
    with pytest.raises(ValueError, match=re.escape(message)):
        executable(0)
    with pytest.raises(MemoryError, match=r"^[^\n]*\bdouble\b"):
        executable(2**62)


def test_the_stages_of_a_matmul(tmp_path):
    A = np.arange(90_000, dtype=np.float32).reshape(300, 300) % 7
    matmul = compiled(MATMUL, A, A)
    for _ in range(2):
        assert_same(matmul(A, A), A @ A)
    assert_clean(matmul.source, tmp_path)
    with pytest.raises(fl.UnsupportedError, match=r"does not generate \.llvm"):
        _ = matmul.llvm
    if host().is_x86 and host().has_fma:
        blocks = re.split(r"^\S+:", matmul.machine_code, flags=re.MULTILINE)
        tile = max((re.split(r"\tj", x)[0] for x in blocks), key=lambda x: x.count("vfmadd"))
        assert len(re.findall(r"vfmadd\d+ps", tile)) >= 12
        assert not re.search(r"mm\d+, \S*\(", tile)  # nothing is stored


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-compiler", "was not found"),
        ("false", "failed with status 1"),
        ("true", "wrote no output"),
        ("'cc", "not a list of words"),
        ("{} --no-such-option", "no-such-option"),
    ],
)
def test_an_unusable_compiler(monkeypatch, command, message):
    monkeypatch.setenv("CC", command.format(c_compiler()))
    with pytest.raises(fl.UnsupportedError, match=f"(?s)CC=.*{message}"):
        CBackend().compile(INCREMENT)


def test_the_cache(monkeypatch, tmp_path):
    wrapper, log, folder = tmp_path / "my cc", tmp_path / "log", tmp_path / "cache"
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> "{log}"\nexec {c_compiler()} "$@"\n')
    wrapper.chmod(0o755)

    def builds(flags="", cache=folder):
        monkeypatch.setenv("CC", f"'{wrapper}' {flags}")
        monkeypatch.setenv("FINCHLITE_CACHE_DIR", str(cache))
        log.write_text("")
        assert CBackend().compile(INCREMENT)(1) == (2,)
        return "-shared" in log.read_text()

    assert builds() and not builds()
    assert builds("-DOTHER") and not builds("-DOTHER")
    for file in folder.iterdir():
        file.write_bytes(file.read_bytes()[:-9])
    assert builds() and not builds()
    wrapper.write_text(wrapper.read_text() + "# another version\n")
    assert builds()
    assert builds(cache=wrapper / "not a folder")
