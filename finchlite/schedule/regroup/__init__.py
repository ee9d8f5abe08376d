"""Merge and group the loops of a dense function, by the strides of one call's arrays.

    for n, f, h, c, r in ...:                       for f, c_r, n_h in ...:
        Y[n, f, h] += X[n, c, h + r] * W[f, c, r]       Y[f, n_h] += X[c_r, n_h] * W[f, c_r]

Each access becomes a mapped tensor, with one axis for each new loop. So code seldom depends on a
rank, short inner loops become long ones, and any contraction becomes a product of matrices.

`nests` reads the function once, `arrange` groups its loops for a call, and `rewrite` makes the new
function, once for each arrangement.
"""
