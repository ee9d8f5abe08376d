"""Compile a matrix product, show its stages, check it, and time it against NumPy."""

import time

import numpy as np

import finchlite as fl


@fl.kernel
def matmul(A, B):
    C = fl.declare(0)
    for i, k, j in fl.loops():
        C[i, j] += A[i, k] * B[k, j]
    return C


def show(title, text):
    print(f"\n--- {title} ---\n{text}")


def best_times(contenders, rounds=5):
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, run in contenders.items():
            time.sleep(0.15)  # idle BLAS threads spin for a while
            for _ in range(3):
                start = time.perf_counter()
                run()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def main(n=1024):
    A, B = np.random.default_rng(0).random((2, n, n), np.float32)
    show("notation", matmul.notation)
    show("assembly, as written", matmul.as_written().compile(A, B).assembly)
    show("notation, as scheduled automatically", matmul.compile(A, B).notation)

    np.testing.assert_allclose(matmul(A, B), A @ B, rtol=1e-4)
    best = best_times({"finchlite": lambda: matmul(A, B), "NumPy": lambda: A @ B})
    lines = [
        f"{name:10} {t * 1e3:6.2f} ms {2 * n**3 / t / 1e9:5.0f} GFLOP/s" for name, t in best.items()
    ]
    lines.append(f"NumPy's time over finchlite's: {best['NumPy'] / best['finchlite']:.2f}")
    show(f"float32, {n} by {n}: the result agrees with NumPy", "\n".join(lines))


if __name__ == "__main__":
    main()
