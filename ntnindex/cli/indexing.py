"""The commands that create and maintain an index."""

import json
from pathlib import Path
from typing import Annotated

import typer

import ntnindex as ntn
from ntnindex.cli.options import IndexPath, Json, Scheduler, Threads
from ntnindex.cli.terminal import escape_controls, format_count, run_command

SourcePaths = Annotated[
    list[Path],
    typer.Argument(
        metavar="SOURCE...", help="Directories, images, videos, descriptor files or .txt lists."
    ),
]
Output = Annotated[
    Path, typer.Option("--output", "-o", metavar="INDEX", help="The new index's directory.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an existing index.")]
Recipe = Annotated[
    str | None,
    typer.Option(metavar="R", help="default, best, large, compact, or a string like NTN4096,BoW."),
]
ModelPath = Annotated[
    Path | None, typer.Option(metavar="INDEX", help="Reuse this index's model; train nothing.")
]
Fps = Annotated[float | None, typer.Option(help="Frames a second to take from videos. Default: 2.")]
MetadataFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="CSV or JSON Lines, with a name column.")
]


def _print_summary(collection: "ntn.Collection", changes: "ntn.Changes") -> None:
    from ntnindex.sources.scan import format_ignored_counts

    kinds = ("added", "updated", "moved", "removed", "skipped")
    parts = [f"{len(getattr(changes, kind)):,} {kind}" for kind in kinds if getattr(changes, kind)]
    if changes.unavailable:
        parts.append(f"{sum(changes.unavailable.values()):,} missing but kept")
    if changes.unmatched:
        parts.append(f"{format_count(len(changes.unmatched), 'metadata row')} unmatched")
    if changes.retrained:
        parts.append("vocabulary retrained")
    summary = f"{collection.path.name} holds {format_count(len(collection), 'image')}: "
    summary += f"{', '.join(parts) or 'no change'}."
    if changes.ignored:
        summary += f" Ignored {format_ignored_counts(changes.ignored)}."
    print(escape_controls(summary))


def create(
    index: IndexPath, recipe: Recipe = None, model: ModelPath = None, overwrite: Overwrite = False
) -> None:
    """Create an empty index."""
    with run_command():
        collection = ntn.Collection.create(index, recipe, model=model, overwrite=overwrite)
    print(f"Created {escape_controls(collection.path.name)}, with no images.")


def build(
    sources: SourcePaths,
    output: Output,
    recipe: Recipe = None,
    model: ModelPath = None,
    codebook: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Use the words of the asmk package's pickle."),
    ] = None,
    fps: Fps = None,
    metadata: MetadataFile = None,
    overwrite: Overwrite = False,
    threads: Threads = None,
    scheduler: Scheduler = None,
) -> None:
    """Index images. Run it again to resume after an interruption."""
    with run_command(threads, scheduler):
        collection = ntn.Collection.build(
            *(sources, output, recipe),
            model=model,
            codebook=ntn.read_asmk_codebook(codebook) if codebook else None,
            fps=fps,
            metadata=metadata,
            overwrite=overwrite,
        )
    _print_summary(collection, collection.changes)


def add(
    index: IndexPath,
    sources: SourcePaths,
    fps: Fps = None,
    metadata: MetadataFile = None,
    threads: Threads = None,
    scheduler: Scheduler = None,
) -> None:
    """Index files that are new or changed."""
    with run_command(threads, scheduler):
        collection = ntn.Collection.open(index)
        changes = collection.add(sources, fps, metadata=metadata)
    _print_summary(collection, changes)


def remove(
    index: IndexPath,
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Names or paths.")],
) -> None:
    """Remove images from the index. Their files stay."""
    with run_command():
        collection = ntn.Collection.open(index, require_extractors=False)
        changes = collection.remove(names)
    _print_summary(collection, changes)


def sync(
    index: IndexPath,
    new_roots: Annotated[
        list[Path] | None,
        typer.Option("--folder", metavar="DIRECTORY", help="Where a source has moved. Repeatable."),
    ] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Also remove missing images that may be unmounted.")
    ] = False,
    threads: Threads = None,
    scheduler: Scheduler = None,
) -> None:
    """Follow new, changed, moved and deleted files."""
    with run_command(threads, scheduler):
        collection = ntn.Collection.open(index)
        changes = collection.sync(new_roots, prune=prune)
    _print_summary(collection, changes)


def merge(
    indexes: Annotated[list[Path], typer.Argument(metavar="INDEX...", help="With one model.")],
    output: Output,
    overwrite: Overwrite = False,
) -> None:
    """Join indexes into a new one."""
    with run_command():
        collection = ntn.Collection.merge(indexes, output, overwrite=overwrite)
    _print_summary(collection, collection.changes)


def compact(index: IndexPath) -> None:
    """Release the space of removed images."""
    with run_command():
        collection = ntn.Collection.open(index, require_extractors=False)
        old_size = collection.info()["bytes"]
        collection.compact()
    print(f"{old_size / 1e6:,.1f} MB before, {collection.info()['bytes'] / 1e6:,.1f} MB now.")


def check(index: IndexPath) -> None:
    """Read the whole index and verify it."""
    with run_command():
        collection = ntn.Collection.open(index, require_extractors=False)
        collection.check()
    print(f"OK: {format_count(len(collection), 'image')}.")


def info(index: IndexPath, as_json: Json = False) -> None:
    """Describe an index."""
    with run_command():
        properties = ntn.Collection.open(index, require_extractors=False).info()
    if as_json:
        print(json.dumps(properties))
        return
    for key, value in properties.items():
        text = ", ".join(value) if isinstance(value, list) else str(value)
        print(f"{key:<15} {escape_controls(text)}")
