import numpy as np
import pytest
from faiss.contrib import vecs_io

from ntnindex.errors import InputError
from ntnindex.media.vectors import read_vectors


def write_vecs(path, rows):
    path.write_bytes(b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in rows))
    return path


@pytest.mark.parametrize(("suffix", "dtype"), [("fvecs", "f4"), ("bvecs", "u1"), ("ivecs", "i4")])
def test_read_vectors_returns_read_only_memory_map(tmp_path, rng, suffix, dtype):
    rows = rng.uniform(0, 255, (70, 5)).astype(dtype)
    np.save(tmp_path / "rows.npy", rows)
    for path in (write_vecs(tmp_path / f"rows.{suffix}", rows), tmp_path / "rows.npy"):
        vectors = read_vectors(path)
        np.testing.assert_array_equal(vectors, rows, strict=True)
        assert not vectors.flags.owndata
        assert not vectors.flags.writeable


def test_read_vectors_equals_faiss_on_texmex_files(data):
    paths = sorted((data / "formats" / "benchmarks").rglob("*.?vecs"))
    assert paths
    for path in paths:
        expected = getattr(vecs_io, f"{path.suffix[1:]}_read")(str(path))
        np.testing.assert_array_equal(read_vectors(path), expected)


def test_read_vectors_names_cause_of_invalid_file(tmp_path):
    valid = write_vecs(tmp_path / "valid.fvecs", np.ones((4, 6), "f4")).read_bytes()
    np.save(tmp_path / "flat.npy", np.ones(5))
    np.save(tmp_path / "objects.npy", np.array([[None]]))
    for name, content, message in [
        (
            "truncated.fvecs",
            valid[:-3],
            "truncated: 25 bytes remain after 3 rows of dimension 6; copy",
        ),
        ("empty.fvecs", b"", "empty"),
        ("negative.ivecs", b"\xff" * 8, "dimension of -1"),
        ("ragged.fvecs", valid + b"\5" + valid[1:], "differ in dimension"),
        ("truncated.npy", (tmp_path / "flat.npy").read_bytes()[:-1], "truncated"),
        ("text.npy", b"1 2 3", "numpy.save"),
        ("objects.npy", None, "not a numeric array"),
        ("flat.npy", None, r"must hold \(n, d\)"),
        ("absent.bvecs", None, "cannot read"),
        ("rows.csv", b"", "expected .fvecs"),
    ]:
        if content is not None:
            (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=message):
            read_vectors(tmp_path / name)
