"""Installs the last commit in clean environments outside the checkout, and smoke-tests it.

python -m tests.builds.installs [NEWER_PYTHON...]

It installs the abi3 wheel under every Python, with no compiler on PATH, then the sdist and a git
URL. It then runs the tests twice: under this Python with the oldest declared dependencies, and
under the first NEWER_PYTHON with the newest.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.builds import ROOT, run_command
from tests.conftest import make_rotated_crop, write_scenes

UV = (sys.executable, "-m", "uv", "--quiet")
EMPTY_PYTHONPATH = {"PYTHONPATH": ""}
# These take minutes, or need the deep extra.
EXCLUDED_TESTS = ["*/test_crashes.py", "*/test_damage.py", "*/test_accuracy.py", "*/test_deep.py"]


def create_environment(directory, python):
    """Create a virtual environment, and return its bin directory."""
    run_command(python, "-m", "venv", directory)
    return directory / "bin"


def run_smoke_test(root, bin_directory, **variables):
    """Run the commands and the Python API that need no extra."""
    work_directory = root / f"{bin_directory.parent.name}-work"
    write_scenes(work_directory / "photos", range(6))
    make_rotated_crop(2).save(work_directory / "query.jpg")
    for arguments in (
        "build photos -o photos.ntn",
        "search photos.ntn query.jpg --html page.html",
        "pairs photos.ntn -o pairs.txt",
        "duplicates photos.ntn",
        "export photos -o vectors.npy",
        "check photos.ntn",
    ):
        run_command(bin_directory / "ntnindex", *arguments.split(), cwd=work_directory, **variables)
    script = Path(__file__).with_name("minimal_install.py")
    run_command(bin_directory / "python", script, cwd=work_directory, **variables)


def main(*newer_pythons):
    pythons = [sys.executable, *newer_pythons]
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        run_command("git", "clone", "--quiet", ROOT, clone := root / "clone")
        run_command(*UV, "build", "--python", sys.executable, "--out-dir", root, clone)
        (wheel,), (sdist,) = root.glob("*-abi3-*.whl"), root.glob("*.tar.gz")

        cases = [(wheel, python) for python in pythons]
        cases += [(sdist, pythons[0]), (f"git+{clone.as_uri()}", pythons[-1])]
        for index, (source, python) in enumerate(cases):
            print(source, python, flush=True)
            bin_directory = create_environment(root / f"install{index}", python)
            no_compiler = {"PATH": str(bin_directory), "CC": "false"} if source == wheel else {}
            variables = EMPTY_PYTHONPATH | no_compiler
            run_command(bin_directory / "pip", "install", "--quiet", source, cwd=root, **variables)
            run_smoke_test(root, bin_directory, **variables)

        shutil.rmtree(clone / "ntnindex")  # so that the tests import the wheel
        for python, resolution in ((sys.executable, "lowest-direct"), (pythons[:2][-1], "highest")):
            print(python, resolution, flush=True)
            interpreter = create_environment(root / resolution, python) / "python"
            install = (*UV, "pip", "install", "--compile-bytecode", "--python", interpreter)
            requirements = ("-r", clone / "pyproject.toml", "--extra", "test")
            options = ("--resolution", resolution, "--only-binary", "numpy")
            run_command(*install, *requirements, *options, cwd=root)
            run_command(*install, "--no-deps", wheel)
            ignored = [f"--ignore-glob={pattern}" for pattern in EXCLUDED_TESTS]
            run_command(interpreter, "-m", "pytest", "-q", *ignored, cwd=clone, **EMPTY_PYTHONPATH)


if __name__ == "__main__":
    main(*sys.argv[1:])
