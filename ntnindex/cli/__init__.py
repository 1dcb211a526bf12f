"""The command line: the only code that prints or exits. Commands import the library lazily."""

import os
import sys
import warnings

import typer

from ntnindex import __version__
from ntnindex.cli import demo, indexing, searching, vectors, workflows
from ntnindex.cli.terminal import escape_controls
from ntnindex.errors import Error

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich's help takes longer to import than everything else
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    *(demo.demo, indexing.build, indexing.create, searching.search, indexing.add, indexing.remove),
    *(indexing.sync, indexing.info, indexing.check, indexing.compact, indexing.merge),
    *(workflows.pairs, workflows.duplicates, workflows.export, vectors.recall),
):
    app.command()(_command)
app.command("eval")(searching.evaluate)


@app.callback(invoke_without_command=True)
def _handle_global_options(
    version: bool = typer.Option(False, "--version", help="Print the version."),
) -> None:
    """Given a photo of a thing, find the images that show it."""
    if version:
        print(f"ntnindex {__version__}")
        raise typer.Exit


def main() -> None:
    # Idle BLAS threads spin for a while, on the cores that our own threads need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    warnings.filterwarnings("ignore", module="PIL")  # about sizes and metadata that we handle
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="ntnindex")
    except (Error, OSError) as error:
        sys.exit(f"Error: {escape_controls(str(error))}")
    except MemoryError:
        sys.exit("Error: out of memory; try fewer --threads")
