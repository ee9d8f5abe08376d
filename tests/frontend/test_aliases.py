"""An update in place under `fl.jit` gives NumPy's result, or is refused."""

import numpy as np
import pytest

import finchlite as fl
from tests.helpers import assert_same, pick, seeds

X = np.arange(12.0).reshape(4, 3)


def both_ways(statements):
    scope = {"np": np}
    exec(f"def f(x):\n y = x * 2; {statements}", scope)
    with fl.options(backend="assembly"):
        assert_same(fl.jit(scope["f"])(X), scope["f"](X.copy()))


@pytest.mark.parametrize(
    "statements",
    [
        "y += 1; y *= y; return y[1:]",
        "y[1:] += 5; y[:, 0] *= 2; y[0, 0] -= 1; y[:] += 1; return y",
        "x += 1; return x + y",
        "z = y.copy(); w = y.astype(float); y += 1; return y + z + w",
        "total = y[0]; total += y[1]; total += y[2]; return total * y[3, 0]",
        "a, b = y[::2], y[1::2]; a += b; b *= 3; return a - b",
        "s = y[0, 0]; t = s; s += 1; y += s; return y + t",
        "last = y[3]; y[0] = 0; return y + last",
        "y[[0, 2]] += 1; return y",
    ],
)
def test_what_is_followed(statements):
    both_ways(statements)


@pytest.mark.parametrize(
    "statements",
    [
        "tail = y[1:]; tail += 5; return y",
        "tail = y[1:]; y += 5; return tail",
        "tail = y[1:]; y[2] = 5; return tail + 1",
        "z = y; y += 1; return z",
        "z = y.T; z += 1; return y[1, 1]",
        "z = y.reshape(-1)[2:]; z += 1; return y.sum()",
        "z = y[:2]; z += 1; y[2:] = z; return y",
    ],
)
def test_what_is_refused(statements):
    with pytest.raises(fl.UnsupportedError, match="through another name or a view"):
        both_ways(statements)


def test_a_slice_of_sparse_storage_is_a_copy():
    def function(S):
        rows = S[1:]
        rows *= 2
        return rows.sum() + S.sum()

    with fl.options(backend="assembly"):
        assert fl.jit(function)(fl.asarray(X, format="csr")) == 2 * X[1:].sum() + X.sum()


def test_generated_updates():
    views = ["", "[1:]", "[:2]", "[::2]", "[1::2]", "[::-1]", ".T", "[..., None]", ".copy()"]
    refusals = []
    for seed in seeds(150):
        rng, names, lines = np.random.default_rng(seed), ["y"], []
        for step in range(5):
            name, view = pick(rng, names), pick(rng, views)
            if rng.random() < 0.6:
                names.append(f"v{step}")
                lines.append(f"v{step} = {name}{view}")
            else:
                key = view if view.startswith("[") else ""
                lines.append(f"{name}{key} {pick(rng, ['+=', '=']) if key else '+='} {step + 1}")
        try:
            both_ways(f"{'; '.join(lines)}; return {pick(rng, names)}")
        except fl.UnsupportedError:
            refusals.append(seed)
    assert len(refusals) < 0.7 * len(seeds(150))
