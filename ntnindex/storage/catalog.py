"""The catalog's tables: the state, image records, attribute index, previews and history.

SQLite has no checksums, so each state, record and preview carries a CRC-32, seeded with its id.
"""

import json
import os
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ntnindex._checks import Array
from ntnindex._files.checksummed import FORMAT_VERSION, check_format_version
from ntnindex.errors import InputError
from ntnindex.storage.database import Database, begin_transaction, encode_text
from ntnindex.storage.filters import Filter
from ntnindex.storage.metadata import make_attribute_rows
from ntnindex.storage.records import CollectionState, Location, Record
from ntnindex.storage.serialization import (
    deserialize_record,
    deserialize_state,
    serialize_location,
    serialize_record,
    serialize_state,
)

HISTORY_LENGTH = 10_000  # superseded records that are kept for searches in progress
_MTIME = "json_extract(CAST(json AS TEXT), '$.modified')"
_INODE = "json_extract(CAST(json AS TEXT), '$.stat[1]')"
_SELECT_IMAGES = "SELECT id, json, crc FROM images"
_ATTRIBUTE_MATCH = "key = ? AND type = ? AND value = ? AND id = ?"
_SCHEMA = (
    "TABLE IF NOT EXISTS state (id INTEGER PRIMARY KEY, json BLOB, crc INTEGER)",
    "TABLE IF NOT EXISTS images"
    " (id INTEGER PRIMARY KEY, json BLOB, crc INTEGER, name BLOB UNIQUE, place BLOB UNIQUE)",
    # Format version 3 adds the rest, so creating them migrates an older catalog.
    f"INDEX IF NOT EXISTS images_by_mtime ON images ({_MTIME})",
    f"INDEX IF NOT EXISTS images_by_inode ON images ({_INODE})",
    "TABLE IF NOT EXISTS attributes"
    " (key BLOB, type INTEGER, value, id INTEGER, PRIMARY KEY (key, type, value, id))"
    " WITHOUT ROWID",
    "TABLE IF NOT EXISTS previews (id INTEGER PRIMARY KEY, jpeg BLOB, crc INTEGER)",
    "TABLE IF NOT EXISTS history (id INTEGER, json BLOB, crc INTEGER, generation INTEGER)",
    "INDEX IF NOT EXISTS history_by_id ON history (id, generation)",
)


def encode_row(row_id: int, row: dict[str, Any]) -> tuple[int, bytes, int]:
    content = json.dumps(row, separators=(",", ":")).encode()
    return row_id, content, zlib.crc32(content, row_id)


@lru_cache(maxsize=8)
def _parse_state(content: bytes, path: Path) -> CollectionState:
    row = json.loads(content)
    check_format_version(row["format_version"], path)
    return deserialize_state(row)


class Catalog:
    """The catalog within one transaction."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def _verify_row(self, row: Sequence[Any]) -> bytes:
        row_id, content, crc = row
        if not isinstance(content, bytes) or zlib.crc32(content, row_id) != crc:
            raise self.database.make_corrupt_error("a checksum does not match")
        return content

    def _parse_record(self, row: Sequence[Any]) -> Record:
        return deserialize_record(json.loads(self._verify_row(row)))

    def _select_records(self, condition: str, *parameters: object) -> list[Record]:
        rows = self.database.execute(f"{_SELECT_IMAGES} WHERE {condition}", *parameters)
        return list(map(self._parse_record, rows))

    @cached_property
    def state(self) -> CollectionState:
        """Shared between readers: a writer must change a copy."""
        rows = self.database.execute("SELECT id, json, crc FROM state")
        if not rows:
            raise self.database.make_corrupt_error("it has no state")
        return _parse_state(self._verify_row(rows[0]), self.database.path)

    @property
    def _has_current_schema(self) -> bool:
        return self.state.format_version >= FORMAT_VERSION

    def fetch_records(self) -> Iterator[Record]:
        """Fetch all rows now, and parse them in id order as the iterator is consumed."""
        rows = self.database.execute(f"{_SELECT_IMAGES} ORDER BY id")
        if len(rows) != self.state.image_count:
            raise self.database.make_corrupt_error(
                f"it lists {len(rows)} images, expected {self.state.image_count}"
            )
        if (np.diff([row[0] for row in rows]) <= 0).any():
            raise self.database.make_corrupt_error("its rows are out of order")
        return map(self._parse_record, rows)

    def get_record(self, image_id: int, generation: int | None = None) -> Record:
        """Return the current record, or the one of an earlier `generation`."""
        rows = []
        if generation is not None and generation != self.state.generation:
            rows = self.database.execute(
                "SELECT id, json, crc FROM history WHERE id = ? AND generation > ?"
                " ORDER BY generation LIMIT 1",
                *(image_id, generation),
            )
        records = list(map(self._parse_record, rows)) or self._select_records("id = ?", image_id)
        if not records or records[0].id != image_id:
            raise self.database.make_corrupt_error(f"image {image_id} is missing")
        return records[0]

    def find_by_name(self, name: str) -> Record | None:
        records = self._select_records("name = ?", encode_text(name))
        if records and records[0].name != name:
            raise self.database.make_corrupt_error("its index of names is wrong")
        return records[0] if records else None

    def find_named(self, name: str) -> list[Record]:
        """Return the image with this name, or else the frames or pages of the file with it."""
        if record := self.find_by_name(name):
            return [record]
        records = self._find_by_prefix("name", f"{name}#t=")
        records += self._find_by_prefix("name", f"{name}#page=")
        return [record for record in records if not record.is_upserted]

    def get_named(self, name: str) -> list[Record]:
        if not isinstance(name, str) or not (records := self.find_named(name)):
            raise InputError(f"the index has no image named {name!r}")
        return records

    def find_in_file(self, location: Location) -> list[Record]:
        """Return the records of all images in the file at `location`."""
        key = serialize_location(location._replace(part=""))
        records = self._select_records("place = ?", encode_text(key))
        return records + self._find_by_prefix("place", f"{key}\0")

    def _find_by_prefix(self, column: str, prefix: str) -> list[Record]:
        start = encode_text(prefix)
        records = self._select_records(f"{column} >= ? AND {column} < ?", start, start + b"\xff")
        return sorted(records, key=lambda record: record.id)

    def find_by_stat(self, stats: Collection[os.stat_result]) -> list[Record]:
        """Return, in id order, candidates for being one of these files under another path.

        The inode outlasts an edit. The mtime serves where no inode is stored, or it is unstable.
        """
        values = "IN (SELECT value FROM json_each(?))"
        records = self._select_records(
            f"{_MTIME} {values} OR {_INODE} {values}",
            json.dumps([stat.st_mtime_ns for stat in stats]),
            json.dumps([stat.st_ino for stat in stats if stat.st_ino]),
        )
        return sorted(records, key=lambda record: record.id)

    def evaluate_filter(self, metadata_filter: Filter) -> Array:
        """Return a mask over ids. It may also be true for deleted images."""

        def select_ids(condition: str, parameters: Sequence[object]) -> Array:
            mask = np.zeros(self.state.next_id, bool)
            if self._has_current_schema:
                # One string is several times faster to fetch than a row for each id.
                query = f"SELECT group_concat(id) FROM attributes WHERE {condition}"
                ((text,),) = self.database.execute(query, *parameters)
                try:
                    mask[np.fromstring(text or b"", np.int64, sep=",")] = True
                except (IndexError, ValueError) as error:
                    raise self.database.make_corrupt_error(
                        "its attribute index is wrong"
                    ) from error
            return mask

        return metadata_filter.evaluate(select_ids)

    def read_preview(self, image_id: int) -> bytes | None:
        rows = self.database.execute("SELECT id, jpeg, crc FROM previews WHERE id = ?", image_id)
        return self._verify_row(rows[0]) if rows else None

    def check(self) -> list[int]:
        """Verify every table, and return the ids of all images."""
        database, image_ids, attribute_count = self.database, [], 0
        ((verdict,),) = database.execute("PRAGMA integrity_check(1)")
        if verdict != b"ok":
            raise database.make_corrupt_error(verdict.decode(errors="replace"))
        for record in self.fetch_records():
            image_ids.append(record.id)
            location_key = record.location and encode_text(serialize_location(record.location))
            attribute_rows = make_attribute_rows(record.id, record.metadata)
            attribute_count += len(attribute_rows)
            keys = database.execute("SELECT name, place FROM images WHERE id = ?", record.id)
            if keys != [(encode_text(record.name), location_key)] or not all(
                database.execute(f"SELECT 1 FROM attributes WHERE {_ATTRIBUTE_MATCH}", *row)
                for row in attribute_rows
            ):
                raise database.make_corrupt_error(f"image {record.id} cannot be looked up")
        if self._has_current_schema:
            if database.execute("SELECT count(*) FROM attributes") != [(attribute_count,)]:
                raise database.make_corrupt_error("its attribute index is wrong")
            for row in database.iter_rows("SELECT id, jpeg, crc FROM previews"):
                self._verify_row(row)
        return image_ids

    def write_changes(
        self,
        state: CollectionState,
        superseded_ids: Collection[int],
        records: dict[int, Record],
        previews: Iterable[tuple[int, bytes]],
        history_length: int,
    ) -> None:
        """Delete `superseded_ids`, insert `records`, and store `state` as its next generation."""
        execute, execute_many = self.database.execute, self.database.execute_many
        for definition in _SCHEMA:
            execute(f"CREATE {definition}")
        state.generation += 1
        for image_id in superseded_ids:
            for record in self._select_records("id = ?", image_id):
                attribute_rows = make_attribute_rows(image_id, record.metadata)
                execute_many(f"DELETE FROM attributes WHERE {_ATTRIBUTE_MATCH}", attribute_rows)
            execute(
                "INSERT INTO history SELECT id, json, crc, ? FROM images WHERE id = ?",
                *(state.generation, image_id),
            )
            execute("DELETE FROM images WHERE id = ?", image_id)
            if image_id not in records:
                execute("DELETE FROM previews WHERE id = ?", image_id)
        expired = "FROM history WHERE rowid <= (SELECT max(rowid) FROM history) - ?"
        ((newest_expired,),) = execute(f"SELECT max(generation) {expired}", history_length)
        if newest_expired:
            execute(f"DELETE {expired}", history_length)
            state.oldest_generation = newest_expired
        execute_many(
            "INSERT INTO images VALUES (?, ?, ?, ?, ?)", map(_encode_record, records.values())
        )
        execute_many(
            "INSERT INTO attributes VALUES (?, ?, ?, ?)",
            (row for r in records.values() for row in make_attribute_rows(r.id, r.metadata)),
        )
        execute_many(
            "INSERT INTO previews VALUES (?, ?, ?)",
            ((i, jpeg, zlib.crc32(jpeg, i)) for i, jpeg in previews if i in records),
        )
        execute(
            "INSERT OR REPLACE INTO state VALUES (?, ?, ?)", *encode_row(0, serialize_state(state))
        )


@contextmanager
def open_catalog(directory: Path) -> Iterator[Catalog]:
    """Open a read transaction. It delays commits, so run no scan, decoding or callback in it."""
    with begin_transaction(directory) as database:
        yield Catalog(database)


def _encode_record(record: Record) -> tuple[object, ...]:
    row = serialize_record(record)
    location_key = row["place"] and encode_text(row["place"])
    return *encode_row(record.id, row), encode_text(record.name), location_key
