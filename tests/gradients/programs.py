"""Programs with updates, branches and loops. Each takes some of A (4 by 3), S, x and c."""

import math

import numpy as np

import finchlite as fl

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def updates_its_arguments(A, x):
    A *= x
    x += A[0] ** 2
    A[1:] = A[:-1] * x
    return A


@program
def updates_through_views(A):
    B = A * 2
    row, column, flat = B[1], B.T[0], B.reshape(-1)
    row *= column[:3]
    flat[::5] = np.sin(flat[1:4])
    np.exp(B[2], out=B[3])
    np.fill_diagonal(B[:3], A[3, 0])
    return B * row


@program
def scatters(A, x):
    B = np.tanh(A)
    B[[0, 2, 0]] = A[1:] * x
    B[A > 1.2] = x[0]
    B[A < 0.8] *= A[A < 0.8]
    B[[1, 1], [2, 0]] += x[:2]
    return B**2


@program
def adds_at(A, x):
    B = np.ones((2, 3))
    np.add.at(B, [1, 1, 0, 1], A * x)
    np.multiply.at(B, ([0, 0, 1], [2, 2, 1]), x)
    np.maximum.at(x, [0, 0, 1], A[:3, 0])
    return B * x


@program
def branches(A, x, c):
    if x.sum() > 1:
        y = A @ x
    else:
        y = A[:, 0]
    if c < 1:
        y = y * c
    elif y[0] > 0:
        y = np.sin(y) / max(c, 0.5, float(x[0]))
    return y if y.max() < 100 else -y


@program
def returns_early(x, c):
    for v in x:
        if v * c > 1:
            return v * c
        c = c * (v + 0.5)
    return c


@program
def recurrence(x, c):
    s = 0.3
    for k in range(7):
        s = math.sin(s * c) + x[k % 3] * s
    return s


@program
def two_carried(x):
    a, b = x[0], x[1]
    for _ in range(5):
        a, b = b * x[2], a + np.cos(b)
    return a * b


@program
def time_steps(S, x, c):
    for _ in range(4):
        x = np.tanh(S @ x * 0.2 + c * x)
    return x


@program
def diffusion(A, c):
    for _ in range(5):
        A[1:-1] += 0.1 * c * (A[2:] - 2 * A[1:-1] + A[:-2]) * A[1:-1]
    return A


@program
def two_buffers(A, c):
    old, new = A.copy(), np.zeros_like(A)
    for _ in range(3):
        new[:, 1:] = np.sin(old[:, :-1]) * c + old[:, 1:]
        old, new = new, old
    return old + 2 * new


@program
def two_loops(x, c):
    for _ in range(3):
        x = np.cos(x * c)
    x = x * x.sum()
    for k in range(2):
        x[k] *= x[k + 1]
    return x


@program
def keeps_a_history(x, c):
    states = np.zeros((5, 3))
    states[0] = x
    for t in range(4):
        states[t + 1] = np.sin(states[t] * c) + states[t, ::-1]
    return states


@program
def grows(x):
    for _ in range(3):
        x = np.concatenate([x * x[0], np.sin(x[-2:])])
    return x


@program
def shrinks(A):
    for _ in range(2):
        A = A[1:] * A[:-1]
    return A


@program
def factorizes(S):
    for k in range(len(S) - 1):
        S[k + 1 :, k] /= S[k, k]
        S[k + 1 :, k + 1 :] -= np.outer(S[k + 1 :, k], S[k, k + 1 :])
    return S


@program
def substitutes(S, x):
    for i in reversed(range(len(x))):
        x[i] = (x[i] - S[i, i + 1 :] @ x[i + 1 :]) / S[i, i]
    return x


@program
def sweeps(A):
    for _ in range(2):
        for i in range(1, len(A)):
            for j in range(2, 0, -1):
                A[i, j] = A[i - 1, j] * A[i, j - 1] / (1 + A[i, j])
    return A


@program
def converges(x):
    root, change = x.copy(), 1.0
    while change > 1e-13:
        new = (root + x / root) / 2
        change = np.sqrt(((new - root) ** 2).sum())
        root = new
    return root


@program
def each_converges(x):
    y = np.empty_like(x)
    for i, v in enumerate(x):
        term, total, n = v, 0.0, 1
        while term > 1e-14:
            total += term
            n += 1
            term *= v / n
        y[i] = total
    return y


@program
def breaks_and_continues(A):
    total = 1.0
    for i in range(10**9):
        if i >= A.size or total > 40:
            break
        v = A[i // 3, i % 3]
        if v < 0.8:
            continue
        total = total * v + 1
    return total


@program
def sorts(A):
    a = A.ravel()
    for i in range(1, len(a)):
        v, j = a[i], i
        while j > 0 and a[j - 1] > v:
            a[j] = a[j - 1]
            j -= 1
        a[j] = v * v
    return a


@program
def counts_and_gathers(A, x):
    kept, count, bins = np.zeros(12), 0, np.ones(3)
    for v in A.ravel():
        if v > 0.9:
            kept[count] = v * kept[count - 1] + v
            count += 1
        bins[int(v * 10) % 3] *= v * x[count % 3]
    return kept[:9].reshape(3, 3) * bins


@program
def reduces_in_a_loop(A, S):
    total = 0.0
    for _ in range(2):
        scores = A @ S
        powers = np.exp(scores - scores.max(1, keepdims=True))
        A = powers / powers.sum(1, keepdims=True) + A.min() * A.std()
        total += A.prod(0) @ A[A[:, 0].argmax()] + A[A > 0.3].sum()
    return A * total


@program
def solves_in_a_loop(S, x):
    for _ in range(3):
        x = np.linalg.solve(S + np.diag(x), np.fft.ifft(np.fft.fft(x) ** 2).real)
    return x


@program
def newton(S, x):
    y = np.ones(3)
    while abs(S @ y + y**3 - x).max() > 1e-13:
        y = y - np.linalg.solve(S + np.diag(3 * y**2), S @ y + y**3 - x)
    return y


@program
def appends(x, c):
    states = []
    for _ in range(len(x) + 1):
        x = np.sin(x) * c
        states.append(x)
    return np.stack(states)


@program
def never_loops(x, c):
    for _ in range(int(c) - 1):
        x = x * x
    return x * c


@fl.operator
def leaky(v, slope):
    if v > 1:
        return v * v
    return slope * math.sin(v)


@fl.operator(identity=0.0, associative=True, commutative=True)
def either(a, b):
    return a + b - a * b


@fl.operator
def series(v):
    total = 0.0
    for _ in range(3):
        total = total * v + 1
    return total


@fl.kernel
def product(A, B):
    C = fl.declare(0)
    for i, k, j in fl.loops():
        C[i, j] += A[i, k] * B[k, j]
    return C


@fl.kernel
def layer(A, S, x):
    C = fl.declare(0)
    for i, j in fl.loops():
        s = 0.0
        for k in fl.loops():
            s += A[i, k] * S[k, j]
        C[i, j] = leaky(s * 0.3, x[j]) + series(x[j])
    return C


@fl.kernel
def convolve(A, x, c, out):
    out[...] = c
    for i, j, r in fl.loops():
        out[i, j] += fl.padded(A, c)[2 * i + r - 1, j] * x[r]


@fl.kernel
def shortest(A, S):
    C = fl.declare(np.inf)
    for i, k, j in fl.loops():
        C[i, j] = min(C[i, j], A[i, k] + S[k, j])
    return C


@fl.kernel
def moments(x, c):
    best, total = -np.inf, c
    for i in fl.loops():
        best = max(best, x[i])
        total *= x[i] if x[i] > 1 else c
    return best, total


@fl.kernel
def scale(A, x):
    for i, j in fl.loops():
        A[i, j] *= x[j] * A[i, j]


@program
def calls_kernels(A, S, x):
    return layer(product(A, S.T) * 0.3, S, x) + shortest(A, S)


@program
def calls_a_kernel_that_writes(A, x, c):
    out = np.ones((3, 3))
    convolve(A, x, c, out[1:])
    scale(out, x)
    scale(A.T[:2, :3], out[2] * 0.1)
    best, total = moments(x, c)
    return out * best + A[1:] * total


@program
def calls_kernels_in_a_loop(A, S, x):
    for _ in range(2):
        A = np.tanh(product(A, S) * 0.1)
        scale(A, x)
    return A


@program
def swaps_in_two_loops(A, x):
    B = A * A
    for _ in range(len(x)):
        A[1:] = np.sin(B * x)[:-1]
        A, B = B, A
    for k in range(len(x)):
        B[:, k] += A[:, 0] * 0.3
        A, B = B, A
    return A * x + B


@program
def semirings(A, S, x):
    tropical = fl.einsum("ik,kj->ij", A, S, reduce=np.minimum, combine=np.add)
    likeliest = fl.einsum("ik,k->i", tropical, x, reduce=np.maximum, combine=np.multiply)
    widest = fl.einsum("ik,kj->ij", A, S - 3, reduce=np.maximum, combine=np.minimum)
    return likeliest[:, None] * widest


@program
def own_semiring(A, S, x):
    return fl.einsum("ik,kj,j->ij", A, S * 0.3, x, reduce=either, combine=leaky)


@program
def uses_array_functions_of_numbers(x):
    total = 0.0
    for i in range(len(x)):
        total += np.where(x[i] > 1, x[i], 2 * x[i]) * np.where(i > 1, 1.5, x[0])
        total += np.clip(x[i], None, 1.2) + np.round(x[i], 1) * np.dot(2.0, x[i])
    return total
