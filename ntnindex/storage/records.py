"""The contents of a catalog. `serialization.py` maps these fields to their stored keys."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ntnindex._files.checksummed import FORMAT_VERSION, FileChecksum
from ntnindex.sources.fingerprints import FileFingerprint


class FileRef(NamedTuple):
    """A model or segment file in the collection's directory."""

    name: str
    size: int
    crc: int

    @property
    def checksum(self) -> FileChecksum:
        return FileChecksum(self.size, self.crc)


@dataclass
class Segment:
    """One immutable file for each channel, with images whose ids ascend."""

    files: list[FileRef]
    first_id: int
    last_id: int
    row_count: int
    deleted_ids: list[int] = field(default_factory=list)

    @property
    def byte_count(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def live_byte_count(self) -> float:
        return self.byte_count * (1 - len(self.deleted_ids) / self.row_count)


@dataclass
class SourceRoot:
    """A directory that image paths are relative to."""

    path: str
    name_prefix: str
    # The relative directories that `sync` scans, each with its frame rate if videos are indexed.
    watched: dict[str, float | None] = field(default_factory=dict)


@dataclass
class CollectionState:
    recipe: str
    model: FileRef | None = None
    training_image_count: int | None = None  # None if the model was not trained on this collection
    pending_build: list[str] | None = None  # the arguments of a build that has not finished
    image_count: int = 0
    next_id: int = 0
    segments: list[Segment] = field(default_factory=list)
    roots: list[SourceRoot] = field(default_factory=list)
    custom_extractors: list[tuple[str, int]] = field(default_factory=list)  # name and version
    generation: int = 0  # the number of commits
    oldest_generation: int = 0  # whose records the catalog's history can still restore
    format_version: int = FORMAT_VERSION

    @property
    def files(self) -> list[FileRef]:
        segment_files = [file for segment in self.segments for file in segment.files]
        return [self.model, *segment_files] if self.model else segment_files


class Location(NamedTuple):
    """The position of an image among the collection's source roots."""

    root_index: int
    relative_path: str
    part: str = ""  # see `ImageSource.part`


@dataclass(frozen=True)
class Record:
    """One image. Precomputed descriptors without keypoints have a `size` of (0, 0)."""

    id: int
    name: str
    # For an upserted image: None, or that of the file it replaced, so that `sync` skips the file.
    location: Location | None
    digest: str
    size: tuple[int, int]
    file: FileFingerprint | None = None
    fps: float | None = None  # of a video frame
    part_count: int | None = None  # of a video, document or descriptor file
    metadata: dict[str, Any] = field(default_factory=dict)
    is_upserted: bool = False
    upserted_path: str | None = None
    unavailable_path: str | None = None  # looked unmounted when `sync` kept this missing image
