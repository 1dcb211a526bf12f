"""The stored keys of the catalog's JSON rows, in every format version. See docs/format.md."""

from typing import Any

from ntnindex._files.checksummed import FORMAT_VERSION
from ntnindex.sources.fingerprints import FileFingerprint
from ntnindex.storage.records import (
    CollectionState,
    FileRef,
    Location,
    Record,
    Segment,
    SourceRoot,
)

Row = dict[str, Any]


def serialize_state(state: CollectionState) -> Row:
    return {
        "format_version": FORMAT_VERSION,
        "recipe": state.recipe,
        "model": state.model,
        "trained_on": state.training_image_count,
        "unfinished": state.pending_build,
        "images": state.image_count,
        "next_id": state.next_id,
        "segments": [
            {
                "files": segment.files,
                "first": segment.first_id,
                "last": segment.last_id,
                "rows": segment.row_count,
                "deleted": segment.deleted_ids,
            }
            for segment in state.segments
        ],
        "sources": [
            {"root": root.path, "prefix": root.name_prefix, "watched": root.watched}
            for root in state.roots
        ],
        "extractors": state.custom_extractors,
        "generation": state.generation,
        "oldest_generation": state.oldest_generation,
    }


def deserialize_state(row: Row) -> CollectionState:
    return CollectionState(
        recipe=row["recipe"],
        model=row["model"] and FileRef(*row["model"]),
        training_image_count=row["trained_on"],
        pending_build=row["unfinished"],
        image_count=row["images"],
        next_id=row["next_id"],
        segments=list(map(_deserialize_segment, row["segments"])),
        roots=list(map(_deserialize_root, row["sources"])),
        custom_extractors=[(name, version) for name, version in row.get("extractors", ())],
        generation=row.get("generation", 0),
        oldest_generation=row.get("oldest_generation", 0),
        format_version=row["format_version"],
    )


def _deserialize_segment(row: Row) -> Segment:
    files = [FileRef(*file) for file in row["files"]]
    return Segment(files, row["first"], row["last"], row["rows"], row["deleted"])


def _deserialize_root(row: Row) -> SourceRoot:
    watched = row["watched"]
    if isinstance(watched, list):  # versions 1 and 2 have one frame rate for the whole root
        watched = dict.fromkeys(watched, row["fps"] if row["videos"] else None)
    return SourceRoot(row["root"], row["prefix"], watched)


def serialize_location(location: Location) -> str:
    root_index, relative_path, part = location
    return f"{root_index}/{relative_path}" + (part and f"\0{part}")


def _deserialize_location(text: str) -> Location:
    root_index, _, rest = text.partition("/")
    relative_path, _, part = rest.partition("\0")
    return Location(int(root_index), relative_path, part)


def serialize_record(record: Record) -> Row:
    row: Row = {
        "id": record.id,
        "name": record.name,
        "place": record.location and serialize_location(record.location),
        "digest": record.digest,
        "width": record.size[0],
        "height": record.size[1],
    }
    if file := record.file:
        row |= {"size": file.size, "modified": file.mtime_ns}
        row["stat"] = [file.ctime_ns, file.inode, file.device]
        if file.digest != record.digest:
            row["file_digest"] = file.digest
    optional = {
        "fps": record.fps,
        "parts": record.part_count,
        "metadata": record.metadata,
        "upserted": record.is_upserted,
        "path": record.upserted_path,
        "unavailable": record.unavailable_path,
    }
    return row | {key: value for key, value in optional.items() if value}


def deserialize_record(row: Row) -> Record:
    location, file = row["place"] and _deserialize_location(row["place"]), None
    if "size" in row:
        is_old_part = "stat" not in row and location.part
        digest = "" if is_old_part else str(row.get("file_digest", row["digest"]))
        file = FileFingerprint(row["size"], row["modified"], digest, *row.get("stat", ()))
    return Record(
        id=row["id"],
        name=row["name"],
        location=location,
        digest=row["digest"],
        size=(row["width"], row["height"]),
        file=file,
        fps=row.get("fps"),
        part_count=row.get("parts"),
        metadata=row.get("metadata", {}),
        is_upserted=row.get("upserted", False),
        upserted_path=row.get("path"),
        unavailable_path=row.get("unavailable"),
    )
