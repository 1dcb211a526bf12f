"""The commands that produce input for other programs."""

import json
from pathlib import Path
from typing import Annotated

import typer

import ntnindex as ntn
from ntnindex.cli.options import Html, Json, OverwriteFile, Scheduler, Threads
from ntnindex.cli.terminal import escape_controls, format_count, run_command

Source = Annotated[
    Path, typer.Argument(metavar="SOURCE", help="An index, or anything that build takes.")
]


def pairs(
    source: Source,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help=".txt, .csv or .json.")
    ],
    k: Annotated[int, typer.Option("-k", min=1, metavar="N", help="Partners for each image.")] = 20,
    queries: Annotated[Path | None, typer.Option(metavar="SOURCE", help="Pair only these.")] = None,
    sequential: Annotated[
        int, typer.Option(min=0, metavar="N", help="Also the next N by name.")
    ] = 0,
    overwrite: OverwriteFile = False,
    threads: Threads = None,
    scheduler: Scheduler = None,
) -> None:
    """Choose image pairs for COLMAP or hloc."""
    with run_command(threads, scheduler):
        result = ntn.pairs(
            source, output, k, queries=queries, sequential=sequential, overwrite=overwrite
        )
    print(f"Wrote {format_count(len(result), 'pair')} to {escape_controls(str(output))}.")


def duplicates(
    source: Source,
    as_json: Json = False,
    html: Html = None,
    overwrite: OverwriteFile = False,
    threads: Threads = None,
    scheduler: Scheduler = None,
) -> None:
    """List groups of near-duplicates. No file is deleted."""
    from ntnindex.report.html import validate_report_path, write_groups
    from ntnindex.workflows.workflow_source import WorkflowSource, list_indexed_images

    with run_command(threads, scheduler):
        workflow_source = WorkflowSource(source)
        if html:
            inputs = workflow_source.scan.input_paths
            html = validate_report_path(html, overwrite, inputs, workflow_source.collection_paths)
        with workflow_source.open_or_build() as collection:
            groups = ntn.duplicates(collection)
            text = "\n\n".join("\n".join(map(escape_controls, group)) for group in groups)
            print(json.dumps(groups) if as_json else text or "No duplicates.")
            if html:
                sources = {image.name: image.source for image in list_indexed_images(collection)}
                write_groups(html, groups, sources)


def export(
    source: Source,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help=".npy, or .h5 for hloc.")
    ],
    overwrite: OverwriteFile = False,
    threads: Threads = None,
) -> None:
    """Write one global descriptor for each image."""
    with run_command(threads):
        names = ntn.export_vectors(source, output, overwrite)
    print(f"Wrote {format_count(len(names), 'vector')} to {escape_controls(str(output))}.")
