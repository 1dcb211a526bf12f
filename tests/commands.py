"""Runs the command line in this process, which is far faster than a subprocess."""

import io
import json
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

import pytest

from ntnindex.cli import main


class CommandOutput(NamedTuple):
    stdout: str
    stderr: str

    @property
    def json_lines(self):
        return list(map(json.loads, self.stdout.splitlines()))


def invoke_cli(*arguments, code=0, cwd="."):
    """Run `ntnindex ARGUMENTS` in `cwd`, and assert that its exit status is `code`."""
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        patch.object(sys, "argv", ["ntnindex", *map(str, arguments)]),
        chdir(cwd),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        pytest.raises(SystemExit) as exit_info,
    ):
        main()
    status = exit_info.value.code
    if isinstance(status, str):  # as the interpreter does
        print(status, file=stderr)
        status = 1
    output = CommandOutput(*(stream.buffer.getvalue().decode() for stream in (stdout, stderr)))
    assert status == code, output.stderr
    return output
