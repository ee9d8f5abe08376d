"""Solvers, models, filters and statistics."""

import numpy as np
import scipy.linalg
import scipy.ndimage
import scipy.sparse as sp
import scipy.sparse.linalg
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

from tests.capture.programs import definite, floats, generator, given, integers, signed


def laplacian_matrix(n):
    return lambda _: sp.diags_array([-1.0, 3.0, -1.0], offsets=[-1, 0, 1], shape=(n, n)).tocsr()


@given(definite(5))
def cholesky_by_rows(A):
    A[0, 0] = np.sqrt(A[0, 0])
    for i in range(1, A.shape[0]):
        for j in range(i):
            A[i, j] -= np.dot(A[i, :j], A[j, :j])
            A[i, j] /= A[j, j]
        A[i, i] = np.sqrt(A[i, i] - np.dot(A[i, :i], A[i, :i]))


@given(lambda rng: rng.random(6) / 4)
def levinson(r):
    y = np.empty_like(r)
    alpha, beta = -r[0], 1.0
    y[0] = -r[0]
    for k in range(1, r.shape[0]):
        beta *= 1.0 - alpha * alpha
        alpha = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
    return y


@given(floats(5, 5), floats(5))
def elimination_with_pivots(A, b):
    n = len(b)
    M = np.hstack([A, b.reshape(-1, 1)])
    for k in range(n):
        p = np.argmax(np.abs(M[k:, k])) + k
        if p != k:
            M[[k, p]] = M[[p, k]]
        M[k + 1 :] -= np.outer(M[k + 1 :, k] / M[k, k], M[k])
    x = np.zeros(n)
    for i in reversed(range(n)):
        x[i] = (M[i, -1] - M[i, i + 1 : n] @ x[i + 1 :]) / M[i, i]
    return x


@given(floats(5, 3))
def householder(A):
    m, n = A.shape
    Q, R = np.eye(m), A.copy()
    for k in range(n):
        v = R[k:, k].copy()
        v[0] += np.copysign(np.linalg.norm(v), v[0])
        v /= np.linalg.norm(v)
        H = np.eye(m)
        H[k:, k:] -= 2.0 * np.outer(v, v)
        R, Q = H @ R, Q @ H
    return Q, np.triu(R)


@given(1.5, 0.5, floats(4, 5), floats(4, 4), floats(4, 5))
def symmetric_product(alpha, beta, C, A, B):
    temp = np.empty((C.shape[1],), dtype=C.dtype)
    C *= beta
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            C[:i, j] += alpha * B[i, j] * A[i, :i]
            temp[j] = B[:i, j] @ A[i, :i]
        C[i, :] += alpha * B[i, :] * A[i, i] + alpha * temp


@given(laplacian_matrix(8), floats(8))
def conjugate_gradients(A, b):
    x = np.zeros_like(b)
    r = b - A @ x
    p, old = r.copy(), r @ r
    for _ in range(100):
        Ap = A.dot(p)
        alpha = old / (p @ Ap)
        x += alpha * p
        r -= alpha * Ap
        if np.sqrt(new := r @ r) < 1e-6:
            break
        p, old = r + (new / old) * p, new
    return x


@given(lambda rng: sp.csr_matrix(sp.random(7, 7, 0.4, rng=rng) + sp.eye(7)), 0.85)
def pagerank(A, damping):
    n = A.shape[0]
    degree = np.asarray(A.sum(axis=1)).ravel()
    P = sp.diags(1 / degree) * A
    rank = np.full(n, 1 / n)
    while True:
        new = damping * (P.T * rank) + (1 - damping) / n
        if np.abs(new - rank).sum() < 1e-4:
            return new
        rank = new


@given(laplacian_matrix(6), floats(6), 2)
def sparse_by_hand(A, x, n):
    solver = scipy.sparse.linalg.splu(A.tocsc())
    for _ in range(n):
        for i in range(A.shape[0]):
            for p in range(A.indptr[i], A.indptr[i + 1]):
                x[i] += 0.1 * A.data[p] * x[A.indices[p]]
        B = A + sp.diags_array(x)
        x = (
            scipy.sparse.linalg.spsolve(B.tocsc(), x)
            + solver.solve(x)
            + (B @ B).diagonal()
            + A[1, 2]
        )
    return x


@given(floats(6, 7), floats(6, 7), 3)
def gray_scott(u, v, steps):
    def laplacian(z):
        return (
            np.roll(z, 1, 0) + np.roll(z, -1, 0) + np.roll(z, 1, 1) + np.roll(z, -1, axis=1) - 4 * z
        )

    for _ in range(steps):
        uvv = u * v * v
        u += 0.16 * laplacian(u) - uvv + 0.035 * (1 - u)
        v += 0.08 * laplacian(v) + uvv - 0.1 * v
    return np.clip(u, 0, 1)


@given(floats(6, 6), 3)
def shallow_water(eta, steps):
    n = eta.shape[0]
    u, v, energy = np.zeros((n + 1, n)), np.zeros((n, n + 1)), []
    for _ in range(steps):
        u[1:-1] -= 0.1 * np.diff(eta, axis=0)
        v[:, 1:-1] -= 0.1 * np.diff(eta, axis=1)
        padded = np.pad(eta + 1, 1, mode="edge")
        flux = u * np.where(u > 0, padded[:-1, 1:-1], padded[1:, 1:-1])
        eta = (
            eta - 0.1 * (np.diff(flux, axis=0) + np.diff(v, axis=1)) + 0.01 * np.pad(eta, 1)[2:, 2:]
        )
        energy.append((eta**2).sum())
    return eta, np.array(energy)


@given(floats(4, 5, 9), 2)
def lattice_boltzmann(F, steps):
    cxs, cys = np.array([0, 0, 1, 1, 1, 0, -1, -1, -1]), np.array([0, 1, 1, 0, -1, -1, -1, 0, 1])
    weights = np.array([4 / 9, 1 / 9, 1 / 36, 1 / 9, 1 / 36, 1 / 9, 1 / 36, 1 / 9, 1 / 36])
    X, Y = np.meshgrid(range(5), range(4))
    wall = (X - 2) ** 2 + (Y - 2) ** 2 < 2
    for _ in range(steps):
        for i, cx, cy in zip(np.arange(9), cxs, cys):
            F[:, :, i] = np.roll(F[:, :, i], (cy, cx), axis=(0, 1))
        bounced = F[wall, :][:, [0, 5, 6, 7, 8, 1, 2, 3, 4]]
        rho = np.sum(F, 2)
        ux = np.sum(F * cxs, 2) / rho
        F += -(F - rho[..., None] * weights * (1 + 3 * cxs * ux[..., None])) / 0.6
        F[wall, :] = bounced


@given(floats(8), 3)
def split_step(psi, steps):
    k = 2 * np.pi * np.fft.fftfreq(len(psi))
    for _ in range(steps):
        psi = np.fft.ifft(np.exp(-0.05j * k**2) * np.fft.fft(psi))
        psi *= np.exp(-0.1j * np.abs(psi) ** 2)
    return psi, np.fft.irfft(np.fft.rfft(psi.real) * 2)


def _lorenz(state):
    x, y, z = state
    return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


@given(floats(3), 0.01, 5)
def runge_kutta(y0, h, n):
    ys = np.zeros((n + 1, 3))
    ys[0] = y = y0
    for i in range(n):
        k1 = _lorenz(y)
        k2 = _lorenz(y + h / 2 * k1)
        y = y + h * k2 + 1e-3 * np.cross(k1, y)
        ys[i + 1] = y
    return ys


@given(floats(5, 1))
def kalman(measurements):
    F, H = np.array([[1.0, 0.1], [0.0, 1.0]]), np.array([[1.0, 0.0]])
    x, P, out = np.zeros(2), np.eye(2), np.empty((len(measurements), 2))
    for t, z in enumerate(measurements):
        x, P = F @ x, F @ P @ F.T + 0.01 * np.eye(2)
        K = P @ H.T @ np.linalg.inv(H @ P @ H.T + 0.5)
        x = x + K @ (z - H @ x)
        P = (np.eye(2) - K @ H) @ P
        out[t] = x
    return out


@given(floats(12, 2), 3)
def k_means(X, k):
    centers = X[:k].copy()
    for _ in range(10):
        labels = np.argmin(((X[:, None, :] - centers[None]) ** 2).sum(-1), axis=1)
        new = np.array([X[labels == j].mean(axis=0) for j in range(k)])
        if np.allclose(new, centers):
            break
        centers = new
    return centers, labels, np.bincount(labels, minlength=k)


@given(signed(8, 3), integers(2, 8), 4)
def logistic_regression(X, y, epochs):
    w, b = np.zeros(X.shape[1]), 0
    for _ in range(epochs):
        p = scipy.special.expit(X @ w + b)
        w -= 0.1 * X.T @ (p - y) / len(y)
        b -= 0.1 * np.mean(p - y)
    return w, b


@given(signed(6, 4), integers(3, 6), signed(4, 5), signed(5, 3), 2)
def two_layers(X, y, W1, W2, steps):
    for _ in range(steps):
        h = np.maximum(0, X @ W1)
        e = np.exp((s := h @ W2) - s.max(axis=1, keepdims=True))
        d = e / e.sum(axis=1, keepdims=True)
        loss = -np.log(d[range(len(y)), y]).mean()
        d[np.arange(len(y)), y] -= 1
        dh = d @ W2.T
        dh[h <= 0] = 0
        W2 -= 0.1 * h.T @ d
        W1 -= 0.1 * X.T @ dh
    return loss


@given(floats(3, 3), floats(3, 4), integers(4, 6))
def viterbi(A, B, observed):
    T, n = len(observed), A.shape[0]
    score, back = np.zeros((T, n)), np.zeros((T, n), dtype=int)
    score[0] = np.log(B[:, observed[0]])
    for t in range(1, T):
        candidates = score[t - 1][:, np.newaxis] + np.log(A)
        back[t] = candidates.argmax(0)
        score[t] = candidates.max(0) + np.log(B[:, observed[t]])
    path = [score[-1].argmax()]
    for t in range(T - 1, 0, -1):
        path.append(back[t, path[-1]])
    return np.array(path[::-1])


@given(integers(4, 7), integers(4, 6))
def edit_distance(a, b):
    d = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int32)
    d[:, 0], d[0] = np.arange(len(a) + 1), range(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            d[i][j] = min(d[i - 1][j] + 1, d[i][j - 1] + 1, d[i - 1][j - 1] + cost)
    return d[-1, -1]


@given(floats(6, 6))
def dijkstra(W):
    distance, done = np.full(len(W), np.inf), np.zeros(len(W), bool)
    distance[0] = 0
    while not done.all():
        u = np.where(done, np.inf, distance).argmin()
        done[u] = True
        for v in np.where(~done)[0]:
            distance[v] = min(distance[v], distance[u] + W[u, v])
    return distance


@given(integers(256, 6, 7, dtype=np.uint8))
def image_filters(image):
    h, w = image.shape
    padded, out = np.pad(image, 1, mode="reflect"), np.zeros_like(image)
    sobel, edges = np.array([[1, 0, -1], [2, 0, -2], [1, 0, -1]]), np.zeros((h, w), np.float32)
    for y in range(h):
        for x in range(w):
            window = padded[y : y + 3, x : x + 3]
            out[y, x] = np.median(window)
            edges[y, x] = np.hypot(np.sum(window * sobel), np.sum(window * sobel.T))
            near = image[max(y - 1, 0) : y + 2, max(x - 1, 0) : min(x + 2, w)]
            edges[y, x] += near.max() - near.mean()
    histogram, _ = np.histogram(out.flatten(), 8, (0, 256))
    table = (histogram.cumsum() * 255 / out.size).astype("uint8")
    return (
        table[out // 32],
        scipy.ndimage.gaussian_filter(edges, 1),
        sliding_window_view(out, (2, 2)).max((2, 3)),
    )


@given(floats(5, 6))
def dither(image):
    for y in range(image.shape[0] - 1):
        for x in range(1, image.shape[1] - 1):
            new = np.round(old := image[y, x])
            image[y, x] = new
            image[y, x + 1] += (old - new) * 7 / 16
            image[y + 1, x - 1 : x + 2] += (old - new) * np.array([3, 5, 1]) / 16


@given(integers(2, 6, 6), 3)
def life(board, steps):
    for _ in range(steps):
        neighbours = sum(
            np.roll(np.roll(board, i, 0), j, 1) for i in (-1, 0, 1) for j in (0, 1) if i or j
        )
        board = ((neighbours == 3) | (board & (neighbours == 2))).astype(int)
    return board


@given(signed(10), generator, 5)
def bootstrap(x, rng, n):
    statistics = np.empty((n, 3))
    for i in range(n):
        sample = rng.choice(x, size=len(x))
        low, high = np.percentile(sample, [25, 75])
        statistics[i] = sample.std(ddof=1), high - low, np.unique(sample).size
    return np.cov(statistics.T), np.average(statistics, 0, np.arange(1, n + 1))


@given(floats(12), floats(12), 3)
def ring_means(data, radius, count):
    top, means = radius.max(), np.zeros(count)
    for i in range(count):
        inside = np.logical_and(top * i / count <= radius, radius < top * (i + 1) / count)
        means[i] = data[inside].sum() / max(inside.sum(), 1)
    return means


@given(signed(2, 4, 4, 3), signed(12, 2))
def pooling(x, W):
    out = np.empty([x.shape[0], x.shape[1] // 2, x.shape[2] // 2, x.shape[3]], dtype=x.dtype)
    for i in range(x.shape[1] // 2):
        for j in range(x.shape[2] // 2):
            out[:, i, j, :] = np.max(x[:, 2 * i : 2 * i + 2, 2 * j : 2 * j + 2, :], axis=(1, 2))
    return np.reshape(out, (len(x), -1)) @ W


@given(floats(2))
def newton(x):
    for iteration in range(20):
        f = np.array([x[0] ** 2 + x[1] ** 2 - 4, np.exp(x[0]) + x[1] - 1])
        J = np.array([[2 * x[0], 2 * x[1]], [np.exp(x[0]), 1]])
        step = scipy.linalg.solve(J, -f)
        x = x + step / max(1.0, np.linalg.norm(step))
        if np.linalg.norm(step, np.inf) < 1e-4:
            return x, iteration
    return x, -1


@given(definite(4), 2)
def decompositions(A, n):
    for _ in range(n):
        q, r = np.linalg.qr(A)
        A = r @ q
        values, vectors = np.linalg.eigh(A)
        A = A + np.diag(np.sort(values)[::-1]) / np.linalg.det(A) + abs(vectors).trace()
    return np.linalg.svd(A, compute_uv=False), np.linalg.lstsq(A, A[0], rcond=None)[0]


@given(floats(5, 3), 0.01)
def pair_forces(x, dt):
    forces = np.zeros(x.shape)
    for i in range(len(x) - 1):
        for j in range(i + 1, len(x)):
            d = x[i] - x[j]
            d -= np.rint(d)
            if (r2 := np.dot(d, d)) < 0.3:
                forces[i] += d / r2
                forces[j] -= d / r2
    x += dt * forces
    x %= 1.0


@given(5, 4, 8)
def escape_times(width, height, limit):
    out = np.zeros((height, width), dtype=np.uint8)
    for row, im in enumerate(np.linspace(-1, 1, height)):
        for column, re in enumerate(np.linspace(-2, 0.5, width)):
            c, z, n = complex(re, im), 0j, 0
            while abs(z) <= 2 and n < limit:
                z = z * z + c
                n += 1
            out[row, column] = n
    return out


@given(100.0, 0.2, 6)
def binomial_tree(spot, volatility, n):
    up = np.exp(volatility / np.sqrt(n))
    values = np.maximum(100 - spot * up ** np.arange(n, -n - 1, -2), 0)
    for i in range(n - 1, -1, -1):
        prices = spot * up ** (i - 2 * np.arange(i + 1))
        values = np.maximum(0.5 * (values[:-1] + values[1:]), 100 - prices)
    return values[0]


@given(floats(9, dtype=np.float32), 3)
def moving_statistics(x, window):
    out = np.full(x.shape, np.nan, x.dtype)
    for i in range(window, len(x)):
        part = x[i - window : i]
        out[i] = (x[i] - np.mean(part)) / (np.std(part) + 1) + np.cumsum(part)[-1]
        out[i] += np.searchsorted(np.sort(part), x[i]) + np.interp(0.5, [0, 1], part[:2])
    return out


@given(floats(3, 4))
def functions_of_functions(a):
    step = np.vectorize(lambda v: 1.0 if v > 0.5 else v * v)
    spread = np.apply_along_axis(lambda row: row.max() - row.min(), 1, a)
    return step(a), spread, np.fromfunction(lambda i, j: i * j, a.shape)
