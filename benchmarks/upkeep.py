"""The latency of Ctrl-C in a build, and the accuracy of a collection that grows incrementally.

python -m benchmarks.upkeep [interrupt] [growth]
"""

import signal
import subprocess
import time

import ntnindex as ntn
from benchmarks.commands import NTNINDEX_COMMAND
from benchmarks.data import DATA_DIRECTORY, RetrievalSet
from benchmarks.harness import Table, create_temporary_directory, run_sections
from ntnindex.model.presets import SIFT_RECIPE

SIGNAL_DELAYS = (0.5, 1.5, 2.5, 3.5, 5, 8)  # seconds from the start of the build
_BATCH_SIZE = 8


def benchmark_interrupt() -> None:
    """Use a recipe that trains, so that the signals arrive in both training and indexing."""
    command = [*NTNINDEX_COMMAND, "build", str(DATA_DIRECTORY / "photos"), "--recipe", SIFT_RECIPE]
    exit_latencies = []
    for signal_delay in SIGNAL_DELAYS:
        # A shell's background jobs inherit an ignored SIGINT.
        with subprocess.Popen(
            [*command, "-o", create_temporary_directory()],
            stderr=subprocess.DEVNULL,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            time.sleep(signal_delay)
            process.send_signal(signal.SIGINT)
            signal_time = time.perf_counter()
        exit_latencies.append(time.perf_counter() - signal_time)
    print(f"\nCtrl-C ends a build within {max(exit_latencies):.2f} s, in training and indexing.")


def benchmark_growth() -> None:
    paths, truth_path = RetrievalSet("objects").images, DATA_DIRECTORY / "objects" / "truth.json"
    title = f"objects, added in batches of {_BATCH_SIZE} images"
    table = Table(title, ["vocabulary", "mAP", "mAP, unverified"])
    for label, recipe in {"built-in": "default", "trained": SIFT_RECIPE}.items():
        collection = ntn.Collection.build(paths[:_BATCH_SIZE], create_temporary_directory(), recipe)
        for offset in range(_BATCH_SIZE, len(paths), _BATCH_SIZE):
            collection.add(paths[offset : offset + _BATCH_SIZE])
        mean_aps = (ntn.evaluate(collection, truth_path, verify)["mAP"] for verify in (100, 0))
        table.print_row(label, *(f"{mean_ap:.1f}" for mean_ap in mean_aps))


if __name__ == "__main__":
    run_sections(benchmark_interrupt, benchmark_growth)
