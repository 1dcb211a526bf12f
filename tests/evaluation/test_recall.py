import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from ntnindex.cli.vectors import recall
from ntnindex.errors import InputError
from ntnindex.evaluation import recall as recall_module
from tests.indexes.synthetic import make_vectors
from tests.media.test_vectors import write_vecs


def test_recall_at_counts_nearest_neighbor_within_rank():
    result_ids = np.array([[4, 1, 2], [0, 5, -1], [7, 8, 9], [1, 2, 3]])
    assert [recall_module.recall_at(result_ids, [4, 5, 6, 3], r) for r in (1, 2, 3)] == [
        0.25,
        0.5,
        0.75,
    ]


def test_find_nearest_rows_spans_batches(monkeypatch):
    monkeypatch.setattr(recall_module, "_VALUES_PER_BATCH", 8 * 70)
    vectors = make_vectors(330, 8)
    expected = np.square(vectors[300:, None] - vectors[:300]).sum(axis=2).argmin(axis=1)
    np.testing.assert_array_equal(
        recall_module.find_nearest_rows(vectors[:300], vectors[300:]), expected
    )


@pytest.fixture
def run_recall(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    vectors, app = make_vectors(2100, 16), typer.Typer()
    write_vecs(tmp_path / "base.fvecs", vectors[:2000])
    np.save("queries.npy", vectors[2000:])
    nearest = np.square(vectors[2000:, None] - vectors[:2000]).sum(axis=2).argsort(axis=1)[:, :3]
    write_vecs(tmp_path / "truth.ivecs", nearest.astype("i4"))
    app.command()(recall)
    return lambda options: CliRunner().invoke(
        app, f"base.fvecs queries.npy {options}", catch_exceptions=False
    )


def test_recall_command_prints_row_per_search_setting(run_recall):
    def read_recalls(options):
        lines = run_recall(options).stdout.splitlines()[2:]
        return [[float(cell) for cell in line.split()[2:5]] for line in lines]

    assert read_recalls("--recipe Flat --truth truth.ivecs") == [[1, 1, 1]]
    limit_options = "--recipe IMI2x3,LOPQ4 --max-codes 10 --max-codes 2000"
    low_limit_recalls, high_limit_recalls = read_recalls(limit_options)
    assert low_limit_recalls[2] < high_limit_recalls[2] == 1
    assert 0.2 < high_limit_recalls[0] < high_limit_recalls[1]
    assert read_recalls(f"{limit_options} --truth truth.ivecs") == [
        low_limit_recalls,
        high_limit_recalls,
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--train truth.ivecs", "must hold vectors of dimension 16"),
        ("--truth truth.ivecs --base-count 500", "outside the 500 base vectors"),
        ("--truth queries.npy", "row of integers"),
        ("--train-count 10", "at least 256 training vectors"),
        ("--recipe NTN8,VLAD,Flat", "is for images"),
    ],
)
def test_recall_command_rejects_mismatched_inputs(run_recall, options, message):
    with pytest.raises(InputError, match=message):
        run_recall(options)
