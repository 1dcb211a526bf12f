"""Injects faults into each write operation, and checks the collection afterwards. Linux only.

    python -m tests.storage.crashes [FRACTION [KILL_COUNT]]

At FRACTION of all writes, syncs, renames and deletions, the call fails once, the disk fills up, or
the process is killed. KILL_COUNT more kills come at random times.
"""

import ctypes
import logging
import mmap
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ntnindex as ntn
from ntnindex.errors import CorruptError, StoreError
from ntnindex.ingest import encode
from ntnindex.storage.writer import Writer
from tests.conftest import collect_scores, make_scene, write_scenes
from tests.storage.helpers import downgrade_catalog, read_metadata, read_previews

FAIL_ONCE, DISK_FULL, KILL = range(3)
RECIPE = "SIFT6,NTN64,ASMK128"
STORE_ERROR_STATUS = 3


class State(NamedTuple):
    images: list  # the name, digest, metadata and preview of each, in order
    scores: list


def read_state(path):
    """Check the collection and return its state. One that was never created is empty."""
    try:
        collection = ntn.Collection.open(path)
    except CorruptError:
        raise
    except StoreError:
        return State([], [])
    collection.check()
    metadata, previews = read_metadata(collection), read_previews(collection)
    digests = collection.digests().items()
    images = [(name, digest, metadata[name], previews.get(name)) for name, digest in digests]
    filters = (None, {"label": "new"}) if images else ()
    return State(
        images, [collect_scores(collection, [1], verify=0, where=where) for where in filters]
    )


def get_shim_variable(name):
    return ctypes.c_int.in_dll(ctypes.CDLL(None), name)


class Operation:
    """Runs `function` on a copy of `initial`, and knows the states that a clean run commits."""

    def __init__(self, function, initial, path):
        self.function, self.initial, self.path = function, initial, path
        self.commit_count = np.frombuffer(mmap.mmap(-1, 8), np.int64)  # shared with the children
        self.reset_directory()
        self.states = [read_state(path)]
        self.run_function(lambda: self.states.append(read_state(path)))
        self.reset_directory()
        get_shim_variable("fault_call_count").value, start_time = 0, time.perf_counter()
        self.run_function(lambda: None)
        self.call_count = get_shim_variable("fault_call_count").value
        self.duration = time.perf_counter() - start_time

    def reset_directory(self):
        shutil.rmtree(self.path, ignore_errors=True)
        if self.initial is not None:
            shutil.copytree(self.initial.path, self.path)
        self.commit_count[0] = 0

    def run_function(self, on_commit):
        commit = Writer.commit

        def commit_and_count(*args, **kwargs):
            commit(*args, **kwargs)
            self.commit_count[0] += 1
            on_commit()

        Writer.commit = commit_and_count
        try:
            self.function(self.path)
        finally:
            Writer.commit = commit

    def inject_fault(self, mode=KILL, call_index=-1, kill_delay=None):
        """Return whether the fault stopped the operation."""
        self.reset_directory()
        if not (child_pid := os.fork()):
            for name, value in (("call_count", 0), ("mode", mode), ("call_index", call_index)):
                get_shim_variable(f"fault_{name}").value = value
            try:
                self.run_function(lambda: None)
            except StoreError:
                os._exit(STORE_ERROR_STATUS)
            except BaseException as error:
                print(repr(error), file=sys.stderr, flush=True)
                os._exit(1)
            os._exit(0)
        if kill_delay is not None:
            time.sleep(kill_delay)
            os.kill(child_pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
        state, commit_count, fault = read_state(self.path), self.commit_count[0], (mode, call_index)
        assert status in (0, -signal.SIGKILL if mode == KILL else STORE_ERROR_STATUS), fault
        expected = self.states[commit_count : commit_count + 2] if status else self.states[-1:]
        assert state in expected, fault
        if state != self.states[-1]:  # no lock remains, and running it again completes it
            self.function(self.path)
            assert read_state(self.path).images == self.states[-1].images, fault
        return status != 0


def make_cases(directory):
    """Return each operation's function, with the collection that it starts from."""
    build, open_collection, label = ntn.Collection.build, ntn.Collection.open, {"label": "new"}
    photos = write_scenes(directory / "photos", range(5))
    more = write_scenes(directory / "more", range(5, 8))
    old_metadata = {f"{seed}.png": {"label": "old", "seed": seed} for seed in range(5)}
    model = build(photos, directory / "model", RECIPE, metadata=old_metadata)
    small = build(photos / "1.png", directory / "small", RECIPE, metadata=old_metadata)
    downgrade_catalog(old := build(photos, directory / "old", model=model))
    full = build([photos, more], directory / "full", model=model, metadata=old_metadata)
    full.remove(["0.png"])
    full.upsert("upload", make_scene(20), {"label": "old"})
    edited = write_scenes(directory / "edited", range(5))
    outdated = build(edited, directory / "outdated", model=model, metadata=old_metadata)
    (edited / "0.png").unlink()
    (edited / "1.png").rename(edited / "moved.png")
    for seed, name in enumerate(("2.png", "5.png", "6.png", "7.png"), 30):
        make_scene(seed).save(edited / name)
    options = {"model": model, "metadata": {"1.png": label, "4.png": label}}
    rows = [
        ("upload", make_scene(21), label),
        ("1.png", make_scene(22)),
        ("second", make_scene(1), label),
    ]
    return {
        "build": (lambda path: build(photos, path, **options), None),
        "overwrite": (lambda path: build(photos, path, overwrite=True, **options), full),
        "merge": (lambda path: ntn.Collection.merge([full, outdated], path), None),
        "add": (lambda path: open_collection(path).add(more, metadata={"7.png": label}), model),
        "retrain": (lambda path: open_collection(path).add(photos / "2.png"), small),
        "sync": (lambda path: open_collection(path).sync(), outdated),
        "upsert": (lambda path: open_collection(path).upsert_many(rows), full),
        "set_metadata": (lambda path: open_collection(path).set_metadata("1.png", label), full),
        "migrate": (lambda path: open_collection(path).upsert(*rows[0]), old),
        "remove": (lambda path: open_collection(path).remove(["1.png", "2.png", "upload"]), full),
        "compact": (lambda path: open_collection(path).compact(), full),
    }


def run_cases(directory, fraction, kill_count):
    logging.disable(logging.WARNING)
    encode.MAX_SEGMENT_IMAGES = 2
    rng, cases = np.random.default_rng(0), make_cases(directory)
    for name, (function, initial) in cases.items():
        operation = Operation(function, initial, directory / "index")
        faults = [(mode, index) for index in range(operation.call_count) for mode in range(3)]
        faults = rng.permutation(faults)[: max(round(fraction * len(faults)), 3)].tolist()
        stopped_count = sum(operation.inject_fault(*fault) for fault in faults)
        delays = rng.uniform(0, operation.duration, kill_count // len(cases))
        killed_count = sum(operation.inject_fault(kill_delay=delay) for delay in delays)
        print(
            f"{name}: stopped by {stopped_count}/{len(faults)} faults, "
            f"{killed_count}/{len(delays)} kills",
            flush=True,
        )
        assert stopped_count


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        if hasattr(ctypes.CDLL(None), "fault_mode"):
            with ntn.threads(1):
                run_cases(Path(temporary_directory), float(sys.argv[1]), int(sys.argv[2]))
        else:
            source, shim = Path(__file__).with_name("faults.c"), f"{temporary_directory}/faults.so"
            subprocess.run(["cc", "-shared", "-fPIC", source, "-o", shim, "-ldl"], check=True)
            arguments = [*sys.argv[1:], *["1", "250"][len(sys.argv) - 1 :]]
            command = [sys.executable, "-m", __spec__.name, *arguments]
            environment = os.environ | {"LD_PRELOAD": shim, "OMP_NUM_THREADS": "1"}  # for fork
            sys.exit(subprocess.run(command, env=environment).returncode)
