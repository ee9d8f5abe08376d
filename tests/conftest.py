import os
import tempfile

import pytest

import finchlite as fl
from tests.helpers import NATIVE

# Each run compiles afresh, and leaves the user's cache alone. Threads are tested on any machine.
_cache = tempfile.TemporaryDirectory(prefix="finchlite-tests-")
os.environ["FINCHLITE_CACHE_DIR"] = _cache.name
os.environ["FINCHLITE_NUM_THREADS"] = "3"


def pytest_unconfigure():
    _cache.cleanup()


@pytest.fixture(params=["notation", "assembly", *NATIVE])
def backend(request):
    with fl.options(backend=request.param):
        yield request.param


@pytest.fixture(params=NATIVE)
def native(request):
    """Each backend that makes machine code."""
    with fl.options(backend=request.param):
        yield request.param
