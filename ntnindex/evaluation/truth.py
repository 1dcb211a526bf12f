"""Reading of ground truth in any supported format."""

from pathlib import Path

from ntnindex.errors import Error, InputError
from ntnindex.evaluation.labels import GroundTruth, IndexedPaths
from ntnindex.evaluation.truth_benchmarks import read_benchmark_directory, read_gnd_file
from ntnindex.evaluation.truth_json import read_json_truth


def read_truth(path: Path, indexed_paths: IndexedPaths) -> GroundTruth:
    """Read the file or directory `path`, and resolve its images to indexed names."""
    try:
        if path.is_dir():
            return read_benchmark_directory(path, indexed_paths)
        if path.suffix.lower() in (".pkl", ".mat"):
            return read_gnd_file(path, indexed_paths)
        return read_json_truth(path, indexed_paths)
    except Error:
        raise
    except OSError as error:
        failed_path = error.filename or path
        raise InputError(f"cannot read {failed_path}: {error.strerror or error}") from error
    except Exception as error:  # a missing key, a wrong type, or one of SciPy's many errors
        raise InputError(f"{path} is not ground truth in a supported format: {error!r}") from error
