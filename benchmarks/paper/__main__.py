"""`python -m benchmarks.paper [SECTION...] [--plots DIRECTORY]`"""

import argparse
from functools import partial
from pathlib import Path

from benchmarks.harness import limit_threads
from benchmarks.paper import figures, tables

TABLE_NAMES = ["table2", "table3", "table4", "video", "table7"]
FIGURE_NAMES = ["figure5", "figure9", "deltas", "sizes"]
SECTION_NAMES = TABLE_NAMES + FIGURE_NAMES

parser = argparse.ArgumentParser(description="Reproduces the paper's experiments.")
parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTION_NAMES)}; default: all")
parser.add_argument("--plots", type=Path, default=Path("build/plots"), help="output directory")
arguments = parser.parse_args()
if unknown_names := set(arguments.sections) - set(SECTION_NAMES):
    parser.error(f"unknown sections {sorted(unknown_names)}; expected any of {SECTION_NAMES}")
sections = {name: getattr(tables, f"benchmark_{name}") for name in TABLE_NAMES}
for name in FIGURE_NAMES:
    sections[name] = partial(getattr(figures, f"benchmark_{name}"), arguments.plots)
with limit_threads(1):
    for name in arguments.sections or sections:
        sections[name]()
