"""Views, overlaps and names that are bound again. Other compilers have got these wrong."""

import numpy as np

from tests.capture.programs import floats, given, integers, signed


@given(floats(7), floats(4, 4), 2)
def right_side_first(a, m, n):
    for _ in range(n):
        a[2:6] = a[1:5]
        m += m.T
        a += a[::-1]
        a[[0, 2]] = a[[2, 0]]
        a[1:] += a[:-1]
        m[:] = m @ m / 9
        m -= m[0]


@given(floats(3, 4), lambda rng: np.asfortranarray(rng.random((3, 4))), 2)
def ravel_is_a_view_in_c_order(a, f, n):
    for _ in range(n):
        flat = a.ravel()
        flat += 1
        flat = f.ravel()
        flat += 1
    f.ravel("F")[1] = 7
    return a.reshape(4, 3, order="F"), f.flatten(), f.ravel("K")


@given(floats(5), floats(5), 3)
def values_are_not_views(a, s, n):
    for _ in range(n):
        b = a / 1.0
        b[0] = -1
        d = 2 * s
        s += 1
    return b, d


@given(floats(8), 4)
def view_then_value(a, n):
    total = a[:2]
    for i in range(n):
        total = total + a[i : i + 2]
    return total


@given(floats(5), 8)
def clipped_slices(a, n):
    out = np.zeros((2 * n, 6))
    for k in range(-n, n):
        for column, part in enumerate([a[k::-1], a[:k:-1], a[k:], a[:k], a[k::2], a[k:1:-2]]):
            out[k, column] = (part * np.arange(1, len(part) + 1)).sum()
    return out


@given(floats(3, 3), floats(5), 2)
def less_obvious_views(m, a, n):
    for i in range(n):
        np.einsum("ii->i", m)[:] = 1 + i
        np.asarray(a[1:3])[0] = 9
        np.split(a, [3])[1][:] *= 2
        m.T[0] += 1


@given(signed(6, 3))
def view_chosen_in_a_branch(a):
    for i in range(3):
        if a[i, 0] > 0:
            rows = a[:2]
        else:
            rows = a[3:]
        rows += 1


@given(signed(4), signed(4), signed(5))
def array_chosen_in_a_branch(a, b, x):
    for v in x:
        y = a if v > 0 else b
        y[0] += v
        a[1] += y[0]
        b[2] = y[1]
    z = a if x[0] > 0 else b
    z *= 2
    return z is None, a + b


@given(lambda rng: rng.integers(2**63, size=4).astype(np.uint64))
def integer_or_uint64(words):
    out = np.zeros(4, np.uint64)
    for i in range(4):
        v = 0
        if i % 2:
            v = ~words[i]
        out[i] = v
    return out


@given(floats(9), floats(9), 5)
def swap_arguments(u, v, n):
    for _ in range(n):
        v[1:-1] = (u[2:] + u[:-2]) / 2
        u, v = v, u
    u[0] = -1
    return u


@given(floats(5, 6), 3)
def swap_with_a_buffer(u, n):
    new = np.zeros_like(u)
    for _ in range(n):
        new[1:-1] = u[2:] - u[:-2]
        u, new = new, u
    return u, new


@given(floats(6), 5)
def three_levels(u, n):
    old, new = u.copy(), np.zeros(len(u))
    for _ in range(n):
        new[1:-1] = 2 * u[1:-1] - old[1:-1] + 0.1 * np.diff(u, 2)
        old, u, new = u, new, old
    return u


@given(floats(6), floats(6), 5)
def alternate_by_parity(a, b, n):
    for t in range(n):
        source, target = (a, b) if t % 2 == 0 else (b, a)
        target[1:] = source[:-1] + source[1:]


@given(floats(5), 3)
def argument_then_new_array(u, n):
    for t in range(n):
        u[0] = t + 5
        u = u * 0.5
    u[1] = 3
    return u


@given(signed(4))
def maybe_still_the_argument(x):
    while x.sum() > 0:
        x = x - 1
    x[0] = 100
    return x


@given(floats(4), 4)
def two_names_at_first(r, n):
    p = r = r * 2
    for _ in range(n):
        r -= 0.1 * p
        p = r + 0.5 * p
    return p, r


@given(floats(4), 5)
def previous_and_present(x, n):
    previous = np.zeros(4)
    for _ in range(n):
        previous, x = x, x + previous
    return previous, x


@given(floats(4), 3)
def alias_made_in_the_loop(x, n):
    y = x + 1
    for _ in range(n):
        y[0] += 1
        x = x + y
        y = x
    return x, y


@given(floats(9))
def shrinking_view(a):
    rest = a
    while len(rest) > 1:
        rest[0] += rest[-1]
        rest = rest[1:-1]
    return rest


@given(floats(16))
def halving(x):
    while x.size > 1:
        x = x[::2] + x[1::2]
    return x


@given(signed(5), signed(6))
def updated_on_some_paths(x, tests):
    first = x = x + 0
    for t in tests:
        if t > 0.5:
            x = x * 2
        elif t > -0.5:
            x += 1
    return first, x


@given(floats(3, 4), integers(3, 5))
def late_broadcast(a, lengths):
    for n in lengths:
        a[0, : n + 1] += a[1, : 1 + n * (n > 1)]


@given(floats(2, 6), 3)
def reshaped_views(a, n):
    for i in range(n):
        a.reshape(3, 4)[i] += i
        a[i % 2].reshape(2, 3).T[i] *= 2
    return a.T.reshape(-1)[::2].copy()


@given(floats(5), 3)
def kept_in_a_list(u, n):
    frames = []
    for _ in range(n):
        u += 1
        frames.append(u.copy())
        frames.append(u)
    return np.array(frames)


@given(signed(6), integers(6, 9), signed(9), 2)
def scatters(a, index, values, n):
    b = np.zeros((6, 2))
    for _ in range(n):
        a[index] += values
        np.add.at(b, (index, 1), values)
        np.maximum.at(a, index - 3, values)
        b[index[:2], :] = a[:2]
        a[a < 0] = -a[a < 0]
        b[a > 1, 0] = 5
    return b


@given(signed(4, 5), signed(4, 5), 3)
def masked_updates(z, c, steps):
    totals = np.zeros(4)
    z[z < 0] = 0.5 * c[z < 0]
    for _ in range(steps):
        m = abs(z) < 1
        z[m] = z[m] ** 2 + c[m]
        c[z > 1] *= z[z > 1] / 2
        totals += z[m].sum(), c[~m].mean(), (z[m] * c[m]).max(), len(z[m])
    return totals, z[z > 0.5].sum(), c[c > 0]


@given(signed(9, 3), integers(3, 9))
def masked_rows(points, labels):
    centers = np.zeros((3, 3))
    for k in range(3):
        m = labels == k
        centers[k] = points[m].sum(axis=0)
        points[m, :] -= centers[k] / 2
        points[m] = points[m][::-1]
    return centers, points[labels > 0]


@given(integers(9, 6), integers(9, 6))
def mask_that_changes(a, b):
    for _ in range(2):
        chosen = a[a > 3]
        a[a > 3] = chosen - 4
        b[a > 3] = b[a > 3] ** (a[a > 3] - 4)
        b[: len(chosen)] += chosen


@given(signed(5, 5))
def rank_one_updates_of_itself(a):
    for k in range(5):
        a[:] = np.minimum(a, np.add.outer(a[:, k], a[k]))
        a[1:] -= a[k] / 4
