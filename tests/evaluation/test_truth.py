"""Each ground-truth format and protocol, on a small case with known metrics."""

import json
import pickle
from pathlib import Path

import pytest

from ntnindex.errors import InputError
from ntnindex.evaluation.protocols import compute_metrics
from ntnindex.evaluation.truth import read_truth


def make_indexed_paths(*stems, directory="db"):
    return {f"{stem}.jpg": Path(directory, f"{stem}.jpg") for stem in stems}


def score_ranking(truth, stems, query_index=0):
    ranking = [f"{stem}.jpg" for stem in stems]
    return dict(compute_metrics(truth.protocol, ranking, truth.queries[query_index]))


def create_empty_images(directory, *stems):
    for stem in stems:
        (directory / f"{stem}.jpg").touch()


def write_oxford_files(directory, **overrides):
    texts = {"query": "oxc1_a 1 2 3.5 4\r\n", "good": "c\r\n", "ok": "e\n\n", "junk": "a"}
    for label, text in (texts | overrides).items():
        (directory / f"tower_1_{label}.txt").write_text(text)


def test_read_truth_labels_revisited_difficulties(tmp_path):
    entry = {"bbx": [1.0, 2.0, 30.0, 40.0], "easy": [1], "hard": [3], "junk": [0]}
    content = {"imlist": list("abcde"), "qimlist": ["q"], "gnd": [entry]}
    (tmp_path / "gnd.pkl").write_bytes(pickle.dumps(content))
    truth = read_truth(tmp_path / "gnd.pkl", make_indexed_paths(*"abcdeq"))
    assert (truth.queries[0].path, truth.queries[0].box) == (Path("db/q.jpg"), entry["bbx"])
    metrics = score_ranking(truth, "qabcde")  # without q and junk: b c d e
    assert metrics["mAP easy"] == 100
    assert metrics["mAP medium"] == pytest.approx(100 * (2 + 1 / 2 + 2 / 3) / 4)
    assert metrics["mAP hard"] == pytest.approx(100 * (0 + 1 / 2) / 2)  # c d e
    assert (metrics["mP@1 hard"], metrics["mP@5 hard"], metrics["mP@10 easy"]) == (0, 50, 100)
    truth = read_truth(tmp_path / "gnd.pkl", make_indexed_paths(*"abcde"))
    assert truth.queries[0].path == tmp_path / "jpg" / "q.jpg"


def test_read_truth_rejects_negative_gnd_index(tmp_path):
    content = {"imlist": ["a", "b"], "qidx": [0], "gnd": [{"ok": [-1], "junk": []}]}
    (tmp_path / "gnd.pkl").write_bytes(pickle.dumps(content))
    with pytest.raises(InputError, match="index -1; expected 0 to 1"):
        read_truth(tmp_path / "gnd.pkl", {})


def test_read_truth_reads_oxford_text_files(tmp_path):
    write_oxford_files(tmp_path)
    (tmp_path / "._tower_1_query.txt").write_bytes(b"\0\5\x16\7")  # an AppleDouble file
    truth = read_truth(tmp_path, make_indexed_paths(*"abcdef"))
    assert (truth.queries[0].path, truth.queries[0].box) == (Path("db/a.jpg"), [1, 2, 3.5, 4])
    assert score_ranking(truth, "abcdef")["mAP"] == pytest.approx(100 / 3)


def test_read_truth_keeps_oxford_query_as_positive(tmp_path):
    create_empty_images(tmp_path, "a")
    write_oxford_files(tmp_path, good="a", ok="", junk="")
    truth = read_truth(tmp_path, make_indexed_paths("a", directory=tmp_path))
    assert truth.queries[0].labels[""] == (["a.jpg"], [])


def test_read_truth_names_invalid_oxford_query_file(tmp_path):
    write_oxford_files(tmp_path, query="oxc1_a 1 2 3,5 4")
    with pytest.raises(InputError, match=r"tower_1_query\.txt must hold NAME X1 Y1 X2 Y2"):
        read_truth(tmp_path, {})


@pytest.mark.parametrize(
    "name, query_count, query_stem, positive",
    [
        ("oxford5k", 55, "all_souls_000013", "all_souls_000013"),
        ("paris6k", 55, "paris_defense_000605", "paris_defense_000605"),
        ("holidays", 500, "100000", "100002"),
    ],
)
def test_read_truth_reads_published_mat_files(data, name, query_count, query_stem, positive):
    truth = read_truth(data / "formats" / "benchmarks" / f"gnd_{name}.mat", {})
    assert (len(truth.queries), truth.queries[0].path.stem) == (query_count, query_stem)
    assert positive in truth.queries[0].labels[""].positives


def test_read_truth_derives_holidays_groups(tmp_path):
    create_empty_images(tmp_path, *(stems := [100000, 100001, 100002, 100100, 100101]))
    truth = read_truth(tmp_path, make_indexed_paths(*stems))
    assert [query.path.stem for query in truth.queries] == ["100000", "100100"]
    assert score_ranking(truth, [100100, 100000, 100101], query_index=1)["mAP"] == 25


def test_read_truth_derives_ukbench_groups_that_include_query(tmp_path):
    create_empty_images(tmp_path, *(stems := [f"ukbench{number:05}" for number in range(8)]))
    truth = read_truth(tmp_path, make_indexed_paths(*stems, directory=tmp_path))
    ranking = [stems[number] for number in (5, 4, 0, 7, 6)]
    assert score_ranking(truth, ranking, query_index=5) == {"N-S score": 3}


def test_read_truth_derives_places_within_radius(tmp_path):
    create_empty_images(tmp_path, "@100.0@200.0@q@", "@900@900@isolated@")
    inside, outside = "@115@220@a@", "@115@220.1@b@"  # at 25 m and 25.08 m
    truth = read_truth(tmp_path, make_indexed_paths(inside, outside))
    expected = {"R@1": 0, "R@5": 100, "R@10": 100, "R@20": 100}
    assert score_ranking(truth, [outside, inside]) == expected
    assert score_ranking(truth, [outside, inside], query_index=1)["R@20"] == 0


@pytest.mark.parametrize("create_link", [Path.symlink_to, Path.hardlink_to])
def test_read_truth_relabels_linked_json_query_as_junk(tmp_path, create_link):
    create_empty_images(tmp_path, *"abc")
    create_link(tmp_path / "query.jpg", tmp_path / "a.jpg")
    entries = [{"query": "query.jpg", "positives": ["a.jpg", "b.jpg"]}]
    (tmp_path / "truth.json").write_text(json.dumps(entries))
    truth = read_truth(tmp_path / "truth.json", make_indexed_paths(*"abc", directory=tmp_path))
    assert score_ranking(truth, "acb") == {"mAP": 25, "mP@1": 0}


@pytest.mark.parametrize(
    "fields, message",
    [
        ('"positives": ["b.jpg"], "bbox": [0, 0, 9, 9]', "entry 1 .* unknown key 'bbox'"),
        ('"positives": ["b.jpg"], "positives": []', "key 'positives' 2 times"),
        ('"positives": "b.jpg"', '"positives" to be a list of names'),
        ('"positives": ["b.jpg"], "junk": ""', '"junk" to be a list of names'),
        ('"positives": ["b.jpg"], "junk": ["b.jpg"]', "'b.jpg' in both"),
        ('"positives": ["b.jpg"], "junk": ["C.JPG"]', "'C.JPG' in \"junk\", which is not in"),
        ('"positives": ["b.jpg"], "box": []', '"box" to be null or'),
        ('"positives": ["b.jpg"], "box": [5, 5, 2, 9]', '"box" to be null or'),
        ('"positives": ["b.jpg"], "box": [0, 0, true, 9]', '"box" to be null or'),
        ('"positives": ["a.jpg"]', "is the query itself"),
    ],
)
def test_read_truth_rejects_mistakes_in_json(tmp_path, fields, message):
    create_empty_images(tmp_path, *"abc")
    (tmp_path / "truth.json").write_text(f'[{{"query": "a.jpg", {fields}}}]')
    with pytest.raises(InputError, match=message):
        read_truth(tmp_path / "truth.json", make_indexed_paths(*"abc", directory=tmp_path))


def test_read_truth_matches_json_names_across_unicode_forms(tmp_path):
    entries = [{"query": "q.jpg", "positives": ["caf\u00e9.jpg"]}]
    (tmp_path / "truth.json").write_text(json.dumps(entries))
    truth = read_truth(tmp_path / "truth.json", make_indexed_paths("cafe\u0301"))
    assert truth.queries[0].labels[""].positives == ["cafe\u0301.jpg"]


def test_read_truth_rejects_oxford_query_without_positives(tmp_path):
    write_oxford_files(tmp_path, good="", ok="")
    with pytest.raises(InputError, match="has no positives"):
        read_truth(tmp_path, {})
