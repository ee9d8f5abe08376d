"""NumPy's functions and methods under `fl.jit`: on arguments, and on what a loop computes."""

import numpy as np
import pytest
import scipy.special

import finchlite as fl
from tests.capture.programs import assert_alike
from tests.capture.twins import with_source

#: x and y are vectors, A is a matrix, S is positive definite, k holds indices, and n is 4.
CALLS = """
np.linspace(0, x[0], n); np.linspace(x, y, 3); np.linspace(0, 1, n, retstep=True)
np.logspace(0, 1, n); np.geomspace(1, 9, n); np.arange(0, 2 + x[0], 0.5); np.arange(n)[::-1]
np.mgrid[:n, :3]; np.mgrid[0:1:n * 1j]; np.ogrid[:n, 1:3]; np.meshgrid(x, y); np.indices((n, 2))
np.meshgrid(x, y, indexing='ij', sparse=True); np.ix_(k, k); A[np.ix_(k, k)]; np.r_[x, 0, y]
np.c_[x, y]; np.s_[1:n]; np.eye(n, k=1); np.identity(n); np.tri(n); np.full((n, 2), x[0])
np.zeros((n, 2), order='F'); np.ones_like(A, int); np.full_like(x, y[1]); np.array([x, y])
np.array([x[0], 1, n]); np.asarray(x, np.float32); np.asfortranarray(A); np.copy(A, order='F')
np.outer(x, y); np.add.outer(k, x); np.maximum.reduce(A); np.bitwise_xor.reduce(k)
np.logaddexp.reduce(x); np.add.accumulate(A, 1); np.maximum.accumulate(x)
np.add.reduceat(x, [0, 2]); np.add.at(x, k, y); np.minimum.at(A, (k, k), x); np.negative.at(x, k)
np.add(x, y, out=x); np.multiply(x, 2, out=y, where=x > 0)
np.divide(x, y, out=np.zeros_like(x), where=y > 0); np.add(k, k, dtype=float); np.divmod(x, y)
np.modf(x); np.frexp(x); np.ldexp(x, k); np.cbrt(x); np.heaviside(x, 0.5); np.gcd(k, 6)
np.fmax(x, y); np.fmod(x, y); np.float_power(k, 2); np.exp2(x); np.split(x, 2)
np.split(A, [1, n], 1); np.array_split(x, 3); np.hsplit(A, [2]); np.append(x, y[0])
np.append(A, A, 0); np.insert(x, 1, y[0]); np.delete(A, 1, 0); np.delete(x, k[0]); np.resize(x, 6)
np.concatenate((x, [0], y)); np.concatenate([A, A], axis=None); np.vstack([x, y]); np.hstack([x, 1])
np.dstack([A, A]); np.column_stack([x, A]); np.block([[S, A]]); np.stack([x, y], -1)
np.tile(x, (2, n)); A.flatten(); A.flatten('F'); A.ravel(order='F'); A.reshape(5, n, order='F')
A.T.reshape(-1); np.repeat(x, 2); x.repeat(k); np.repeat(A, n, 1); A.cumsum(); np.cumsum(A, 0)
x.cumprod(); x.view(np.int64); A.view(); k.view(np.uint8); x.astype(np.float32).view(np.uint32)
A.flat[3]; np.average(A, 0); np.average(x, weights=y * y); np.cov(A); np.cov(x, y); np.corrcoef(A)
np.ptp(A, 1); np.median(A); np.median(A, axis=0); np.percentile(x, [25, 75]); np.quantile(x, 0.3)
np.std(A, 0, ddof=1); np.nanmean(A); np.nanmedian(x); np.nanmax(A, 1); A.sum(where=A > 0)
A.max(initial=0); A.mean((0, 1)); np.histogram(x); np.histogram(x, 3, (-1, 1), weights=y)
np.histogram2d(x, y, 2); np.digitize(x, [0, 1]); np.bincount(k); np.bincount(k, x, n)
np.argpartition(x, 2)[2]; np.partition(x, 1)[1]; np.argsort(-x); np.sort(A, 0); x.sort()
x.argsort(); np.lexsort((x, k)); np.unique(k); np.unique(k, return_inverse=True)
np.searchsorted(np.sort(x), y); np.isin(k, [1, 2]); np.setdiff1d(k, [0]); np.union1d(k, k + 1)
np.diag(x); np.diag(A, 1); np.diag(x, -1); np.diagflat(x); np.kron(S, A); np.trace(A); np.vander(x)
np.fill_diagonal(A, x); np.triu(A, 1); np.tril_indices(n); S[np.triu_indices(n, 1)]
A[np.diag_indices(n)]; sliding_window_view(x, 2); sliding_window_view(A, (2, 3)).sum((2, 3))
sliding_window_view(A, 2, 1)[::2]; sliding_window_view(A * 2, (2, 2), (1, 1)).max(-1)
sliding_window_view(A.T, [2, 1])[::-1, 1:].reshape(-1); as_strided(x, (3, 2), (8, 8)) * 1
np.matmul(A.T, x, dtype=np.float32); np.dot(x, y); x.dot(A); np.inner(A, A); np.vdot(x, y)
np.tensordot(A, A, 2); np.einsum('ij,i->j', A, x); np.cross(x[:3], y[1:])
np.einsum('ij,ik', A, A, optimize=True); np.matmul(S, x, out=y); np.dot(S, x, out=y); TABLE[k]
TABLE[k[0]]; TABLE.take(k); np.take(TABLE, k); TABLE[:n] * x; np.take(x, k + 3, mode='clip')
np.take_along_axis(A, k[:, None], 1); np.put(x, k, y); np.putmask(x, x > 0, y)
np.place(x, x > 0, [1, 2]); np.copyto(x, y, where=y > 0); np.put_along_axis(A, k[:, None], 0, 1)
np.choose(k % 2, [x, y]); np.select([x > 0, y > 0], [x, y]); np.compress(x > 0, y)
np.extract(x > 0, y); np.piecewise(x, [x < 0, x >= 0], [-1, 1]); np.argwhere(A > 0)
np.nonzero(A > 0); np.where(x > 0); np.flatnonzero(x > 0); np.count_nonzero(A > 0, 0)
np.trim_zeros(k); np.unravel_index(A.argmax(), A.shape); np.ravel_multi_index((k, k), A.shape)
np.clip(x, y.min(), 0.5); np.linalg.solve(S, x); np.linalg.inv(S); np.linalg.cholesky(S)
np.linalg.det(S); np.linalg.slogdet(S); np.linalg.eigh(S); np.linalg.eigvalsh(S); np.linalg.svd(A)
np.linalg.qr(A); np.linalg.pinv(A); np.linalg.lstsq(A.T, A[0])[0]; np.linalg.norm(A)
np.linalg.norm(A, axis=1); np.linalg.norm(x, np.inf); np.linalg.norm(x, 1)
np.linalg.matrix_power(S, 3); np.linalg.matrix_rank(A); np.linalg.multi_dot([S, S, A])
np.fft.fft(x); np.fft.ifft2(np.fft.fft2(A)).real; np.fft.irfft(np.fft.rfft(x), n)
np.fft.fftshift(A); np.fft.fftfreq(n, x[0]); special.erf(x); special.expit(x)
special.gammaln(k + 1); special.logsumexp(A, 1); special.softmax(x); special.erfc(x[0])
special.jv(0, x); special.comb(n, k); special.xlogy(k, k); special.ndtr(x); np.convolve(x, y)
np.convolve(x, [1, 2, 1], 'same'); np.correlate(x, y[:2]); np.interp(x, TABLE, TABLE**2)
np.gradient(A); np.gradient(x, 0.5); np.diff(A, 2); np.ediff1d(x); np.trapezoid(x, y)
np.polyval(x, y); np.polyfit(x, y, 1); np.pad(A, 1); np.pad(x, (1, 2), 'edge'); np.pad(A, 1, 'wrap')
np.pad(A, n // 2, 'reflect'); np.roll(A, (1, -1), (0, 1)); np.roll(x, k[0]); np.flip(A); np.rot90(A)
np.moveaxis(A, 0, 1); A.swapaxes(0, 1); np.squeeze(A[None]); np.atleast_3d(A)
np.broadcast_to(x, (2, n)); np.angle(x + 1j * y); np.sinc(x); np.round(x, 2); np.fix(x); np.sign(x)
np.real_if_close(x + 0j); np.nan_to_num(x); np.unwrap(x); np.deg2rad(k); np.isclose(x, y)
np.allclose(x, y); np.array_equal(x, x); np.any(A > 1, 1); np.isscalar(x[0]); np.packbits(x > 0)
x.tolist(); x.item(1); A.nbytes; A.strides; A.flags.c_contiguous; x.conj(); x.tobytes()
A.take(k, 0); np.hanning(n); np.finfo(x.dtype).eps; np.iinfo(k.dtype).max; np.prod(A.shape)
np.sum([x[0], y[0]]); np.max([x, y], 0); np.apply_along_axis(np.sort, 0, A)
np.vectorize(lambda v: v if v > 0 else 0.0)(x); np.fromiter((v * 2 for v in x), float)
"""
SCOPE = {
    "np": np,
    "special": scipy.special,
    "TABLE": np.arange(9.0),
    **{x: getattr(np.lib.stride_tricks, x) for x in ("sliding_window_view", "as_strided")},
}
FORMS = {
    "once": "return {}",
    "in a loop": "for t in range(n - 2):\n  x += 0.25; A -= 0.25; S *= 2; k ^= 1\n"
    "  result = {}\n return result",
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("call", CALLS.strip().replace("\n", "; ").split("; "))
def test_call(call, form):
    text = f"def f(x, y, A, S, k, n):\n {FORMS[form].format(call)}"
    exec(with_source(text), scope := {"__name__": "script", **SCOPE})
    compiled = fl.jit(scope["f"])
    for seed in range(2):
        outcomes = []
        for function in (compiled, scope["f"]):
            rng = np.random.default_rng(seed)
            (x, y), A = rng.normal(size=(2, 4)), rng.normal(size=(4, 5))
            arguments = x, y, A, A @ A.T + np.eye(4), rng.integers(4, size=4), 4
            with fl.options(backend="assembly"):
                outcomes.append((function(*arguments), arguments))
        assert_alike(*outcomes)
