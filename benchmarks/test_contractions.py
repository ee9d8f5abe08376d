"""Tensor contractions from the TCCG list, and the thin cases, as einsums."""

import math

import numpy as np
import pytest

import finchlite as fl
from benchmarks.conftest import optional
from benchmarks.peaks import Work

torch, jax, tblis = map(optional, ("torch", "jax", "pytblis"))
if jax:
    jax.config.update("jax_enable_x64", True)

#: Each with the size of most of its labels, and of the others.
TCCG = {
    "akb,jk->jba": (152, {"j": 24}),
    "akbc,jk->cjba": (44, {"j": 24}),
    "cabkd,kj->dcjba": (20, {"j": 24}),
    "ap,srqp->srqa": (40, {}),
    "cr,srba->scba": (40, {}),
    "lki,kjl->ji": (136, {}),
    "lki,jl->kji": (136, {}),
    "kmli,ljm->kji": (44, {}),
    "njmi,mknl->lkji": (34, {}),
    "lnim,kmjn->lkji": (34, {}),
    "amji,cbkm->kjicba": (12, {"m": 24}),
}
THIN = {
    "ij,j->i": (2000, {}),
    "ij,i->j": (2000, {}),
    "i,i->": (2_000_000, {}),
    "i,j->ij": (2000, {}),
    "bik,bkj->bij": (4, {"b": 100_000}),
    "bik,bjk->bij": (32, {"b": 2000}),
    "ik,kj->ij": (300, {"i": 10_000, "j": 4}),
    "ki,kj->ij": (16, {"k": 200_000}),
    "ik,jk->ij": (1500, {"i": 8}),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("spec", [*TCCG, *THIN])
def test_einsum(race, spec, dtype):
    rng, (size, sizes) = np.random.default_rng(0), (TCCG | THIN)[spec]
    operands = [
        rng.random([sizes.get(x, size) for x in word], dtype)
        for word in spec.split("->")[0].split(",")
    ]
    np.testing.assert_allclose(
        result := fl.einsum(spec, *operands),
        np.einsum(spec, *operands, optimize=True),
        rtol=1e-3 if dtype == "float32" else 1e-10,
    )
    peers = {"NumPy": lambda: np.einsum(spec, *operands, optimize=True)}
    if torch:
        tensors = list(map(torch.from_numpy, operands))
        peers["PyTorch"] = lambda: torch.einsum(spec, *tensors)
    if jax:
        arrays = list(map(jax.device_put, operands))
        compiled = jax.jit(lambda *x: jax.numpy.einsum(spec, *x))
        peers["JAX"] = lambda: compiled(*arrays).block_until_ready()
    if tblis and spec in TCCG:
        peers["TBLIS"] = lambda: tblis.einsum(spec, *operands)
    terms = math.prod(sizes.get(x, size) for x in set(filter(str.isalpha, spec)))
    race(
        "contractions" if spec in TCCG else "thin contractions",
        f"{spec} {dtype}",
        lambda: fl.einsum(spec, *operands),
        peers,
        Work.of(*operands, result, flops=2 * terms, itemsize=result.itemsize),
    )
