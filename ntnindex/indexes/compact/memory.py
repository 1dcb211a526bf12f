"""Reject models that cannot fit in memory, before the OOM killer ends the process."""

import os

from ntnindex.errors import InputError


def require_memory(byte_count: float, description: str) -> None:
    if not hasattr(os, "sysconf"):  # Windows does not overcommit, and raises MemoryError
        return
    total_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if byte_count > 0.8 * total_bytes:
        raise InputError(
            f"{description} would take {byte_count / 2**30:,.0f} GB of this machine's "
            f"{total_bytes / 2**30:,.0f} GB of memory; use fewer cells, words or dimensions"
        )
