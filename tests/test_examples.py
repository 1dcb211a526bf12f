"""The programs in docs/examples."""

import runpy
from pathlib import Path

from benchmarks.workflows import compute_loop_closure_accuracy


def test_loop_closure_example_finds_revisits(data):
    example = runpy.run_path(Path(__file__).parents[1] / "docs" / "examples" / "loop_closure.py")
    assert compute_loop_closure_accuracy(example) >= 0.9
