"""xarray holds an `Array` as it is, and a sparse one stays sparse."""

import dask
import numpy as np
import pytest
import xarray as xr

import finchlite as fl

X = np.array([[0, 1, 0, 4], [2, 0, np.nan, 0], [0, 0, 3, 0]])
EXPRESSIONS = """
2 * x + x.T
x.data * x
x.sum("a")
x.mean("b")
x.max("b", skipna=False)
x.std("a", ddof=1, skipna=False)
x.isel(a=[2, 0], b=slice(1, 3))
x.sel(a="q")
x.where(x > 1)
x.where(x.b > 1, 0)
x.shift(b=1, fill_value=0)
(x / 3).round(1)
xr.concat([x, x], "c")
xr.dot(x.fillna(0), x.fillna(0).rename(a="c"), dim="b")
(x * x.chunk(2)).compute()
x.chunk(2).sum("a").compute()
"""


@pytest.fixture(autouse=True)
def interpreted():
    with fl.options(backend="assembly"), dask.config.set(scheduler="synchronous"):
        yield


def labelled(data):
    return xr.DataArray(data, dims=("a", "b"), coords={"a": list("pqr"), "b": range(4)}, name="x")


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().splitlines())
def test_operations(expression):
    result, expected = (
        eval(expression, {"xr": xr, "x": labelled(data)})
        for data in (fl.asarray(X, format="csr"), X)
    )
    assert type(result.data) is fl.Array
    assert result.ndim < 2 or not result.data.format.is_dense
    assert result.dtype == expected.dtype
    xr.testing.assert_allclose(result.as_numpy(), expected)


@pytest.mark.parametrize("skipna", [False, True])
def test_a_dense_array_stays_an_array(skipna):
    result = labelled(fl.asarray(X)).cumsum("b", skipna=skipna)
    assert type(result.data) is fl.Array
    xr.testing.assert_equal(result.as_numpy(), labelled(X).cumsum("b", skipna=skipna))


def test_a_huge_array_is_shown_and_summed_and_never_made_dense():
    a = fl.from_coords([[1, 5], [2, 7]], [2.0, np.nan], (10**9, 10**9))
    x = xr.DataArray(a, dims=("a", "b"), name="x")
    assert x.data is a
    for text in (repr(x), x._repr_html_(), repr(x.to_dataset()), x.to_dataset()._repr_html_()):
        assert "Array" in text
    assert x.sum().item() == 2
    with pytest.raises(fl.UnsupportedError, match="to_numpy"):
        _ = x.values


def test_numpys_names_are_not_public():
    assert fl.transpose is np.transpose
    assert "transpose" not in (*fl.__all__, *dir(fl))
    assert not hasattr(fl, "linalg")
