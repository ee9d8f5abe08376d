"""MTTKRP, a masked convolution and erosion on run-length storage, checked against SciPy."""

import numpy as np
import scipy.sparse as sp
from scipy import linalg, ndimage

import finchlite as fl


@fl.kernel
def mttkrp(X, B, C):
    A = fl.declare(0)
    for i, j, k, r in fl.loops():
        A[i, r] += X[i, j, k] * B[j, r] * C[k, r]
    return A


@fl.kernel
def masked_convolution(mask, image, weights):
    """Computed only where the mask has entries. The result is sparse like the mask."""
    out = fl.declare(0)
    for i, j, a, b in fl.loops():
        out[i, j] += mask[i, j] * fl.padded(image, 0)[i + a - 1, j + b - 1] * weights[a, b]
    return out


@fl.kernel
def erode(image):
    """By a 3 by 3 square, in two passes. Each takes a step per run, not per pixel."""
    around = fl.padded(image, False)
    tall = fl.declare(False, shape=image.shape)
    for i, j in fl.loops():
        tall[i, j] = around[i - 1, j] & image[i, j] & around[i + 1, j]
    beside = fl.padded(tall, False)
    out = fl.declare(False)
    for i, j in fl.loops():
        out[i, j] = beside[i, j - 1] & tall[i, j] & beside[i, j + 1]
    return out


def main():
    rng = np.random.default_rng(0)
    unfolded = sp.random_array((40, 30 * 20), density=0.02, rng=rng)
    coords = [unfolded.row, *divmod(unfolded.col, 20)]
    X = fl.from_coords(coords, unfolded.data, (40, 30, 20), format="csf")
    B, C = rng.random((30, 8)), rng.random((20, 8))
    np.testing.assert_allclose(mttkrp(X, B, C).to_numpy(), unfolded @ linalg.khatri_rao(B, C))

    image, weights = rng.random((60, 80)), rng.random((3, 3))
    mask = sp.random_array(image.shape, density=0.05, format="csr", rng=rng)
    out = masked_convolution(mask, image, weights)
    assert out.nnz == mask.nnz
    expected = mask.toarray() * ndimage.correlate(image, weights, mode="constant")
    np.testing.assert_allclose(out.to_numpy(), expected)

    blobs = ndimage.gaussian_filter(rng.random((200, 300)), 6) > 0.5
    eroded = erode(fl.asarray(blobs, format=fl.Format("dense", "runs")))
    assert eroded.format == fl.Format("dense", "runs")
    np.testing.assert_array_equal(eroded.to_numpy(), ndimage.binary_erosion(blobs, np.ones((3, 3))))
    print(f"{eroded.nnz} runs hold {eroded.to_numpy().sum()} pixels, as SciPy finds")


if __name__ == "__main__":
    main()
