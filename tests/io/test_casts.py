"""`dtype=` rounds, but refuses a value that does not fit."""

import io
import math

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse as sp

import finchlite as fl
from finchlite.algebra.ftypes import kind_of, limits
from tests.helpers import ELEMENT_TYPES
from tests.io.helpers import loaded, saved, written_by

NAN, INF = math.nan, math.inf


@pytest.fixture(autouse=True)
def interpreted():
    with fl.options(backend="assembly"):
        yield


def cast(value, stored, wanted):
    return loaded(written_by(np.save, np.array([1, value], stored)), dtype=wanted)[1]


@pytest.mark.parametrize(
    ("value", "stored", "wanted"),
    [
        *[(value, "f8", "u1") for value in (256, -1, NAN, INF, 1.5)],
        (2.0**63, "f8", "i8"),
        (2.0**31, ">f4", "i4"),
        (-1, "i1", "u8"),
        (2**63, "u8", "i8"),
        (8, "i1", ml_dtypes.int4),
        (300, ml_dtypes.bfloat16, "u1"),
        (1e39, "f8", "f4"),
        (65520, "i4", "f2"),
        (1e5, ml_dtypes.bfloat16, "f2"),
        (np.finfo("f4").max, "f4", ml_dtypes.bfloat16),
        (1e39j, "c16", "c8"),
        (-1e39, "f8", "c8"),
        *[(value, "f4", ml_dtypes.float8_e4m3fn) for value in (465, -INF)],
        *[(value, "f4", ml_dtypes.float4_e2m1fn) for value in (7.5, INF, NAN)],
        *[(value, "f4", ml_dtypes.float8_e8m0fnu) for value in (0, -2)],
    ],
)
def test_values_that_do_not_fit(value, stored, wanted):
    with pytest.raises(fl.DTypeError, match=f"does not fit {np.dtype(wanted)}"):
        cast(value, stored, wanted)


@pytest.mark.parametrize(
    ("value", "stored", "wanted"),
    [
        *[(value, "f8", "f2") for value in (0.1, 65519, 1e-30, -INF, NAN)],
        *[(value, "f4", ml_dtypes.float8_e4m3fn) for value in (464, NAN)],
        (6.9, "f4", ml_dtypes.float4_e2m1fn),
        (-(2.0**63), "f8", "i8"),
        (2**63 - 1, "u8", "i8"),
        (2**63 - 1, "i8", "f4"),
        (complex(INF, 0.1), "c16", "c8"),
        (-2.5, "f8", "?"),
    ],
)
def test_values_that_fit_are_cast_as_in_numpy(value, stored, wanted):
    expected = np.array(value, stored).astype(wanted)
    np.testing.assert_equal(cast(value, stored, wanted).item(), expected.item())


@pytest.mark.parametrize("name", [x for x, t in ELEMENT_TYPES.items() if kind_of(t) in "iuf"])
def test_the_limits_of_every_type_fit(name):
    dtype = ELEMENT_TYPES[name]
    for limit in limits(dtype):
        assert cast(limit, np.array(limit).dtype, dtype).item() == limit
    if name != "float64":
        with pytest.raises(fl.DTypeError, match="does not fit"):
            cast(2.0 * limits(dtype)[1], "f8", dtype)


@pytest.mark.parametrize(
    ("kind", "format"),
    [
        *[(kind, "dense") for kind in ("npy", "npz", "safetensors", "mtx", "tns")],
        *[("npz", format) for format in ("csr", "csc", "coo", "bsr", "dia")],
        ("mtx", "coo"),
    ],
)
def test_every_format_checks(kind, format, tmp_path):
    matrix, path = np.array([[1.0, 0], [0, 300]]), tmp_path / f"a.{kind}"
    x = matrix if format == "dense" else sp.coo_array(matrix).asformat(format)
    (sp.save_npz if kind == "npz" and format != "dense" else fl.save)(path, x)
    for file in (path, io.BytesIO(path.read_bytes())):
        with pytest.raises(fl.DTypeError, match=r"300\.0 does not fit uint8"):
            fl.load(file, dtype="u1", kind=kind)


def test_the_fill_must_fit():
    with pytest.raises(fl.DTypeError, match=r"0\.0 does not fit"):
        loaded(saved(np.eye(2), "tns"), kind="tns", dtype=ml_dtypes.float8_e8m0fnu)


def duplicates(format, values):
    if format == "mtx":
        field = "real" if values.dtype.kind == "f" else "integer"
        lines = "".join(f"1 1 {value}\n" for value in values)
        return f"%%MatrixMarket matrix coordinate {field} general\n1 1 2\n{lines}"
    fields = {"row": [0, 0], "col": [0, 0]} if format == "coo" else {"indices": [0, 0]}
    return written_by(np.savez, format=format, shape=[1, 1], data=values, indptr=[0, 2], **fields)


@pytest.mark.parametrize("format", ["mtx", "coo", "csr"])
def test_duplicates_are_summed_before_the_cast(format):
    def total(values, stored, wanted):
        result = loaded(duplicates(format, np.array(values, stored)), dtype=wanted)
        assert result.format == format.replace("mtx", "coo")
        return result.item()

    assert total([200, -100], "i2", "i1") == 100
    assert total([100, 100], "i1", "i8") == 200
    assert total([2**62, 2**62], "i8", "f8") == 2.0**63
    assert total([INF, 1], "f8", "f4") == INF
    for values, stored, wanted in [
        ([100, 100], "i1", "i1"),
        ([3e38, 3e38], "f4", "f4"),
        ([2**62, 2**62], "i8", None),
        ([2**63, 2**63], "u8", None),
        ([1e308, 1e308], "f8", None),
    ]:
        with pytest.raises(fl.FinchError, match=r"duplicate entries .*does not fit"):
            total(values, stored, wanted)
