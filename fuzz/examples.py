"""The inputs that atheris starts from. Nearly all are printed or saved by finchlite."""

import bz2
import gzip
import io
from itertools import product

import ml_dtypes
import numpy as np
import scipy.sparse as sp

import finchlite as fl
from finchlite.io import xnnpack
from tests.helpers import MATMUL, ROOT, any_schedule
from tests.io.helpers import saved, written_by
from tests.io.xnnpack_cases import FUNCTIONS, NODES, graph_of
from tests.io.xnnpack_graphs import GRAPHS
from tests.io.xnnpack_programs import OPERATORS, operator_program
from tests.test_generated_sparse import SparseCase
from tests.test_generated_statements import Program

#: Between the parts of an input that stands for several files or messages.
SEPARATOR = b"\xfe<>\xfe"
_MATRIX = np.array([[1.5, 0, -2], [0, 0, 3], [-2, 3, 4]])
_TYPES = ["?", "u1", ">i2", "i8", "f2", "f8", "c8", fl.bfloat16, ml_dtypes.float8_e5m2]
_ARRAYS = {"a": _MATRIX, "b": np.arange(3, dtype="i2"), "c": np.ones((), fl.bfloat16)}
_PREAMBLE = '''
import numpy as xp
N = 2 * 3

@fl.operator(identity=0, associative=True, commutative=True)
def larger(a, b):
    if a < b:
        return b
    return max(abs(a), N)

@fl.kernel
def peak(x, y, scale=1.5, *, k=-1):
    """A docstring."""
    s, t = 0, xp.float32(math.pi)
    assert len(x) == y.shape[0]
    for i in fl.loops():
        s = larger(s, x[fl.gallop(i)] * fl.astype(scale, y.dtype))
    return s, t
'''


def notation():
    yield from (MATMUL.encode(), _PREAMBLE.encode(), b"N = 1\ndef f(x, a=2): return x + N * 3")
    for seed in range(12):
        rng = np.random.default_rng(seed)
        for text in (Program(rng).text, SparseCase(seed, [4] * 4).text):
            if len(text) < 600:
                yield str(any_schedule(rng, fl.kernel(text)).notation).encode()


def assembly():
    yield from (path.read_bytes() for path in sorted(ROOT.glob("tests/lowering/golden/*.txt")))
    yield b"def f(x: buffer[float32], n: int64):\n    x[n] += float32(1)\n    return n"
    yield b"def f(x: buffer[int64]):\n    v = ramp(0, 1, 4)\n    x[v][v < broadcast(2, 4)] = v"


def einsum():
    return [b"ik,kj->ij", b"ii", b"...ab, b... -> a...", b"a,a,B,->", "αβ,β".encode()]


def npy():
    yield from (saved(abs(_MATRIX).astype(dtype)) for dtype in _TYPES)
    yield from map(saved, (_MATRIX.T, np.zeros((0, 2)), np.array("ab"), np.zeros(2, "M8[s]")))
    yield saved(np.zeros(2, [("a", "i2", (2,)), ("b", [("c", "S3")])]))
    yield from (gzip.compress(saved(_MATRIX), mtime=0), bz2.compress(saved(_MATRIX)))


def npy_header():
    return [data[10:].partition(b"\n")[0].strip() for data in npy() if b"descr" in data]


def npz():
    return [saved(_ARRAYS, "npz"), written_by(np.savez_compressed, a=_MATRIX), saved({}, "npz")]


def sparse_npz():
    with fl.options(backend="assembly"):
        files = [saved(fl.asarray(_MATRIX, format=x), "npz") for x in ("csr", "csc", "coo")]
        files.append(saved(fl.asarray(_MATRIX[None], format="coo"), "npz"))
    files += [written_by(sp.save_npz, kind(_MATRIX)) for kind in (sp.bsr_array, sp.dia_array)]
    for file in files:
        fields = np.load(io.BytesIO(file)).items()
        yield SEPARATOR.join(part for key, x in fields for part in (key.encode(), saved(x)))


def safetensors():
    yield written_by(fl.save, _ARRAYS, kind="safetensors", metadata={"format": "pt"})
    yield saved(np.ones(4, ml_dtypes.float4_e2m1fn), "safetensors")
    yield b'{"metadata": {"total_size": 8}, "weight_map": {"a": "a.safetensors"}}'
    yield from (saved(abs(_MATRIX).astype(dtype), "safetensors") for dtype in _TYPES)


def mtx():
    with fl.options(backend="assembly"):
        for dtype, format in product(("i8", "f8", "c16"), (None, "coo")):
            matrix = np.tril(_MATRIX, -1).astype(dtype)
            data = saved(fl.asarray(matrix, format=format), "mtx")
            for symmetry in (b"general", b"symmetric", b"skew-symmetric", b"hermitian"):
                yield data.replace(b"general", symmetry)
    yield b"%%MatrixMarket matrix coordinate pattern symmetric\n% note\n2 2 1\n2 1\n"
    yield "%%MatrixMarket vector array real general\r\n2\r\n1.5D+01\r\ninf".encode("utf-16")


def tns():
    with fl.options(backend="assembly"):
        yield from (saved(x, "tns") for x in (_MATRIX, _MATRIX[0], np.eye(2, dtype=int)[None]))
    yield "# note\r\n1 9007199254740993\r\n2 1.5D+01".encode("utf-16")
    yield from (b"2 2\n3 3\n0 1.0 5\n0 1e0 2", b"sptensor\n2\n3 3\n1\n1 1 5", b"1\n4\n2 7")


def tensor_proto():
    for dtype, limit, compression in product(("?", "f4"), (0, 16), ("none", "zstd")):
        tensor, chunks = fl.io.pack_tensor(
            _MATRIX.astype(dtype), bytes_per_chunk=limit, compression_type=compression
        )
        yield SEPARATOR.join(message.SerializeToString() for message in (tensor, *chunks))


def models(container):
    with fl.options(backend="assembly"):
        yield from (xnnpack.export(*case, container=container) for case in FUNCTIONS.values())
    if container == "payload":
        yield from (xnnpack.serialize(graph_of(*case), b"") for case in NODES.values())
        yield from (case.data for case in GRAPHS.values())
    else:
        yield from (operator_program(*case[:2], case.expected)[0] for case in OPERATORS.values())
