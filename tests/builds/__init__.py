"""Checks of other compilers, platforms and installation methods. They require Linux.

`platforms`, `sanitized` and `installs` are slow, so each has a `make` target outside pytest.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.data import DATA_DIRECTORY

ROOT = Path(__file__).parents[2]
C_SOURCES = sorted((ROOT / "c_src").rglob("*.c"))
WARNING_FLAGS = ["-Wall", "-Wextra", "-Wshadow", "-Werror"]
# Interpreter arguments that run only the tests of the C kernels.
KERNEL_TEST_ARGUMENTS = ["-m", "pytest", "-q", "-p", "tests.builds.kernel_selection"]


def run_command(*command, cwd=None, **variables):
    """Run `command` with `variables` added to the environment. Exit if it fails."""
    arguments = list(map(str, command))
    if status := subprocess.run(arguments, cwd=cwd, env=os.environ | variables).returncode:
        sys.exit(f"failed with status {status}: {' '.join(arguments)}")


@contextmanager
def copy_source_tree():
    """Copy the repository, without build outputs, to a temporary directory.

    Yields that directory, and a `run_command` that runs in it.
    """
    with tempfile.TemporaryDirectory() as directory:
        excluded = shutil.ignore_patterns(".*", "build", "*.so")
        shutil.copytree(ROOT, directory, ignore=excluded, dirs_exist_ok=True)

        def run_in_copy(*command, **variables):
            variables |= {"NTNINDEX_DATA": str(DATA_DIRECTORY), "PYTHONPATH": directory}
            run_command(*command, cwd=directory, **variables)

        yield Path(directory), run_in_copy


@contextmanager
def build_copy(compiler, flags=""):
    """Build a copy of the repository with warnings as errors. Yields a `run_command` for it."""
    with copy_source_tree() as (_, run_in_copy):
        variables = {"CC": compiler, "LDSHARED": f"{compiler} -shared"}
        variables["NTNINDEX_CFLAGS"] = " ".join([*WARNING_FLAGS, flags])
        run_in_copy(sys.executable, "-W", "ignore", "build_ffi.py", **variables)
        yield run_in_copy
