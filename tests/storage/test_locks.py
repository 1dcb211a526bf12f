"""One writer and any number of readers, across threads and processes."""

import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest

import ntnindex as ntn
from ntnindex._files.layout import CATALOG_LOCK_FILE
from ntnindex.errors import BusyError
from ntnindex.storage import locks
from ntnindex.storage.catalog import Catalog, open_catalog
from tests.conftest import make_scene, run_cli, write_scenes
from tests.storage.helpers import TIMEOUT, find_top_name, read_seeds


def make_script_command(script, *arguments):
    header = "import sys, ntnindex as ntn\ncollection = ntn.Collection.open(sys.argv[1])\n"
    return [sys.executable, "-c", header + script, *arguments]


@contextmanager
def repeat_in_threads(*functions):
    """Call each function in a loop during the block, and raise any error afterwards."""
    stop = threading.Event()

    def repeat_function(function):
        while not stop.is_set():
            function()

    with ThreadPoolExecutor(len(functions)) as pool:
        futures = [pool.submit(repeat_function, function) for function in functions]
        try:
            yield
        finally:
            stop.set()
    for future in futures:
        future.result()


def copy_directory(source, destination):
    with suppress(shutil.Error):  # commits delete files meanwhile
        shutil.copytree(source, destination, dirs_exist_ok=True)


def test_writer_lock_survives_copy_and_ends_with_process(collection, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "WRITER_TIMEOUT", 0.05)
    script = (
        "import shutil\n"
        "def pause(*_): shutil.copytree(sys.argv[1], sys.argv[3]), print(flush=True), input()\n"
        "with ntn.progress(pause): collection.add(sys.argv[2])"
    )
    command = make_script_command(
        script, collection.path, write_scenes(photos, [4]), tmp_path / "backup"
    )
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline()
        with pytest.raises(BusyError, match="another process is writing"):
            collection.add(photos)
        assert collection.search(make_scene(0))[0].verified
        writer.kill()
    assert collection.add(photos).added == ["4.png"]
    assert ntn.Collection.open(tmp_path / "backup").sync().added == ["4.png"]


def test_commit_excludes_other_processes_after_copy(collection, tmp_path, monkeypatch):
    """Without SQLite's lock, a reader would take the commit's journal for that of a crash."""
    script = (
        "from ntnindex.storage import locks\n"
        "locks.CATALOG_TIMEOUT = 0.05\n"
        "print(flush=True), input()\n"
        "try: len(collection)\n"
        "except ntn.errors.BusyError: print('busy')"
    )
    write_changes, outputs = Catalog.write_changes, []

    def write_changes_and_copy(*args):
        write_changes(*args)
        shutil.copytree(collection.path, tmp_path / "backup")
        outputs.append(reader.communicate(b"\n", TIMEOUT)[0].strip())

    monkeypatch.setattr(Catalog, "write_changes", write_changes_and_copy)
    command = make_script_command(script, collection.path)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        assert reader.stdout.readline()
        collection.set_metadata("0.png", {"seed": 9})
    assert (outputs, collection.get_metadata("0.png")) == ([b"busy"], {"seed": 9})


def test_readers_see_whole_commits_while_writer_is_copied(collection, tmp_path):
    script = (
        "import shutil, threading, contextlib\n"
        "def copy_forever():\n"
        "    while True:\n"
        "        with contextlib.suppress(shutil.Error):\n"
        "            shutil.copytree(sys.argv[1], sys.argv[2], dirs_exist_ok=True)\n"
        "threading.Thread(target=copy_forever, daemon=True).start()\n"
        "for _ in range(12):\n"
        "    collection.remove(['1.png', '2.png']), collection.compact(), collection.sync()"
    )
    names, observed = tuple(collection), set()

    def search_collection():
        observed.add(tuple(sorted(hit.name for hit in collection.search(make_scene(0), verify=0))))

    with repeat_in_threads(
        *(search_collection, search_collection, collection.check),
        lambda: copy_directory(collection.path, tmp_path / "reader_copy"),
    ):
        command = make_script_command(script, collection.path, tmp_path / "writer_copy")
        subprocess.run(command, check=True, timeout=TIMEOUT)
    assert observed and observed <= {("0.png", "3.png"), names}
    collection.check()


def test_writer_threads_queue_without_timeout(collection, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "WRITER_TIMEOUT", 0)
    (tmp_path / "alias").symlink_to(collection.path)
    expected = read_seeds(collection) | {str(seed): seed for seed in range(10, 22)}

    def upsert_scene(seed):
        path = tmp_path / ("alias" if seed % 2 else "index")
        target = ntn.Collection.open(path) if seed % 3 else collection
        target.upsert(str(seed), make_scene(seed), {"seed": seed})

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(upsert_scene, range(10, 22)))
    assert read_seeds(collection) == expected
    collection.check()


def test_overlapping_readers_do_not_starve_other_process(collection):
    def hold_transaction():
        with open_catalog(collection.path):
            threading.Event().wait(0.05)

    with repeat_in_threads(*[hold_transaction] * 8):
        run_cli("remove", collection.path, "0.png", timeout=60)
    assert "0.png" not in collection


@pytest.mark.parametrize("command", ["check", "add", "sync", "overwrite"])
def test_progress_callback_can_read(collection, build, photos, command):
    write_scenes(photos, [4])
    results = []

    def read_collection(stage, done, total):
        results.append((len(collection), find_top_name(collection, 1)))

    with ntn.progress(read_collection):
        {
            "check": collection.check,
            "add": lambda: collection.add(photos),
            "sync": collection.sync,
            "overwrite": lambda: build(photos, overwrite=True),
        }[command]()
    assert set(results) == {(4, "1.png")}


def test_check_holds_no_lock_during_callback(collection, monkeypatch):
    monkeypatch.setattr(locks, "CATALOG_TIMEOUT", 0)

    def change_collection(stage, done, total):
        if (stage, done) == ("Checking", 0):
            collection.remove(["0.png", "1.png"])
            collection.compact()

    with ntn.progress(change_collection):
        collection.check()
    assert list(collection) == ["2.png", "3.png"]


def test_nested_write_raises_instead_of_deadlocking(collection, photos):
    with (
        pytest.raises(BusyError, match="this thread is already writing"),
        ntn.progress(lambda *_: collection.remove("0.png")),
    ):
        collection.add(write_scenes(photos, [4]))
    assert collection.sync().added == ["4.png"]


def test_windows_branch_needs_no_fcntl(build, photos, monkeypatch):
    import filelock  # noqa: F401  (it chooses its implementation on import)

    monkeypatch.setattr(locks, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setitem(sys.modules, "fcntl", None)
    collection = build(photos)
    collection.upsert("upload", make_scene(9))
    collection.compact()
    assert find_top_name(collection, 9) == "upload"
    assert not (collection.path / CATALOG_LOCK_FILE).exists()
