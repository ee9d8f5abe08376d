"""The language model of the examples, with tiny random weights."""

import itertools
import json
import runpy
import tracemalloc

import numpy as np
import pytest

import finchlite as fl
from finchlite.driver.program import Program
from finchlite.planning import planner
from tests.helpers import ROOT, laid_out

GPT2 = runpy.run_path(str(ROOT / "examples" / "gpt2.py"))
CONFIG = {"n_layer": 2, "n_head": 2, "n_embd": 12, "n_positions": 512}


@pytest.fixture
def weights(tmp_path):
    rng, width = np.random.default_rng(0), CONFIG["n_embd"]
    layers = {
        "attn.c_attn": (1, 3),
        "attn.c_proj": (1, 1),
        "mlp.c_fc": (1, 4),
        "mlp.c_proj": (4, 1),
    }
    shapes = {"wte": (50, width), "wpe": (CONFIG["n_positions"], width), "ln_f": (width,)}
    for n in range(CONFIG["n_layer"]):
        shapes |= {f"h.{n}.{name}": (a * width, b * width) for name, (a, b) in layers.items()}
        shapes |= {f"h.{n}.ln_{k}": (width,) for k in (1, 2)}
    tensors = {
        f"transformer.{name}.{part}": rng.standard_normal(own, np.float32) / 2
        for name, shape in shapes.items()
        for part, own in (("weight", shape), ("bias", shape[-1:]))
    }
    fl.save(tmp_path / "model.safetensors", tensors)
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    return GPT2["load"](tmp_path)[0]


def next_token(weights, tokens):
    """By NumPy, from the whole text and an empty cache."""
    given = GPT2["empty_cache"](CONFIG), np.array(tokens), np.arange(len(tokens)), np.array([-1])
    return GPT2["forward"].__wrapped__(weights, *given).argmax()


def test_no_later_prompt_or_token_compiles_or_plans(weights, monkeypatch):
    def check(length):
        tokens = np.random.default_rng(length).integers(50, size=length).tolist()
        for token in itertools.islice(GPT2["generate"](weights, CONFIG, tokens.copy()), 4):
            assert token == next_token(weights, tokens)
            tokens.append(token)

    with fl.options(backend="llvm"):
        check(5)
        monkeypatch.delattr(planner, "plan")
        monkeypatch.delattr(Program, "of")
        for length in (1, 12, 256, 270, 510):
            check(length)


def test_unaligned_weights_are_not_copied(native):
    W, x = laid_out(np.ones((700, 700), np.float32), "unaligned"), np.ones(700, np.float32)
    product = fl.jit(lambda W, x: x @ W)
    product(W, x)
    tracemalloc.start()
    result, peak = product(W, x), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result == 700).all() and peak < W.nbytes // 10


def test_a_store_does_not_compute_a_layer_twice():
    def layer(x, W, cache, rows):
        h = x @ W
        cache[rows] = h + 1
        return h * 2

    given = np.ones((2, 3)), np.ones((3, 3)), np.zeros((4, 3)), np.array([1, 2])
    with fl.options(backend="assembly"):
        assert fl.explain(fl.jit(layer), *given).stages["plan"].count("reduce(") == 1
