"""The exact scan against the CPU's peak throughput."""

import ctypes
import subprocess
from functools import partial
from pathlib import Path

from benchmarks.harness import Table, create_temporary_directory, time_alternately
from benchmarks.survey.inputs import extract_items, train_codebook
from ntnindex import _native


def benchmark_peak() -> None:
    if (isa := _native.get_isa()) not in ("avx512", "avx2"):
        print(f"\nPeak throughput is measured only with avx512 or avx2; this CPU uses {isa}.")
        return
    library_path, source_path = (
        create_temporary_directory() / "peak.so",
        Path(__file__).with_suffix(".c"),
    )
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source_path, "-o", library_path], check=True)
    run_peak_loop = getattr(ctypes.CDLL(library_path), f"run_{isa}")
    run_peak_loop.restype = ctypes.c_int64
    table = Table(f"8-bit products, 10⁹ per second ({isa})", ["K", "peak", "exact", "utilization"])
    rows = extract_items("dense SIFT").held_out[0].descriptors
    for word_count in (512, 4096, 16384):
        scan = partial(train_codebook("dense SIFT", word_count).assign, rows, "exact")
        timings = time_alternately({"peak": partial(run_peak_loop, 10**7), "exact": scan}, 9)
        peak_rate = timings["peak"].result / timings["peak"].seconds / 1e9
        scan_rate = rows.size * word_count / timings["exact"].seconds / 1e9
        utilization = scan_rate / peak_rate
        table.print_row(
            f"{word_count:,}", f"{peak_rate:.0f}", f"{scan_rate:.0f}", f"{utilization:.0%}"
        )
