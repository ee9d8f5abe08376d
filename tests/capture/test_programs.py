"""Whole programs give under `fl.jit` what they give without it."""

import copy

import pytest

import finchlite as fl
from tests import npbench
from tests.capture.programs import PROGRAMS, aliasing, check, control, numerics  # noqa: F401


@pytest.mark.parametrize("name", PROGRAMS)
def test_interpreted(name):
    with fl.options(backend="assembly"):
        check(name)


@pytest.mark.parametrize("name", [*PROGRAMS][::8])
def test_compiled(name, native):
    check(name)


@pytest.mark.parametrize("name", npbench.NAMES)
def test_npbench(name):
    function, arguments = (
        npbench.version(name),
        npbench.arguments(name, npbench.STABLE.get(name, "S")),
    )
    own = copy.deepcopy(arguments)
    npbench.assert_agree((fl.jit(function)(*arguments), arguments), (function(*own), own))
