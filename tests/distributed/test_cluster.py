"""Real Dask schedulers and workers, each a process on 127.0.0.1."""

import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import ntnindex as ntn
from benchmarks.commands import start_loopback_cluster
from ntnindex.distributed import connection
from ntnindex.errors import ClusterError, CorruptError, InputError
from ntnindex.ingest import encode
from ntnindex.storage import merge_policy
from tests.commands import invoke_cli
from tests.conftest import collect_scores, make_rotated_crop, make_scene, run_cli, write_scenes

pytestmark = pytest.mark.timeout(180)


@pytest.fixture(scope="module")
def cluster():
    with start_loopback_cluster() as cluster:
        cluster.add_worker()
        cluster.add_worker("--nthreads", "2")
        yield cluster


@pytest.fixture
def empty_cluster():
    with start_loopback_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    directory = write_scenes(tmp_path_factory.mktemp("photos"), range(60))
    for seed in range(4):
        make_rotated_crop(seed).save(directory / f"near{seed}.png")
    (directory / "broken.jpg").write_text("no image")
    return directory


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr(encode, "MAX_SEGMENT_IMAGES", 10)
    monkeypatch.setattr(merge_policy, "MAX_SEGMENT_BYTES", 1)  # so that none are merged


def get_contents(collection):
    return list(collection), collection.digests(), collect_scores(collection, range(0, 60, 9))


def write_preload(directory, code):
    """Return the options with which a worker runs `code` at its start."""
    (directory / "preload.py").write_text(code)
    return "--preload", str(directory / "preload.py")


def wait_until(predicate, timeout=60):
    deadline = time.monotonic() + timeout
    while not predicate():
        assert time.monotonic() < deadline, f"the condition did not hold within {timeout} s"
        time.sleep(0.02)


@pytest.mark.parametrize("recipe", ["default", "NTN256,ASMK64"])
def test_distributed_build_equals_local_build(cluster, photos, tmp_path, recipe):
    local = ntn.Collection.build(photos, tmp_path / "local", recipe)
    with ntn.cluster(cluster.client):
        distributed = ntn.Collection.build(photos, tmp_path / "distributed", recipe)
    distributed.check()
    assert (get_contents(distributed), distributed.changes) == (get_contents(local), local.changes)
    assert [path.name for path in distributed.changes.skipped] == ["broken.jpg"]


def make_metadata():
    metadata = {f"{seed}.png": {"sku": str(seed % 7), "year": 2000 + seed} for seed in range(60)}
    return metadata | {f"near{seed}.png": {"sku": str(seed)} for seed in range(3)}


SEARCH_OPTIONS = [
    {},
    {"where": {"year": 2041}},
    {"where": {"sku": {"$in": ["1", "2"]}}},
    {"where": {"sku": "absent"}},
    {"group_by": "sku"},
    {"group_by": "sku", "where": {"year": {"$gte": 2030}}},
]


def run_searches(collection, **options):
    queries, names = [make_rotated_crop(1), make_scene(2), make_scene(7)], ["0.png", "near3.png"]
    results = collection.search_many(queries, 5, verify=8, **options)
    return [*results, *collection.similar_many(names, 5, **options)]


@pytest.mark.parametrize(
    "recipe", ["large", "NTN256,ASMK64_idf", "NTN256,ASMK64 + 0.1*NTN8,VLAD,Flat", "compact"]
)
def test_distributed_search_equals_local_search(cluster, photos, tmp_path, recipe, small_segments):
    collection = ntn.Collection.build(photos, tmp_path / "index", recipe, metadata=make_metadata())
    collection.remove(["7.png", "59.png"])
    assert collection.info()["segments"] > 2
    expected = [run_searches(collection, **options) for options in SEARCH_OPTIONS]
    with ntn.cluster(cluster.client):
        assert [run_searches(collection, **options) for options in SEARCH_OPTIONS] == expected
    assert expected[0][1][0].name == "2.png"
    assert {hit.name for hits in expected[1] for hit in hits} == {"41.png"}
    assert len({hit.metadata["sku"] for hit in expected[4][0]}) == 5


WRITER_PROGRAM = """
import itertools, sys, time
import ntnindex as ntn
collection = ntn.Collection.open(sys.argv[1])
for step in itertools.count():
    collection.upsert(f"upload{step % 5}", sys.argv[2], {"is_upload": True, "sku": "1"})
    if step % 3 == 0:
        collection.compact()  # deletes the segments that workers have yet to open
    print(step, flush=True)
    time.sleep(0.05)
"""


def test_distributed_filter_equals_local_filter_during_commits(
    cluster, photos, tmp_path, small_segments
):
    collection = ntn.Collection.build(photos, tmp_path / "index", metadata=make_metadata())
    where = {"is_upload": {"$exists": False}, "sku": {"$ne": "2"}}
    all_options = [{"where": where}, {"where": where, "group_by": "sku"}]
    expected = [run_searches(collection, **options) for options in all_options]
    command = [sys.executable, "-c", WRITER_PROGRAM, collection.path, photos / "1.png"]
    with ntn.cluster(cluster.client), subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        try:
            for _ in range(4):
                assert writer.stdout.readline()
                assert [run_searches(collection, **options) for options in all_options] == expected
            assert writer.poll() is None
        finally:
            writer.kill()
        assert collection.search(make_scene(1), 1, where={"is_upload": True})[0].verified


def test_distributed_search_retries_if_commit_deletes_segment(
    cluster, photos, tmp_path, monkeypatch
):
    monkeypatch.setattr(encode, "MAX_SEGMENT_IMAGES", 24)
    collection = ntn.Collection.build(photos, tmp_path / "index", metadata=make_metadata())
    original_submit, options = connection.Connection.submit, {"where": {"sku": "1"}}

    def commit_then_submit(*arguments, **keywords):
        if "1.png" in collection:
            collection.remove("1.png")
            collection.compact()
        return original_submit(*arguments, **keywords)

    monkeypatch.setattr(connection.Connection, "submit", commit_then_submit)
    with ntn.cluster(cluster.client):
        hits = collection.search(make_scene(1), **options)
    assert hits == collection.search(make_scene(1), **options) and hits[0].name == "near1.png"


def test_workers_keep_shards_open_and_report_missing_one(cluster, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(encode, "MAX_SEGMENT_IMAGES", 24)
    collection = ntn.Collection.build(photos, tmp_path / "index")
    copy = ntn.Collection.open(shutil.copytree(collection.path, tmp_path / "copy"))
    with ntn.cluster(cluster.client):
        expected = collection.search(make_scene(3))
        for path in [*collection.path.glob("*.segment"), next(copy.path.glob("*.segment"))]:
            path.unlink()
        assert collection.search(make_scene(3)) == expected
        with pytest.raises(CorruptError, match=rf"on the worker .*{path.name} is missing"):
            copy.search(make_scene(3))


def test_commands_accept_scheduler(cluster, photos, tmp_path):
    index, option = tmp_path / "index", ("--scheduler", cluster.address)
    run_cli("build", photos, "-o", index, *option)
    invoke_cli("add", index, write_scenes(tmp_path / "more", [70]), *option)
    search = ("search", index, tmp_path / "more" / "70.png", "--json")
    output = invoke_cli(*search, *option)
    assert output.stdout == invoke_cli(*search).stdout
    assert output.json_lines[0]["hits"][0]["name"] == "more/70.png"
    assert invoke_cli("duplicates", index, *option).stdout == invoke_cli("duplicates", index).stdout


# A worker completes one task, and blocks in its second until the file `release` exists.
BLOCKING_PRELOAD = """
import itertools, os, pathlib, time
from ntnindex.distributed import tasks
from ntnindex.ingest.encode import write_segments
directory, task_indexes = pathlib.Path({directory!r}), itertools.count()
def wait_and_write_segments(*arguments):
    if next(task_indexes) == 1:
        (directory / f"blocked{{os.getpid()}}").touch()
        while not (directory / "release").exists():
            time.sleep(0.02)
    return write_segments(*arguments)
tasks.write_segments = wait_and_write_segments
"""


def test_killed_worker_loses_and_duplicates_no_image(empty_cluster, photos, tmp_path):
    client = empty_cluster.client
    options = write_preload(tmp_path, BLOCKING_PRELOAD.format(directory=str(tmp_path)))
    victim, _ = empty_cluster.add_worker(*options), empty_cluster.add_worker(*options)

    def kill_victim():
        """Return Dask's count of each worker's tasks at the time of the kill."""
        try:
            wait_until(lambda: len(list(tmp_path.glob("blocked*"))) == 2)
            task_counts = list(map(len, client.processing().values()))
            victim.kill()
            victim.wait()
            return task_counts
        finally:
            (tmp_path / "release").touch()

    more_photos = write_scenes(tmp_path / "more", range(100, 150))
    with ntn.cluster(empty_cluster.address), ThreadPoolExecutor(1) as pool:
        kill_result = pool.submit(kill_victim)
        distributed = ntn.Collection.build([photos, more_photos], tmp_path / "distributed")
    task_counts = kill_result.result()
    assert sum(task_counts) > 1 and min(task_counts) > 0 and len(client.nthreads()) == 1
    distributed.check()
    local = ntn.Collection.build([photos, more_photos], tmp_path / "local")
    assert get_contents(distributed) == get_contents(local)


@pytest.mark.parametrize("role", ["worker", "scheduler"])
def test_build_reports_lost_cluster_and_resumes(empty_cluster, photos, tmp_path, monkeypatch, role):
    process = {"worker": empty_cluster.add_worker(), "scheduler": empty_cluster.scheduler}[role]
    monkeypatch.setattr(connection, "WORKER_TIMEOUT", 1)
    with (
        pytest.raises(ClusterError, match="cluster"),
        ntn.cluster(empty_cluster.address),
        ntn.progress(lambda stage, done, total: done and process.kill()),
    ):
        ntn.Collection.build(photos, tmp_path / "index")
    committed_count = len(ntn.Collection.open(tmp_path / "index"))
    resumed = ntn.Collection.build(photos, tmp_path / "index")
    assert committed_count > 0
    assert committed_count + len(resumed.changes.added) == len(resumed) == 64


def test_cluster_reports_unreachable_scheduler(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT", 1)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        output = invoke_cli("build", photos, "-o", tmp_path / "i", "--scheduler", address, code=1)
    assert f"cannot reach a Dask scheduler at {address}" in output.stderr
    assert not (tmp_path / "i").exists()
    with pytest.raises(InputError, match="expected an address"), ntn.cluster(" "):
        pass


@pytest.mark.parametrize(
    "code, message",
    [
        ("import ntnindex; ntnindex.__version__ = '0.0.1'", "has ntnindex 0.0.1; install version"),
        ("import sys; sys.modules['ntnindex'] = None", "has no ntnindex"),
    ],
)
def test_cluster_refuses_worker_of_other_version(empty_cluster, tmp_path, code, message):
    empty_cluster.add_worker(*write_preload(tmp_path, code))
    with pytest.raises(ClusterError, match=message), ntn.cluster(empty_cluster.address):
        pass


FAILING_PRELOAD = """
from ntnindex.distributed import tasks
def recurse(*arguments):
    return recurse(*arguments)
tasks.write_segments = recurse
"""


def test_build_reports_worker_error_with_long_traceback(empty_cluster, photos, tmp_path):
    empty_cluster.add_worker(*write_preload(tmp_path, FAILING_PRELOAD))
    with (
        pytest.raises(ClusterError, match=r"on the worker .*RecursionError"),
        ntn.cluster(empty_cluster.address),
    ):
        ntn.Collection.build(photos, tmp_path / "index")


# For this worker, hidden.png does not exist, and stale.png has the content of old.txt.
REDIRECTING_PRELOAD = """
import os, pathlib
def redirect(function):
    def call(path, *arguments, **options):
        text = str(path).replace("hidden.png", "nowhere").replace("stale.png", "old.txt")
        return function(text if isinstance(path, os.PathLike) else path, *arguments, **options)
    return call
os.stat = redirect(os.stat)
pathlib.Path.open = redirect(open)
"""


def test_cluster_refuses_worker_that_sees_other_files(empty_cluster, photos, tmp_path):
    empty_cluster.add_worker(*write_preload(tmp_path, REDIRECTING_PRELOAD))
    collection = ntn.Collection.build(photos / "0.png", tmp_path / "index")
    for seed, name in enumerate(["hidden.png", "stale.png", "old.txt"]):
        make_scene(seed).save(tmp_path / name, "PNG")
    with ntn.cluster(empty_cluster.address):
        with pytest.raises(ClusterError, match=r"cannot see .*hidden\.png; every worker needs"):
            ntn.Collection.build(tmp_path / "hidden.png", tmp_path / "new")
        for name, message in [("hidden.png", "cannot read"), ("stale.png", "other contents")]:
            with pytest.raises(ClusterError, match=message):
                collection.add(tmp_path / name)
    assert len(collection) == 1 and not (tmp_path / "new").exists()
