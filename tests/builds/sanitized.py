"""Runs the C core under ASan and UBSan.

python -m tests.builds.sanitized tests           the kernel tests, compiled by GCC
python -m tests.builds.sanitized fuzz [SECONDS]  the coverage-guided fuzzer, compiled by Clang
"""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from tests.builds import KERNEL_TEST_ARGUMENTS, build_copy

SANITIZER_FLAGS = "-fsanitize=address,undefined -fno-sanitize-recover=all -O1"
ASAN_OPTIONS = "detect_leaks=0:allocator_may_return_null=1"


def run_tests():
    libraries = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libubsan.so", "libstdc++.so")
    ]
    command = [sys.executable, *KERNEL_TEST_ARGUMENTS, "-x", "--capture=sys"]
    with build_copy("gcc", SANITIZER_FLAGS) as run_in_copy:
        run_in_copy(*command, LD_PRELOAD=" ".join(libraries), ASAN_OPTIONS=ASAN_OPTIONS)


def run_fuzzer(seconds="300"):
    library = Path(find_spec("atheris").origin).parents[1] / "asan_with_fuzzer.so"
    command = [sys.executable, "-m", "tests.fuzz", f"-max_total_time={seconds}", "-timeout=60"]
    command += ["-detect_leaks=0", "-rss_limit_mb=6000", "-len_control=0"]
    command += [f"-artifact_prefix={Path.cwd()}/"]
    flags = f"{SANITIZER_FLAGS} -fsanitize=fuzzer-no-link -fsanitize-trap=undefined"
    with build_copy("clang", flags) as run_in_copy:
        run_in_copy(*command, LD_PRELOAD=str(library), ASAN_OPTIONS=ASAN_OPTIONS)


if __name__ == "__main__":
    {"tests": run_tests, "fuzz": run_fuzzer}[sys.argv[1]](*sys.argv[2:])
