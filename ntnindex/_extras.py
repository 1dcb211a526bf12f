"""Imports of optional dependencies."""

import importlib
from typing import Any

from ntnindex.errors import MissingExtraError


def import_extra(module: str, extra: str) -> Any:
    """Import `module`, or raise `MissingExtraError` with the command that installs `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"this needs {module}, which did not import ({error}). "
            f'Run: pip install "ntnindex[{extra}]"'
        ) from error
