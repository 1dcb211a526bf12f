"""Whole commands, including startup, against a script of OpenCV's SIFT and the asmk package."""

import os
from functools import partial
from unittest import mock

from benchmarks.commands import PEER_COMMAND, run_command
from benchmarks.data import list_photos
from benchmarks.harness import create_temporary_directory
from benchmarks.survey.collection import PEER_NAME, index_all_photos
from benchmarks.survey.comparison import ComparisonTable
from benchmarks.survey.inputs import copy_into_directory, create_distorted_queries


def benchmark_commands() -> None:
    (pipeline, collection), peer_path = (
        index_all_photos(),
        create_temporary_directory() / "index.pkl",
    )
    pipeline.save(peer_path)
    table, directory = ComparisonTable("The command line"), copy_into_directory(list_photos()[:100])
    query_path, new_image = create_distorted_queries(list_photos()[:2])
    for label, own_arguments, peer_arguments, round_count in [
        ("`--help`", ["--help"], [], 5),
        (
            "`build`, 100 photos",
            ["build", directory, "-o", create_temporary_directory()],
            ["build", directory, peer_path.with_stem("new")],
            1,
        ),
        (
            "`search`, 1,000 photos",
            ["search", collection.path, query_path],
            ["search", peer_path, query_path],
            5,
        ),
        ("`add`, one photo", ["add", collection.path, new_image], ["add", peer_path, new_image], 1),
    ]:
        with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
            peers = {PEER_NAME: partial(run_command, *peer_arguments, program=PEER_COMMAND)}
            table.compare(
                label, partial(run_command, *own_arguments), peers, round_count=round_count
            )
