"""Generate text with distilgpt2, in plain NumPy under one `fl.jit`.

pip install huggingface_hub tokenizers
python examples/gpt2.py "The compiler turns each loop into"
"""

import itertools
import json
import sys
from pathlib import Path

import numpy as np

import finchlite as fl

#: A prompt is read so many tokens at a time. So the model sees two shapes, whatever the text.
CHUNK = 256


def layer_norm(x, weights, name):
    centered = x - x.mean(-1, keepdims=True)
    variance = (centered * centered).mean(-1, keepdims=True)
    return centered / np.sqrt(variance + 1e-5) * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def linear(x, weights, name):
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def attention(x, keys, values, positions):
    """`x` has the queries, keys and values of the tokens at these positions."""
    heads, capacity, width = keys.shape
    q, k, v = x.reshape(len(x), 3, heads, width).transpose(1, 2, 0, 3)
    keys[:, positions], values[:, positions] = k, v
    is_visible = np.arange(capacity) <= positions[:, None]
    scores = np.where(is_visible, q @ keys.transpose(0, 2, 1) * width**-0.5, -np.inf)
    return (softmax(scores) @ values).transpose(1, 0, 2).reshape(len(x), heads * width)


@fl.jit
def forward(weights, cache, tokens, positions, wanted):
    """The logits that follow the wanted ones of the tokens. All of them are added to the cache."""
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][positions]
    for n, (keys, values) in enumerate(cache):
        h = linear(layer_norm(x, weights, f"h.{n}.ln_1"), weights, f"h.{n}.attn.c_attn")
        x = x + linear(attention(h, keys, values, positions), weights, f"h.{n}.attn.c_proj")
        h = linear(layer_norm(x, weights, f"h.{n}.ln_2"), weights, f"h.{n}.mlp.c_fc")
        x = x + linear(gelu(h), weights, f"h.{n}.mlp.c_proj")
    return layer_norm(x[wanted], weights, "ln_f") @ weights["wte.weight"].T


def load(folder):
    """The weights stay in their file."""
    tensors = fl.load(Path(folder, "model.safetensors"), mmap=True)
    weights = {name.removeprefix("transformer."): x for name, x in tensors.items()}
    return weights, json.loads(Path(folder, "config.json").read_text())


def empty_cache(config):
    shape = config["n_head"], config["n_positions"], config["n_embd"] // config["n_head"]
    return [tuple(np.zeros((2, *shape), np.float32)) for _ in range(config["n_layer"])]


def read(weights, cache, prompt):
    """The logits after a prompt. Later tokens overwrite what its padding leaves in the cache."""
    for start in range(0, len(prompt), CHUNK):
        part, tokens = prompt[start : start + CHUNK], np.zeros(CHUNK, int)
        tokens[: len(part)] = part
        logits = forward(
            weights, cache, tokens, start + np.arange(CHUNK), np.array([len(part) - 1])
        )
    return logits[0]


def generate(weights, config, prompt):
    """The likeliest token, again and again, until the cache is full."""
    if not 0 < len(prompt) <= config["n_positions"]:
        raise ValueError(f"a prompt has 1 to {config['n_positions']} tokens, not {len(prompt)}")
    cache = empty_cache(config)
    token = read(weights, cache, prompt).argmax(keepdims=True)
    for position in range(len(prompt), config["n_positions"]):
        yield token.item()
        token = forward(weights, cache, token, np.array([position]), np.array([0])).argmax(-1)
    yield token.item()


def main(text="The compiler turns each loop into", count=30):
    from huggingface_hub import hf_hub_download  # noqa: PLC0415
    from tokenizers import Tokenizer  # noqa: PLC0415

    names = "model.safetensors", "config.json", "tokenizer.json"
    *_, vocabulary = [hf_hub_download("distilbert/distilgpt2", name) for name in names]
    tokenizer = Tokenizer.from_file(vocabulary)
    print(text, end="", flush=True)
    tokens = generate(*load(Path(vocabulary).parent), tokenizer.encode(text).ids)
    for token in itertools.islice(tokens, count):
        print(tokenizer.decode([token]), end="", flush=True)
    print()


if __name__ == "__main__":
    main(*sys.argv[1:2])
