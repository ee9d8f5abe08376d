import operator

import numpy as np
import pytest

import finchlite as fl
from tests.helpers import LAYOUTS, assert_same, laid_out

Dense = fl.BufferizedNDArray


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(), (5,), (0, 3), (3, 1), (2, 3, 4)])
def test_any_layout(shape, layout):
    array = laid_out(np.arange(np.prod(shape), dtype=float).reshape(shape), layout)
    tensor = Dense.from_numpy(array)
    assert (tensor.shape, tensor.ndim, tensor.element_type) == (shape, len(shape), np.float64)
    assert (tensor.fill_value, tensor.shape_type) == (0, (np.int64,) * len(shape))
    np.testing.assert_array_equal(np.asarray(tensor), array)
    if array.size and layout != "swapped":
        assert np.shares_memory(tensor.to_numpy(), array)
    for index in np.ndindex(shape):
        assert tensor[index] == array[index]
        tensor[index] = -1
    assert (tensor.to_numpy() == -1).all()
    assert fl.ftype(tensor.ftype.construct(shape)) == fl.ftype(array)


def test_indices_are_checked_on_each_axis():
    tensor = Dense.from_numpy(np.arange(24).reshape(4, 6))
    assert tensor[1, -1] == 11
    for index in [(0, 7), (4, 0), (0, -7)]:
        with pytest.raises(fl.BoundsError):
            tensor[index]
    for index in [(0,), (0, 0, 0)]:
        with pytest.raises(fl.ShapeError):
            tensor[index]
    with pytest.raises(fl.DTypeError):
        tensor[0, 0] = 0.5
    with pytest.raises(fl.FormatError, match="reach outside"):
        Dense(tensor.buffer, (4, 6), offset=1)


@pytest.mark.parametrize("add", [fl.add, np.add, operator.add, "add"])
def test_the_lifecycle_touches_only_the_view(add):
    room = np.zeros((4, 6))
    tensor = Dense.from_numpy(room[::2, ::-3]).declare(1, add, (2, 2))
    tensor.access([1], add).access([0], add).increment(4)
    assert tensor.freeze(add).access([1, 0], None).unwrap() == room[2, 5] == 5
    assert room.sum() == 8
    with pytest.raises(fl.ShapeError):
        tensor.thaw(add).declare(0, add, (3, 3))
    room.flags.writeable = False
    with pytest.raises(fl.FormatError, match="read-only"):
        Dense.from_numpy(room[::2]).declare(0, add, (2, 6))


def test_ftypes():
    A = np.ones((4, 6))
    assert fl.ftype(A) == fl.ftype(A[:2]) == fl.BufferizedNDArrayFType(float, 2)
    assert (
        len({fl.ftype(x) for x in (A, A.T, A[:, :2], A[:, ::2], A[0], A.astype(int), 1, 1.0)}) == 8
    )
    with pytest.raises(AttributeError):
        fl.ftype(A).ndim = 3
    converted = fl.ftype(A.T.astype(np.float32))(A)
    assert_same(converted.to_numpy(), A.astype(np.float32))
    assert converted.to_numpy().flags.f_contiguous
    assert np.shares_memory(fl.ftype(A[:, ::2]).from_numpy(A).to_numpy(), A)


def test_buffers():
    buffer = fl.NumpyBuffer(array := np.zeros(3, np.int8))
    buffer.store(2, 7)
    assert (buffer.length(), buffer.load(2), array[2]) == (3, 7, 7)
    for position in (-1, 3):
        with pytest.raises(fl.BoundsError):
            buffer.load(position)
    with pytest.raises(fl.FormatError):
        fl.NumpyBuffer(array[::2])
