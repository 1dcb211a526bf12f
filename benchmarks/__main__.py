"""python -m benchmarks [SECTION...]

Times every feature against its fastest peer. The sections are parts, indexes, collections,
commands, peak, speed, phow, oriented and pairs; avx2 runs the first seven with both sides limited
to AVX2.
"""

import os
import subprocess
import sys

from benchmarks.harness import get_section_name, run_sections
from benchmarks.retrieval import benchmark_speed
from benchmarks.survey.collection import benchmark_collections
from benchmarks.survey.commands import benchmark_commands
from benchmarks.survey.components import benchmark_parts
from benchmarks.survey.indexes import benchmark_indexes
from benchmarks.survey.peak import benchmark_peak
from benchmarks.words import benchmark_oriented, benchmark_phow
from benchmarks.workflows import benchmark_pairs

AVX2_SECTIONS = (
    benchmark_parts,
    benchmark_indexes,
    benchmark_collections,
    benchmark_commands,
    benchmark_peak,
    benchmark_speed,
    benchmark_phow,
)


def benchmark_avx2() -> None:
    command = [sys.executable, "-m", "benchmarks", *map(get_section_name, AVX2_SECTIONS)]
    subprocess.run(command, env=os.environ | {"NTNINDEX_ISA": "avx2"}, check=True)


run_sections(*AVX2_SECTIONS, benchmark_oriented, benchmark_pairs, benchmark_avx2)
