"""Timing, result tables and command-line dispatch."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import faiss
from threadpoolctl import threadpool_limits

import ntnindex as ntn

_temporary_root = tempfile.TemporaryDirectory()
# Set NTNINDEX_SCRATCH to cache large indexes between runs.
SCRATCH_DIRECTORY = Path(os.environ.get("NTNINDEX_SCRATCH") or _temporary_root.name)
SCRATCH_DIRECTORY.mkdir(parents=True, exist_ok=True)


def create_temporary_directory() -> Path:
    """Create an empty directory that is deleted when the process exits."""
    return Path(tempfile.mkdtemp(dir=_temporary_root.name))


class Timing(NamedTuple):
    seconds: float
    result: Any


@contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    """Limit ntnindex, FAISS and every loaded BLAS to `thread_count` threads."""
    previous_count = faiss.omp_get_max_threads()
    with threadpool_limits(thread_count), ntn.threads(thread_count):
        faiss.omp_set_num_threads(thread_count)
        yield
    faiss.omp_set_num_threads(previous_count)


def time_call(function: Callable[[], Any]) -> Timing:
    start_time = time.perf_counter()
    result = function()
    return Timing(time.perf_counter() - start_time, result)


def time_alternately(
    functions: Mapping[str, Callable[[], Any]], round_count: int = 3
) -> dict[str, Timing]:
    """Call `functions` round-robin on one thread, and return the fastest timing of each."""
    fastest: dict[str, Timing] = {}
    with limit_threads(1):
        for _ in range(round_count):
            for name, function in functions.items():
                timing = time_call(function)
                if name not in fastest or timing.seconds < fastest[name].seconds:
                    fastest[name] = timing
    return fastest


class Table:
    """A Markdown table that prints each row immediately."""

    def __init__(self, title: str, columns: Sequence[str]) -> None:
        print(f"\n{title}\n")
        self.print_row(*columns)
        self.print_row(*["---"] * len(columns))

    def print_row(self, *cells: object) -> None:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def get_section_name(function: Callable[..., None]) -> str:
    return function.__name__.removeprefix("benchmark_")


def run_sections(*functions: Callable[..., None]) -> None:
    """Run the sections that the command line names, or all of them.

    Integers after a section's name are passed to its function as positional arguments.
    """
    sections = {get_section_name(function): function for function in functions}
    calls: list[tuple[Callable[..., None], list[int]]] = []
    for argument in sys.argv[1:] or sections:
        if argument in sections:
            calls.append((sections[argument], []))
        elif argument.isdecimal() and calls:
            calls[-1][1].append(int(argument))
        else:
            sys.exit(f"unknown section {argument!r}; expected one of {', '.join(sections)}")
    for function, arguments in calls:
        function(*arguments)
