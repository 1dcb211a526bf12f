"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

IndexPath = Annotated[Path, typer.Argument(metavar="INDEX", help="The index's directory.")]
OverwriteFile = Annotated[
    bool, typer.Option("--overwrite", help="Replace a file of another kind at the output path.")
]
Threads = Annotated[int | None, typer.Option(min=1, metavar="N", help="Default: all cores.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this trusted Dask cluster.")
]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write an HTML report.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
