"""Runs the kernel tests and opens the frozen indexes under other compilers, CPUs and systems.

python -m tests.builds.platforms [clang] [old_x86] [aarch64] [mingw] [msvc_mode]

It requires x86-64 Debian 12 with clang, qemu-user, gcc-aarch64-linux-gnu, gcc-mingw-w64-x86-64 and
wine, and micromamba to install Python for Windows. `msvc_mode` compiles the code paths for MSVC
with Clang; Microsoft's compiler is not run.
"""

import sys
import tempfile
import tomllib
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from build_ffi import MINGW_LINK_FLAGS
from ntnindex._native import get_supported_isas
from tests.builds import (
    C_SOURCES,
    KERNEL_TEST_ARGUMENTS,
    ROOT,
    build_copy,
    copy_source_tree,
    run_command,
)
from tests.builds.windows import MINGW_GCC, get_clang_cl_command, get_mingw_command

ARM_PACKAGES = ["python3.11-minimal", "libpython3.11-minimal", "libpython3.11-stdlib"]
ARM_PACKAGES += ["zlib1g", "libexpat1", "libffi8", "libsqlite3-0", "libssl3", "libbz2-1.0"]
ARM_PACKAGES += ["liblzma5", "libuuid1", "libc6", "libstdc++6", "libgcc-s1"]
TEST_WHEELS = ["hypothesis", "pytest", "pytest-timeout", "scikit-image", "scikit-learn"]


def install_wheels(directory, platforms, *extra_wheels):
    """Install the dependencies of the package and its kernel tests for another platform."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    run_command(
        *(sys.executable, "-m", "pip", "install", "-q", "--only-binary=:all:"),
        *(f"--platform={platform}" for platform in platforms),
        *("--python-version=3.11", f"--target={directory}", "--no-warn-conflicts"),
        *(*project["dependencies"], *TEST_WHEELS, *extra_wheels),
    )


def run_kernel_tests(run_in_copy, python, expected_isas, *pytest_options):
    """Check that the build detects `expected_isas`, then run the tests."""
    assertion = f"assert get_supported_isas() == {expected_isas}, get_supported_isas()"
    run_in_copy(*python, "-c", f"from ntnindex._native import get_supported_isas; {assertion}")
    run_in_copy(*python, *KERNEL_TEST_ARGUMENTS, "--frozen", *pytest_options)


def check_clang():
    with build_copy("clang") as run_in_copy:
        run_kernel_tests(run_in_copy, [sys.executable], get_supported_isas())
    with build_copy("clang --target=aarch64-linux-gnu"):
        pass


def check_old_x86():
    with build_copy("gcc") as run_in_copy:
        python = ["qemu-x86_64", "-cpu", "Nehalem", "-U", "OPENBLAS_CORETYPE", sys.executable]
        run_kernel_tests(run_in_copy, python, ["portable"])


def check_aarch64():
    with tempfile.TemporaryDirectory() as root, build_copy("aarch64-linux-gnu-gcc") as run_in_copy:
        Path(root, "lists", "partial").mkdir(parents=True)
        apt = ["apt-get", "-qq", "-oAPT::Architecture=arm64", "-oAPT::Architectures=arm64"]
        apt += [f"-oDir::State::Lists={root}/lists", f"-oDir::Cache={root}"]
        run_command(*apt, "update")
        run_command(*apt, "download", *ARM_PACKAGES, cwd=root)
        for package in Path(root).glob("*.deb"):
            run_command("dpkg", "-x", package, root)
        platforms = [f"manylinux_2_{minor}_aarch64" for minor in range(17, 37)]
        site_packages = f"{root}/usr/lib/python3/dist-packages"
        install_wheels(site_packages, [*platforms, "manylinux2014_aarch64"])
        python = ["qemu-aarch64", "-cpu", "cortex-a72", "-L", root, f"{root}/usr/bin/python3.11"]
        run_kernel_tests(run_in_copy, python, ["neon", "portable"], "--isa=neon", "-k=not vlfeat")


@contextmanager
def install_windows_python():
    """Yield the prefix of a Python for Windows, and the command that runs it under Wine."""
    with tempfile.TemporaryDirectory() as root:
        prefix = Path(root, "python")
        options = ["-y", "-q", "-p", prefix, "--platform=win-64", "-c", "conda-forge"]
        run_command("micromamba", "create", *options, "python=3.11")
        # pip evaluates environment markers for this system, so it omits colorama.
        install_wheels(prefix / "Lib" / "site-packages", ["win_amd64"], "colorama")
        wine = ["env", f"WINEPREFIX={root}/wine", "WINEDEBUG=-all"]
        # With several BLAS and OpenMP threads, the tests can stall under Wine.
        wine += ["OMP_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=1"]
        # NumPy needs functions that Wine's C runtime lacks, so load Microsoft's from the prefix.
        wine += ["WINEDLLOVERRIDES=ucrtbase=n,b;winedbg.exe=d"]
        run_command(*wine, "wine", "winecfg", "-v", "win10")
        # Under Wine, Python fails to start unless its standard streams are pipes or a terminal.
        with_pipes = ["bash", "-o", "pipefail", "-c", ': | "$@" 2>&1 | cat', "bash"]
        try:
            yield prefix, [*with_pipes, *wine, "wine", prefix / "python.exe"]
        finally:
            run_command(*wine, "wineserver", "--wait")


def check_windows(get_compile_command):
    """Compile the core with `get_compile_command`, link it with MinGW, and test it under Wine."""
    with install_windows_python() as (prefix, python), copy_source_tree() as (root, run_in_copy):
        for source in C_SOURCES:
            run_in_copy(*get_compile_command(source))
        script = "import build_ffi as b; b.write_binding_source(b.Path('bindings.c'))"
        run_in_copy(sys.executable, "-c", script)
        run_in_copy(
            *(MINGW_GCC, "-shared", "-DMS_WIN64", "-Ic_src", f"-I{prefix}/include", "bindings.c"),
            *(*root.glob("*.o"), *root.glob("*.obj"), prefix / "python3.dll"),
            "-Wl,--defsym=__chkstk=___chkstk_ms",  # MSVC's stack probe has this name in libgcc
            *(*MINGW_LINK_FLAGS, "-o", "ntnindex/_native/_core.pyd"),
        )
        run_kernel_tests(run_in_copy, python, get_supported_isas(), "-k=not vlfeat")


CHECKS = {
    "clang": check_clang,
    "old_x86": check_old_x86,
    "aarch64": check_aarch64,
    "mingw": partial(check_windows, get_mingw_command),
    "msvc_mode": partial(check_windows, get_clang_cl_command),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or CHECKS:
        print(name, flush=True)
        CHECKS[name]()
