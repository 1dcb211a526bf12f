"""The names of the files in a collection's directory."""

import os
import re
import uuid
from pathlib import Path

CATALOG_FILE = "catalogue.sqlite"
JOURNAL_FILE = f"{CATALOG_FILE}-journal"
WRITER_LOCK_FILE = "writer.lock"
TURNSTILE_LOCK_FILE = "turnstile.lock"
CATALOG_LOCK_FILE = "catalog.lock"
LOCK_FILES = (WRITER_LOCK_FILE, TURNSTILE_LOCK_FILE, CATALOG_LOCK_FILE)
DATA_FILE_PATTERN = re.compile(r"[0-9a-f]{16}\.(model|segment)|\.[0-9a-f]{32}\.part")


def make_data_file_name(extension: str) -> str:
    return f"{uuid.uuid4().hex[-16:]}.{extension}"


def is_collection_directory(directory: Path) -> bool:
    """A catalog alone does not qualify: another program's database may have the same name."""
    return os.path.exists(directory / CATALOG_FILE) and (
        os.path.exists(directory / WRITER_LOCK_FILE) or any(directory.glob("*.model"))
    )
