"""Terminal output: escaping, progress bars and log messages."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import ntnindex as ntn

_PROGRESS_LINES = 10  # for each stage, if standard error is not a terminal


def escape_controls(text: str) -> str:
    """Escape control characters, so that a file name cannot send commands to the terminal."""
    return "".join(
        c if c.isprintable() or (c.isspace() and c > "\x9f") else ascii(c)[1:-1] for c in text
    )


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(escape_controls(record.getMessage()), file=sys.stderr)  # Rich replaces the stream


@contextmanager
def run_command(threads: int | None = None, scheduler: str | None = None) -> Iterator[None]:
    """Set the threads and the cluster, and show progress and log messages on standard error."""
    handler, logger = _StderrHandler(), logging.getLogger("ntnindex")
    with ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        stack.callback(logger.removeHandler, handler)
        if scheduler is not None:
            stack.enter_context(ntn.cluster(scheduler))
        display = _ProgressBar(stack) if sys.stderr.isatty() else _ProgressLines()
        with ntn.threads(threads), ntn.progress(display.update):
            yield


class _ProgressLines:
    _step = 0

    def update(self, stage: str, done: int, total: int) -> None:
        previous_step, self._step = self._step, done * _PROGRESS_LINES // max(total, 1)
        if total >= 100 and self._step > previous_step:
            print(f"{stage}: {done:,} of {total:,}", file=sys.stderr)


class _ProgressBar:
    """One bar at a time. Rich is imported only when a stage begins."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack.enter_context(ExitStack())

    def update(self, stage: str, done: int, total: int) -> None:
        from rich import console, progress

        if not done:
            self._stack.close()
            self._bar = progress.Progress(
                "{task.description}",
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TimeRemainingColumn(),
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._task = self._stack.enter_context(self._bar).add_task(stage, total=total)
        self._bar.update(self._task, description=stage, completed=done, total=total)
        if done == total:
            self._stack.close()
