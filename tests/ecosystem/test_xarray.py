"""xarray holds an `Array` as it is, and a sparse one stays sparse."""

import dask
import numpy as np
import pytest
import xarray as xr

import finchlite as fl
from tests.helpers import run_python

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
x.where(x.b > 1)
x.where(x.b > 1, drop=True)
xr.where(x.b > 1, 7, x)
x.reindex(b=[3, 0, 7])
x.drop_vars("day").reindex(a=["s", "q"], b=[0, 7], fill_value=5)
xr.align(x, x.isel(b=[0, 1]), join="outer")[1]
xr.concat([x, 2 * x], "c").std("c")
x.groupby("g").sum()
x.groupby("g").sum(min_count=1)
x.groupby("g").mean()
x.groupby("g").max()
x.groupby("g").std()
x.groupby("g").reduce(func=np.prod)
(x > 0).groupby("g").any()
(x + 1).groupby("g").sum()
x.where(x > 1).groupby("g").count()
x.groupby("g") - x.groupby("g").mean()
x.groupby_bins("b", [-1, 1, 5, 9]).sum()
x.to_dataset().groupby("g").sum().x
x.swap_dims(a="day").resample(day="2D").mean()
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
    days = np.array(["2020-01-01", "2020-01-02", "2020-01-06"], "M8[ns]")
    coords = {"a": list("pqr"), "b": range(4), "g": ("a", [1, 0, 1]), "day": ("a", days)}
    return xr.DataArray(data, dims=("a", "b"), coords=coords, name="x")


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().splitlines())
def test_operations(expression):
    result, expected = (
        eval(expression, {"np": np, "xr": xr, "x": labelled(data)})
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


@pytest.mark.parametrize("reduction", ["sum", "mean", "max", "std"])
def test_no_group_of_a_wide_matrix_is_made_dense(reduction):
    columns, values = [5, 2**40, 5], [2.0, 3, 4]
    wide = fl.from_coords([[0, 1, 2], columns], values, (4, 2**41), format="csr")
    narrow = np.array([[2.0, 0], [0, 3], [4, 0], [0, 0]])
    result, expected = (
        getattr(xr.DataArray(x, {"g": ("a", [0, 1, 0, 1])}, ("a", "b")).groupby("g"), reduction)()
        for x in (wide, narrow)
    )
    assert result.data.nnz == 2
    np.testing.assert_allclose(result.data[:, [5, 2**40]].to_numpy(), expected)


def test_groups_of_unequal_sizes_are_counted():
    result = labelled(fl.asarray(X, format="csr")).groupby("g").count()
    xr.testing.assert_equal(result.as_numpy(), labelled(X).groupby("g").count())


def test_xarray_may_be_imported_first():
    script = """
import xarray as xr, finchlite as fl
x = xr.DataArray(fl.eye(3, format="csr"), {"g": ("a", [0, 1, 0])}, ("a", "b"))
with fl.options(backend="assembly"):
    print(x.groupby("g").sum().data.nnz, x.sum("a").values)
"""
    assert run_python(script) == "3 [1. 1. 1.]"


def test_numpys_names_are_not_public():
    assert fl.transpose is np.transpose
    assert "transpose" not in (*fl.__all__, *dir(fl))
    assert not hasattr(fl, "polyfit")
