import io

import ml_dtypes
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import finchlite as fl
from finchlite.io import text
from tests.helpers import assert_same
from tests.io.helpers import allocating_under, loaded, saved, written_by

SAMPLES = {
    "mtx": "%%MatrixMarket matrix coordinate real general\n% é\n2 3 2\n1 1 1.5e1\n2 3 -.25\n",
    "tns": "# é\n1 1 1.5e1\n2 3 -.25\n",
}
HABITS = {
    "crlf": lambda s: s.replace("\n", "\r\n"),
    "cr": lambda s: s.replace("\n", "\r"),
    "bom": lambda s: s.encode("utf-8-sig"),
    "utf-16": lambda s: s.encode("utf-16"),
    "latin-1": lambda s: s.encode("latin-1"),
    "upper": str.upper,
    "lower": str.lower,
    "blank lines": lambda s: "\n" + s.replace("\n", "\n \n\n"),
    "tabs": lambda s: s.replace(" ", "\t").replace("\n", "\t\n  "),
    "no final newline": str.rstrip,
    "fortran": lambda s: s.replace("1.5e1", "+1.5D+01"),
    "float indices": lambda s: s.replace("1 1 1.5", "1.0 1.000e+00 1.5"),
    "late comments": lambda s: s.replace("e1\n", f"e1 {s[0]} one\n{s[0]} two\n"),
}
VARIANTS = [
    (layout, field, symmetry)
    for layout in ("coordinate", "array")
    for field in ("real", "integer", "complex", "pattern")
    for symmetry in ("general", "symmetric", "skew-symmetric", "hermitian")
    if (symmetry != "hermitian" or field == "complex")
    and (field != "pattern" or (layout == "coordinate" and symmetry != "skew-symmetric"))
]


def as_dense(x):
    return x.toarray() if sp.issparse(x) else fl.asarray(x).to_numpy()


def market(banner, body):
    return f"%%MatrixMarket matrix {banner}\n" + body.replace("; ", "\n")


@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("block", [64, text.BLOCK])
def test_files_as_people_save_them(kind, habit, block, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", block)
    result = loaded(HABITS[habit](SAMPLES[kind]), kind=None if kind == "mtx" else kind)
    assert result.to_numpy().tolist() == [[15, 0, 0], [0, 0, -0.25]]


@pytest.mark.parametrize(("layout", "field", "symmetry"), VARIANTS)
def test_every_variant_is_as_scipy_reads_it(layout, field, symmetry):
    a = np.arange(16).reshape(4, 4) % 7 * {"integer": 1, "complex": 1 + 2j}.get(field, 0.5)
    a = a + {"general": 0, "symmetric": a.T, "skew-symmetric": -a.T}.get(symmetry, a.T.conj())
    matrix = sp.coo_array(a) if layout == "coordinate" else a
    data = written_by(scipy.io.mmwrite, matrix, field=field, symmetry=symmetry)
    assert f"{layout} {field} {symmetry}".encode() in data
    assert_same(as_dense(loaded(data)), as_dense(scipy.io.mmread(io.BytesIO(data), spmatrix=False)))


@pytest.mark.parametrize(
    "matrix",
    [
        np.array([[1, -2], [2, 3]]),
        np.array([[0.1, np.nan, 0], [-np.inf, 5e-324, 0]]),
        np.array([[0.1, 0, 1 / 3]], "f4"),
        np.array([[-(2**63), 2**63 - 1]]),
        np.array([[2**64 - 1, 1]], "u8"),
        np.array([[1 - 2j], [0]]),
        np.array([[True, False]]),
    ],
    ids=lambda matrix: matrix.dtype.name,
)
def test_matrix_market_loses_nothing(matrix):
    for x in (matrix, sp.csr_array(matrix)):
        data = saved(x, "mtx")
        assert isinstance(loaded(data), fl.Array) == sp.issparse(x)
        for result in (loaded(data), scipy.io.mmread(io.BytesIO(data), spmatrix=False)):
            np.testing.assert_array_equal(as_dense(result), matrix)


@pytest.mark.parametrize("shape", [(0, 3), (2, 0)])
def test_empty_matrices(shape):
    for x in (np.zeros(shape), sp.coo_array(shape)):
        assert loaded(saved(x, "mtx")).shape == shape


def test_narrow_types_are_written_exactly():
    matrix = np.array([[0.1, 3]], ml_dtypes.bfloat16)
    assert_same(loaded(saved(matrix, "mtx")), matrix.astype("f8"))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("1; 18446744073709551615", np.array([1, 2**64 - 1], "u8")),
        ("1.0; 2e3", np.array([1, 2000])),
        ("inf; 2", np.array([np.inf, 2])),
    ],
)
@pytest.mark.parametrize("block", [24, text.BLOCK])
def test_integer_files_that_scipy_refuses(body, expected, block, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", block)
    data = "%%MatrixMarket vector array integer general\n2\n" + body.replace("; ", "\n")
    assert_same(loaded(data), expected)


def test_memory_does_not_grow_with_the_shape():
    with allocating_under(4 << 20):
        result = loaded(market("coordinate real symmetric", f"{10**12} {10**12} 1; 1 9 2"))
    assert (result.shape, result.nnz) == ((10**12, 10**12), 2)


@pytest.mark.parametrize(
    ("banner", "body", "cause"),
    [
        ("coordinate real general", "2 2 2; 1 1 1; ; 2 2 1,5", "line 5: .*'2 2 1,5'"),
        ("coordinate real general", "2 2 1; 1 1 2 3", "line 3: expected"),
        ("coordinate real general", "2 2 1; 1.5 1 2", "line 3: expected"),
        ("coordinate real general", "2 2 2; 1 1 1; % c; 3 1 2", "line 5: there is no index 3"),
        ("coordinate real general", "2 2 1; 0 1 2", "indices start at 1"),
        ("coordinate real general", "2 2 1; 1 1 1; 2 2 2", "line 4: only 1"),
        ("coordinate real general", f"2 2 {10**15}; 1 1 1", "cut short"),
        ("coordinate real general", "2 2; 1 1 1", "line 2: expected 3 sizes"),
        ("coordinate real general", "% nothing", "no line of sizes"),
        ("coordinate real symmetric", "2 3 0", "square"),
        ("coordinate real symmetric", "2 2 2; 1 2 5; 2 1 5", r"both \(2, 1\) and \(1, 2\)"),
        ("coordinate real general", "2 2 2; 1 1 inf; 2 2 1e999", "line 4: .*too large"),
        ("coordinate integer skew-symmetric", f"2 2 1; 2 1 {-(2**63)}", "negated"),
        ("coordinate integer general", "2 2 1; 1 1 1.5", "1.5"),
        ("array integer general", f"2 1; -1; {2**63 + 1}", "exact"),
        ("array real symmetric", "1000000 1000000; 1", "cut short"),
        ("array pattern general", "1 1", "pattern"),
        ("array quaternion general", "1 1; 1", "the field is one of"),
        ("array real", "1 1; 1", "first line"),
    ],
)
def test_bad_matrices(banner, body, cause):
    with pytest.raises(fl.FormatError, match=cause):
        loaded(market(banner, body))


@pytest.mark.parametrize(
    ("banner", "body"),
    [
        ("real skew-symmetric", "2 2 2; 1 1 5; 2 1 3"),
        ("integer skew-symmetric", "2 2 3; 2 2 5; 2 2 1; 1 2 3"),
        ("pattern skew-symmetric", "2 2 1; 2 1"),
    ],
)
def test_irregular_skew_symmetry_is_as_scipy_reads_it(banner, body):
    data = market(f"coordinate {banner}", body).encode()
    assert_same(as_dense(loaded(data)), as_dense(scipy.io.mmread(io.BytesIO(data), spmatrix=False)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("start", ["%", "\n" * 40 + "%%"])
def test_a_banner_is_recognized_in_a_stream(start, encoding):
    data = (start + "MatrixMarket matrix array real general\n1 1\n5").encode(encoding)
    assert loaded(data).tolist() == [[5]]


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("style", ["%d", "%.1f", "%.18e"])
@pytest.mark.parametrize(
    "header",
    [
        "",
        "{rank} 2\n{sizes}\n",
        "# extended FROSTT format\n{rank} 2\n# sizes\n{sizes}\n",
        "; extended FROSTT format\n{rank} 2\n{sizes}\n",
        "{rank}\n{sizes}\n",
        "{rank}\n2\n{sizes}\n",
        "sptensor\n{rank}\n{sizes}\n2\n",
    ],
)
def test_frostt_as_other_tools_write_it(header, style, first, rank):
    expected = np.zeros((5, 4, 3)[:rank] if header else (3, 2, 1)[:rank])
    coords = np.array([(0, 1, 0), (2, 0, 0)])[:, :rank]
    expected[tuple(coords.T)] = [7, -2]
    header = header.format(rank=rank, sizes=" ".join(style % n for n in expected.shape))
    body = written_by(np.savetxt, np.column_stack([coords + first, [7, -2]]), fmt=style)
    assert_same(loaded(header.encode() + body, kind="tns").to_numpy(), expected)


@pytest.mark.parametrize(
    ("data", "shape", "count"),
    [
        ("2 1 3 4\n1 1 5", (3, 4), 1),
        ("2\n3 4\n1\n1 1 5", (3, 4), 1),
        ("3 0\n3 4 5", (3, 4, 5), 0),
        ("# extended FROSTT format\n2 0\n3 4", (3, 4), 0),
        ("2 1\n3 4", (3,), 2),
        ("2 1 3 4", (2, 1, 3), 1),
    ],
)
def test_a_frostt_header_is_told_from_entries(data, shape, count):
    result = loaded(data, kind="tns")
    assert (result.shape, result.nnz) == (shape, count)


def test_a_saved_vector_is_not_taken_for_a_header():
    data = saved(fl.from_coords([[1, 2]], [0, 4], (3,)), "tns")
    assert loaded(data, kind="tns").to_numpy().tolist() == [0, 0, 4]


def test_frostt_keeps_trailing_empty_slices():
    array = np.zeros((2, 3, 4))
    assert_same(loaded(saved(array, "tns"), kind="tns").to_numpy(), array)
    array[0, 1, 2] = 0.1
    for x in (array, fl.asarray(array, format="csf")):
        assert saved(x, "tns") == b"1 2 3 0.1\n2 3 4 0\n"
    assert_same(loaded(saved(array, "tns"), kind="tns").to_numpy(), array)


def test_frostt_sums_duplicates_and_reads_integers_exactly():
    result = loaded(f"2 {2**60}\n2 1\n", kind="tns", dtype="i8")
    assert result.to_numpy().tolist() == [0, 2**60 + 1]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("# nothing", "no entries"),
        ("1 1 1\n-1 1 1", "line 2: there is no index -1"),
        ("1.0 1 1\n1.5 1 1", "line 2: expected 2"),
        ("9007199254740993.0 1", "line 1: expected 1"),
        ("2 2\n3 3\n1 1 5", "declares 2 entries, but has 1"),
        ("2 1\n3 3\n# c\n1 1 5\n2 2 5", "line 5: only 1"),
        ("2 1\n3 3\n1 4 5", "line 3: there is no index 4"),
        ("2 2\n3 3\n0 1 5\n3 1 5", "neither at 0 nor at 1"),
        ("2 0\n3 4", "either 2 entries, or the header"),
        ("3\n1 1\n1 1 1 5", "line 1: .*or a header"),
        ("1 1 1\n1 1", "line 2: expected 2"),
        ("1,1,1", "line 1: expected"),
        ("1" * (3 << 20), "longer than"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_frostt(data, cause):
    with pytest.raises(fl.FormatError, match=cause):
        loaded(data, kind="tns")
