"""Claims the directory of a new collection, without destroying what is there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ntnindex._files.atomic import fsync_directory, translate_os_errors
from ntnindex._files.layout import (
    CATALOG_FILE,
    DATA_FILE_PATTERN,
    JOURNAL_FILE,
    LOCK_FILES,
    is_collection_directory,
)
from ntnindex._files.outputs import check_outside_collections
from ntnindex.errors import CorruptError, Error, InputError, StoreError
from ntnindex.storage.catalog import open_catalog
from ntnindex.storage.locks import lock_writer
from ntnindex.storage.records import CollectionState
from ntnindex.storage.store import CollectionStore
from ntnindex.storage.writer import Writer, roll_back_on_error


class Claim(NamedTuple):
    writer: Writer
    replaces_collection: bool  # if so, the new one must appear in a single commit


@contextmanager
def acquire_output_directory(
    store: CollectionStore, initial_state: CollectionState, overwrite: bool
) -> Iterator[Claim]:
    """Yield a writer of `initial_state`, or of the same build where it was interrupted."""
    path = store.path
    existed = _create_directory(path)
    with lock_writer(path):
        old_state, is_damaged = None, False
        try:
            old_state = _read_existing_state(path)
        except CorruptError as error:
            if not overwrite:
                raise CorruptError(f"{error}; replace the index with --overwrite") from error
            is_damaged = True
        has_model = old_state is not None and old_state.model is not None
        is_resumed = has_model and not overwrite
        if old_state and is_resumed:
            if (old_state.pending_build, old_state.recipe) != (
                initial_state.pending_build,
                initial_state.recipe,
            ):
                remedy = "extend it with add or sync"
                if old_state.pending_build:
                    remedy = (
                        f"finish its build with the original arguments ({old_state.recipe}, "
                        f"{', '.join(old_state.pending_build):.300})"
                    )
                raise StoreError(
                    f"{path} already holds an index; {remedy}, choose another name, or replace "
                    f"it with --overwrite"
                )
            initial_state = old_state
        elif old_state:  # readers of the old collection must not confuse the two
            initial_state = replace(
                initial_state, next_id=old_state.next_id, generation=old_state.generation
            )
        writer, is_new = Writer(store, initial_state), not has_model and not is_damaged
        try:
            with roll_back_on_error(store):
                if is_new:  # marks the directory as this build's
                    writer.reset(None)
                    writer.commit()
                yield Claim(writer, not is_new and not is_resumed)
        except Error as error:
            if is_new:
                _discard_failed_build(path, existed, isinstance(error, InputError))
            raise


def _create_directory(path: Path) -> bool:
    """Return whether it already existed."""
    check_outside_collections(path)
    with translate_os_errors("create", path):
        existed = os.path.lexists(path)
        if existed and not path.is_dir():
            raise StoreError(f"{path} exists and is not a directory; choose another name")
        if existed and not is_collection_directory(path) and _list_own_files(path) is None:
            raise StoreError(f"{path} holds other files; give the index a new or empty directory")
        path.mkdir(parents=True, exist_ok=True)
        fsync_directory(path.parent)
    return existed


def _list_own_files(directory: Path) -> list[str] | None:
    """Return the directory's entries if all of them belong to a collection."""
    names, fixed_names = os.listdir(directory), (CATALOG_FILE, JOURNAL_FILE, *LOCK_FILES)
    return names if all(n in fixed_names or DATA_FILE_PATTERN.fullmatch(n) for n in names) else None


def _read_existing_state(directory: Path) -> CollectionState | None:
    catalog_path = directory / CATALOG_FILE
    if os.path.exists(catalog_path) and catalog_path.stat().st_size:
        with open_catalog(directory) as catalog:
            return catalog.state
    if any(name.endswith((".model", ".segment")) for name in os.listdir(directory)):
        raise CorruptError(f"{catalog_path} is damaged: it is missing or empty")
    return None


def _discard_failed_build(directory: Path, keep_directory: bool, discard_model: bool) -> None:
    """Remove a build that committed nothing that a rerun could use."""
    with suppress(OSError):
        state = _read_existing_state(directory)
        if state and (state.image_count or not state.pending_build):
            return
        if state and state.model and not discard_model:
            return
        data_files = [file.name for file in state.files] if state else []
        for name in (*data_files, JOURNAL_FILE, CATALOG_FILE, *LOCK_FILES):
            (directory / name).unlink(missing_ok=True)
        if not keep_directory:
            directory.rmdir()
