"""SQLite connections and transactions, with SQLite's errors translated."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from ntnindex._files.atomic import open_atomic
from ntnindex._files.layout import CATALOG_FILE, JOURNAL_FILE
from ntnindex._files.paths import make_sqlite_uri
from ntnindex.errors import CorruptError, StoreError
from ntnindex.storage.locks import CATALOG_TIMEOUT, lock_catalog, make_busy_error

_IO_ERRORS = tuple(f"SQLITE_{code}" for code in ("FULL", "IOERR", "CANTOPEN", "READONLY", "PERM"))


def encode_text(text: str) -> bytes:
    """Text is stored as BLOBs, since it may hold NULs, and file names need not be UTF-8."""
    return text.encode("utf-8", "surrogatepass")


class Database:
    """A connection. `path` names the catalog in errors; `uri` may be a temporary copy of it."""

    def __init__(self, path: Path, uri: str) -> None:
        self.path = path
        with self._translate_errors():
            self._connection = sqlite3.connect(
                uri, timeout=CATALOG_TIMEOUT, isolation_level=None, uri=True
            )
        self._connection.text_factory = bytes

    def close(self) -> None:
        self._connection.close()

    def make_corrupt_error(self, reason: str) -> CorruptError:
        return CorruptError(f"{self.path} is damaged: {reason}")

    def execute(self, statement: str, *parameters: object) -> list[Any]:
        with self._translate_errors():
            return self._connection.execute(statement, parameters).fetchall()

    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self._translate_errors():
            self._connection.executemany(statement, rows)

    def iter_rows(self, statement: str) -> Iterator[Any]:
        with self._translate_errors():
            yield from self._connection.execute(statement)

    def copy(self) -> "Database":
        """Return a private, temporary page-by-page copy, which can be read without a lock."""
        copy = Database(self.path, "")
        with self._translate_errors():
            self._connection.backup(copy._connection)
        return copy

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Wraps only calls into SQLite, so that no other error is reported as damage."""
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorname", "")
            if code.startswith("SQLITE_BUSY"):
                raise make_busy_error(self.path.parent) from error
            if code.startswith(_IO_ERRORS):
                raise StoreError(f"cannot use {self.path}: {error}") from error
            raise self.make_corrupt_error(str(error)) from error
        except UnicodeDecodeError as error:  # SQLite's message quotes the damaged schema
            raise self.make_corrupt_error("its schema is not text") from error


def _connect(path: Path) -> closing[Database]:
    if not path.is_file():
        raise StoreError(f"{path.parent} is not an index: {path} is missing")
    return closing(Database(path, make_sqlite_uri(path.absolute(), mode="rw")))


@contextmanager
def begin_transaction(directory: Path, write: bool = False) -> Iterator[Database]:
    """No commit can happen while a read transaction is open, so keep it short."""
    with lock_catalog(directory, write), _connect(directory / CATALOG_FILE) as database:
        if write:
            database.execute("PRAGMA synchronous = EXTRA")  # also syncs the directory
            database.execute("PRAGMA fullfsync = ON")
        database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        yield database
        database.execute("COMMIT")


@contextmanager
def replace_database(directory: Path) -> Iterator[Database]:
    """Yield an empty database that atomically replaces the catalog, even a damaged one."""
    path = directory / CATALOG_FILE
    with _replace_file(directory) as temporary_path:
        uri = make_sqlite_uri(temporary_path, mode="rw")
        with closing(Database(path, uri)) as database:
            database.execute("PRAGMA page_size = 2048")  # even an empty table takes a page
            database.execute("PRAGMA journal_mode = OFF")
            database.execute("PRAGMA synchronous = OFF")
            database.execute("BEGIN")
            yield database
            database.execute("COMMIT")


def vacuum_database(directory: Path) -> None:
    """Release the catalog's free pages. Readers wait only for the final rename."""
    with _replace_file(directory) as temporary_path, _connect(directory / CATALOG_FILE) as database:
        database.execute("VACUUM INTO ?", make_sqlite_uri(temporary_path, mode="rw"))


@contextmanager
def _replace_file(directory: Path) -> Iterator[Path]:
    with ExitStack() as lock, open_atomic(directory / CATALOG_FILE) as file:
        yield Path(file.name)
        lock.enter_context(lock_catalog(directory, exclusive=True))
        # A damaged catalog may have left a journal, which SQLite would replay into the new one.
        (directory / JOURNAL_FILE).unlink(missing_ok=True)
