"""`fl.as_torch`, and tensors that require a gradient."""

import numpy as np
import pytest

import finchlite as fl
from tests.gradients import programs

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def interpreted():
    with fl.options(backend="assembly"):
        yield


def tensors(*shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [
        (torch.rand(x, generator=generator, dtype=dtype) + 0.5).requires_grad_() for x in shapes
    ]


def layer(X, W):
    return np.tanh(X @ W), (X * X).sum()


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (layer, [(2, 3), (3, 2)]),
        (programs.product, [(2, 3), (3, 2)]),
        (programs.time_steps, [(3, 3), (3,), ()]),
        (programs.updates_its_arguments, [(2, 3), (3,)]),
        (lambda a: a[::-1], [(3,)]),
    ],
)
def test_gradcheck(function, shapes):
    assert torch.autograd.gradcheck(fl.as_torch(function), tensors(*shapes))
    assert torch.autograd.gradgradcheck(fl.as_torch(function), tensors(*shapes))


def test_complex_numbers():
    function = fl.as_torch(lambda a, b: np.fft.fft(a * b.conj()) * abs(a))
    assert torch.autograd.gradcheck(function, tensors((3,), (3,), dtype=torch.complex128))
    assert torch.autograd.gradgradcheck(function, tensors((3,), (3,), dtype=torch.complex128))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_parameters_in_a_dict(dtype):
    module, (X,) = torch.nn.Linear(3, 2, dtype=dtype), tensors((4, 3), dtype=dtype)
    function = fl.as_torch(
        lambda p, X, rows, *, scale: (X @ p["weight"].T + p["bias"])[rows] * scale
    )
    rows = torch.tensor([0, 0, 3])
    ours = function(dict(module.named_parameters()), X.detach(), rows, scale=2)
    theirs = module(X.detach())[rows] * 2
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), [*module.parameters()]) for y in (ours, theirs))
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_memory_is_shared(dtype):
    seen, (a,) = [], tensors((3,), dtype=dtype)

    def f(a):
        seen.append(a)
        return (seen.append(y := a * a), y)[1]

    y = fl.as_torch(f)(a)
    assert [x.ctypes.data for x in seen] == [a.data_ptr(), y.data_ptr()]


def test_an_input_that_has_changed_is_noticed():
    (a,) = tensors((3,))
    y = fl.as_torch(np.sin)(b := a * 1)
    b += 1
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_sparse_tensor():
    A, (X,) = (
        torch.tensor([[1.0, 0], [2, 3]]).double().to_sparse().requires_grad_(),
        tensors((2, 2)),
    )
    fl.as_torch(lambda A, X: A @ X)(A, X).sum().backward()
    torch.testing.assert_close(A.grad.to_dense(), (A.to_dense() != 0) * X.sum(1))
    torch.testing.assert_close(X.grad, A.to_dense().sum(0)[:, None].expand(2, 2))


def test_elsewhere_a_gradient_would_be_lost():
    weights, double = torch.nn.Parameter(torch.ones(2, 2)), fl.jit(lambda a: a * 2)
    calls = [
        lambda: fl.asarray(weights) * 2,
        lambda: double(weights),
        lambda: programs.product(weights, weights),
        lambda: fl.einsum("ij,jk", weights, weights),
        lambda: fl.asarray(weights.to_sparse() if torch.is_grad_enabled() else sparse) * 2,
        lambda: fl.as_torch(lambda a: a @ weights)(torch.ones(2, 2)).detach(),
    ]
    sparse = weights.to_sparse()
    for call in calls:
        with torch.no_grad():
            assert fl.asarray(call()).to_numpy().tolist() == [[2, 2], [2, 2]]
        with pytest.raises(fl.DTypeError, match=r"fl\.as_torch"):
            call()
