import gc
import os
import tempfile

import pytest

import finchlite as fl

# Each run compiles afresh, and leaves the user's cache alone. Threads are tested on any machine.
_cache = tempfile.TemporaryDirectory(prefix="finchlite-tests-")
os.environ["FINCHLITE_CACHE_DIR"] = _cache.name
os.environ["FINCHLITE_NUM_THREADS"] = "3"
# Compilers make many objects and few cycles, so frequent collections only cost time.
gc.set_threshold(100_000, 20, 100)


def pytest_unconfigure():
    _cache.cleanup()


@pytest.fixture(params=["notation", "assembly", "numba"])
def backend(request):
    with fl.options(backend=request.param):
        yield request.param
