"""The layers, against their formulas in NumPy and against the outputs of Haiku's."""

import json
import os
import pickle
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import finchlite as fl
from finchlite.nn import LayerNorm, Linear

DATA = os.environ.get("FINCHLITE_TEST_DATA")
FIXTURES = DATA and Path(DATA, "fixtures")
ENTRIES = (
    [
        x
        for x in json.loads((FIXTURES / "manifest.json").read_text())["entries"]
        if x["kind"] == "layers"
    ]
    if DATA
    else []
)
rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def interpreted():
    with fl.options(backend="assembly"):
        yield


@pytest.mark.skipif(not DATA, reason="FINCHLITE_TEST_DATA is not set")
@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: Path(entry["file"]).stem)
def test_as_haiku(entry):
    meta, stored = entry["meta"], np.load(FIXTURES / entry["file"])
    params = {
        name: x.view(dtype) if (x := stored[name]).dtype.kind == "V" else x.astype(dtype)
        for name, dtype in meta["inputs"].items()
    }
    x, layer = params.pop("x"), getattr(fl.nn, meta["layer"])(**meta["kwargs"])
    assert {k: (v.shape, v.dtype) for k, v in layer.init(x).items()} == {
        k: (v.shape, v.dtype) for k, v in params.items()
    }
    with fl.options(backend="numba" if "wide" in entry["file"] else "assembly"):
        y = layer(params, x)
    expected = np.load(FIXTURES / entry["expected"])["output"].astype(float)
    assert (y.dtype, y.shape) == (x.dtype, expected.shape)
    if "offset1000_fast" in entry["file"]:
        assert np.isfinite(y).all()
    else:
        # Haiku rounds at each step without upcast, and a float32 near 1000 is only so exact.
        steps = (
            1000
            if "offset1000" in entry["file"]
            else 4
            if "noupcast" in entry["file"] or x.dtype == np.float32
            else 1
        )
        np.testing.assert_allclose(
            y.astype(float),
            expected,
            rtol=0,
            atol=steps * float(ml_dtypes.finfo(x.dtype).eps) * abs(expected).max(),
        )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_fast_variance": False, "axis": (0, 2), "param_axis": 1},
        {"create_scale": False, "eps": 0.5},
    ],
)
def test_layer_norm(options):
    x, layer = rng.standard_normal((3, 4, 5)), LayerNorm(**options)
    params = {name: rng.standard_normal(value.shape) for name, value in layer.init(x).items()}
    along = (-1, 1) if "param_axis" in options else -1
    expected = (x - x.mean(layer.axis, keepdims=True)) / np.sqrt(
        x.var(layer.axis, keepdims=True) + layer.eps
    )
    np.testing.assert_allclose(
        layer(params, x),
        expected * np.reshape(params.get("scale", 1), along) + params["offset"].reshape(along),
    )


def test_the_fast_variance_is_not_negative():
    x = np.float32(10_000) + rng.standard_normal((50, 32), np.float32)
    assert np.isfinite(LayerNorm(create_scale=False, create_offset=False)({}, x)).all()


def test_initializers():
    like = SimpleNamespace(shape=(7, 20, 10), dtype=ml_dtypes.bfloat16)
    params = LayerNorm(scale_init=2, offset_init=lambda shape, dtype: np.arange(shape[0])).init(
        like
    )
    assert (
        params["scale"].dtype == np.float32
        and (params["scale"] == 2).all()
        and params["offset"][9] == 9
    )
    for options, shape, deviation in [
        ({"num_input_dims": 2}, (20, 10, 30, 400), 200**-0.5),
        ({"initializer": "relu", "transpose_weights": True}, (30, 400, 10), 0.2**0.5),
        ({"initializer": "relu", "num_input_dims": 0}, (30, 400), 1),
        (
            {"initializer": "relu", "num_input_dims": 0, "fast_scalar_mode": False},
            (30, 400),
            2**0.5,
        ),
        ({"initializer": "zeros"}, (10, 30, 400), 0),
    ]:
        weights = Linear((30, 400), **options).init(like)["weights"]
        assert (weights.shape, weights.dtype) == (shape, like.dtype)
        assert weights.astype(float).std() == pytest.approx(deviation, rel=0.02)
        assert abs(weights.astype(float)).max() <= 2.2737 * deviation * (1 + 2**-8)
    layer = Linear(3, use_bias=True, bias_init=1.5)
    assert (layer.init(like)["bias"] == 1.5).all()
    assert (layer.init(like, seed=1)["weights"] == layer.init(like, seed=1)["weights"]).all()
    assert (layer.init(like, seed=1)["weights"] != layer.init(like, seed=2)["weights"]).any()


def test_precision():
    x = np.array([4097, -4101], np.float32)
    params = {"weights": np.array([[4097], [4095]], np.float32)}  # float32 holds neither product
    rounded, exact = (-8188, -8187), (-8186,)
    for precision, totals in [
        (None, rounded),
        ("high", rounded),
        ("highest", exact),
        (("default", "highest"), exact),
    ]:
        y = Linear(1, precision=precision)(params, x)
        assert (y.dtype, y.shape) == (np.float32, (1,)) and y[0] in totals
    assert Linear(1)(params, x.astype(ml_dtypes.bfloat16)).dtype == np.float32


def test_layers_fuse_and_pickle():
    x = rng.standard_normal((4, 6))
    norm = LayerNorm()
    dense = Linear((2, 3), use_bias=True, bias_init=1)
    params = {"norm": norm.init(x), "dense": dense.init(x)}
    stepwise = dense(params["dense"], norm(params["norm"], x))
    np.testing.assert_allclose(
        fl.jit(lambda p, x: dense(p["dense"], norm(p["norm"], x)))(params, x), stepwise
    )
    assert type(pickle.loads(pickle.dumps(dense))(params["dense"], fl.asarray(x))) is fl.Array


X = np.ones((2, 3), np.float32)


def test_an_option_may_be_a_numpy_bool():
    assert list(LayerNorm(create_scale=np.False_, create_offset=np.True_).init(X)) == ["offset"]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: LayerNorm()({"scale": X[0]}, X), r"'offset', of shape \(3,\)"),
        (lambda: Linear(4)({"weights": X}, X), r"'weights' .* \(2, 3\).* needs \(3, 4\)"),
        (
            lambda: Linear(4)({"weights": np.ones((3, 4), int)}, X),
            "'weights' .* floating type, not int64",
        ),
        (lambda: Linear(4)(X, {}), "dict of parameters"),
        (lambda: Linear(4, initializer="he"), "'he' is not one of linear, relu, zeros"),
        (lambda: Linear(4, precision="low"), "precision must be one of"),
        (lambda: Linear(4, num_input_dims=3).init(X), "fewer axes"),
        (lambda: LayerNorm().init(X.astype(int)), "floating type, not int64"),
        (lambda: LayerNorm(axis=2).init(X), "axis 2"),
        (lambda: LayerNorm(scale_init="ones"), "scale_init must be"),
    ],
)
def test_errors(call, words):
    with pytest.raises(fl.FinchError, match=words):
        call()
