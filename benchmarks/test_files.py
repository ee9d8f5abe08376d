"""Loading a .npy that is in the page cache, and packing AlphaGenome's tensors."""

import os
import tracemalloc

import numpy as np
import pytest

import finchlite as fl

NBYTES = int(os.environ.get("FINCHLITE_BENCH_FILE_MB", 512)) << 20
SIZE = f"{NBYTES >> 20} MB"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "large.npy"
    fl.save(path, np.random.default_rng(0).random(NBYTES // 8))
    yield path
    path.unlink()


def test_load(race, path):
    assert np.array_equal(fl.load(path), np.load(path))
    race("files", f"load {SIZE} .npy", lambda: fl.load(path), {"NumPy": lambda: np.load(path)})


def test_load_with_a_cast(race, benchmark, path):
    def ours():
        return fl.load(path, dtype=np.float32)

    def numpy():
        return np.load(path).astype(np.float32)

    assert np.array_equal(ours(), numpy())
    tracemalloc.start()
    nbytes = ours().nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    benchmark.extra_info["peak_over_result"] = peak / nbytes
    race(
        "files", f"the same as float32, peak {peak / nbytes:.2f} of result", ours, {"NumPy": numpy}
    )


def test_chunked_zstd(race):
    alphagenome = pytest.importorskip("alphagenome.tensor_utils")
    # Like a track of predictions: mostly zeros, and noise elsewhere.
    track = np.random.default_rng(0).standard_normal((NBYTES // 4 // 1024, 256), np.float32)
    track[track < 0.5] = 0
    options = {"bytes_per_chunk": 1 << 20, "compression_type": 1}
    with fl.options(threads=2):
        assert np.array_equal(alphagenome.unpack_proto(*fl.io.pack_tensor(track, **options)), track)
        race(
            "files",
            f"pack {track.nbytes >> 20} MB in zstd chunks, two threads",
            lambda: fl.io.pack_tensor(track, **options),
            {"AlphaGenome": lambda: alphagenome.pack_tensor(track, **options)},
        )
