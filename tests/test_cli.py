"""The `finchlite` command."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from finchlite.cli import main
from tests.helpers import ROOT, assert_same

A = np.array([[1.0, 0], [2, 3]])


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0, warnings=0):
        try:
            assert main(line.split()) == status
        except SystemExit as exit:
            assert exit.code == status
        output, errors = capsys.readouterr()
        assert errors.count("\n") == bool(status) + warnings
        return output + errors

    with fl.options(backend="assembly"):
        fl.save("a.npy", A)
        fl.save("s.mtx", sp.csr_array(A))
        fl.save("two.npz", {"x": A, "y": A.T})
        yield run


def test_einsum(run, tmp_path):
    assert run("einsum ij,jk->ik a.npy s.mtx") == f"{A @ A}\n"
    assert "numpy" in run("einsum ij,ij a.npy two.npz:y -o out.npy --explain page.html --bench")
    assert fl.load("out.npy") == 10
    assert "assembly" in (tmp_path / "page.html").read_text()


def test_convert_and_info(run):
    run("convert a.npy a.npz --format csc --dtype float32")
    assert " ".join(run("info a.npz").split()[6:]) == "a.npz (2, 2) float32 csc 3 60 bytes"
    run("convert s.mtx dense.npy --format dense")
    assert_same(fl.load("dense.npy"), A)
    run("convert two.npz two.safetensors --dtype bfloat16")
    assert run("info two.safetensors").count("bfloat16") == 2


def test_cache(run, tmp_path, monkeypatch):
    monkeypatch.setenv("FINCHLITE_CACHE_DIR", str(tmp_path))
    with fl.options(backend="numba"):
        fl.kernel("def only_here(x): return x[0, 0] + 41")(A)
    assert " 0 kernels" not in run("cache info")
    run("cache clear")
    assert " 0 kernels" in run("cache info") and (tmp_path / "a.npy").exists()


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("info nothing.npy", 1, "nothing.npy"),
        ("einsum i a.npy", 1, "shape (2, 2)"),
        ("einsum ij two.npz", 1, "two.npz:NAME"),
        ("einsum ij two.npz:z", 1, "no array named 'z'"),
        ("convert a.npy b.npy --dtype float7", 1, "not a dtype"),
        ("convert a.npy b.npz --format ell", 1, "not a format"),
        ("convert a.npy missing/b.npy", 1, "missing/b.npy"),
        ("cache", 2, "required"),
    ],
)
def test_errors_are_one_line(run, line, status, words):
    assert words in run(line, status)


def test_as_a_module():
    done = subprocess.run(
        [sys.executable, "-m", "finchlite", "info", "none"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (1, "finchlite: none: No such file or directory\n")


def test_a_member_keeps_its_name(run):
    fl.save("odd.npz", {"a:b": A, "text": np.array(["x"])})
    run("convert odd.npz:a:b one.safetensors --dtype float32")
    assert_same(fl.load("one.safetensors")["a:b"], A.astype(np.float32))
    assert ".npy, .npz" in run("convert a.npy a.csv", 2)


@pytest.mark.parametrize("source", ["z.npz", "z.npz:z"])
def test_imaginary_parts_are_never_dropped(run, source):
    fl.save("z.npz", {"z": A * 1j})
    assert "imaginary parts" in run(f"convert {source} real.npy --dtype float32", 1)


@pytest.mark.parametrize("source", ["big.npz", "big.npz:z"])
def test_values_that_do_not_fit_are_refused(run, source, tmp_path):
    fl.save("big.npz", {"z": A * 100})
    assert "300.0 does not fit uint8" in run(f"convert {source} b.npy --dtype uint8", 1)
    assert not (tmp_path / "b.npy").exists()


@pytest.mark.parametrize("source", ["m.safetensors", "m.safetensors:w", "index.json"])
@pytest.mark.parametrize("options", ["", "--dtype float16", "--format dense"])
def test_convert_keeps_names_and_metadata(run, source, options, tmp_path):
    fl.save("m.safetensors", {"w": A}, metadata={"license": "mit"})
    (tmp_path / "index.json").write_text('{"weight_map": {"w": "m.safetensors"}}')
    run(f"convert {source} out.safetensors.gz {options}")
    result = fl.load("out.safetensors.gz")
    assert (list(result), result.metadata) == (["w"], {"license": "mit"})
    for output in ("out.npz", "out.mtx.bz2"):
        warning = run(f"convert {source} {output} {options}", warnings=1)
        assert "['license'] is not saved" in warning


def test_convert_refuses_to_leave_arrays_out(run, tmp_path):
    (tmp_path / "twice.npy").write_bytes((tmp_path / "a.npy").read_bytes() * 2)
    assert "several arrays" in run("convert twice.npy b.npz", 1)


def test_running_out_of_memory_is_said(run, monkeypatch):
    def fail(*arguments, **options):
        raise MemoryError

    monkeypatch.setattr("finchlite.cli.load", fail)
    assert run("info a.npy", 1) == "finchlite: out of memory\n"


def test_a_large_sparse_result_prints_its_entries(run):
    fl.save("big.mtx", sp.eye_array(30))
    output = run("einsum ij->ij big.mtx")
    assert "(19, 19) 1.0" in output and "-o" in output


def test_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"finchlite {fl.__version__}\n"
