"""The differential fuzzer reports what it should."""

import pytest

from fuzz import sanitizer
from fuzz.worker import Worker


@pytest.mark.needs_cc
def test_an_exception_and_an_overrun_of_one_element_are_reported(request):
    if not sanitizer.runtime():
        pytest.skip("the C compiler has no AddressSanitizer")
    worker = Worker("c")
    request.addfinalizer(worker.stop)
    assert worker.run("statements", -1).summary.startswith("ValueError")
    assert worker.run("unchecked", 4, 4) is None
    failure = worker.run("unchecked", *sanitizer.OVERRUNS["allocation"])
    assert "heap-buffer-overflow" in failure.summary
