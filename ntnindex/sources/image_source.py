"""`ImageSource`: a reference to one image, with a name, a digest and a way to load it."""

import io
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias, TypeVar

from ntnindex._files.paths import PathLike, validate_path
from ntnindex.errors import InputError
from ntnindex.features.content import Content
from ntnindex.features.items import Features
from ntnindex.media import documents, video
from ntnindex.media.images import DecodedImage, ImageLike, count_pages
from ntnindex.sources import descriptor_files
from ntnindex.sources.fingerprints import compute_digest

DEFAULT_FPS = 2.0
T = TypeVar("T")
Decoder: TypeAlias = Callable[[ImageLike], DecodedImage]


class ImageSource(ABC):
    """A file, a video frame, a page, an entry of a descriptor file, or an image in memory."""

    path: Path | None

    @property
    def part(self) -> str:
        """Identifies the image within a file that holds several; otherwise empty."""
        return ""

    @property
    def name(self) -> str:
        """Identifies the image in messages."""
        return self.make_name(str(self.path or "the image"))

    def make_name(self, file_name: str) -> str:
        """Return the image's name, given the name of its file."""
        return file_name

    @abstractmethod
    def load(self, decode: Decoder) -> Content:
        """Return pixels, through `decode`, or precomputed features."""

    def compute_digest(self, content: Content) -> str:
        """Hash the loaded `content`. A whole file is identified by its fingerprint instead."""
        array = content.gray if isinstance(content, DecodedImage) else content.descriptors
        return compute_digest(array.tobytes())


@dataclass(frozen=True)
class FileSource(ImageSource):
    path: Path

    def load(self, decode: Decoder) -> Content:
        return decode(self.path)


@dataclass(frozen=True)
class FrameSource(ImageSource):
    path: Path
    interval: tuple[float, float]  # the seconds that the frame represents

    @property
    def part(self) -> str:
        return "t={:.10g},{:.10g}".format(*self.interval)

    def make_name(self, file_name: str) -> str:
        return f"{file_name}#{self.part}"

    def load(self, decode: Decoder) -> Content:
        (frame,) = video.decode_frames(self.path, [self.interval])
        return decode(frame)


@dataclass(frozen=True)
class PageSource(ImageSource):
    path: Path
    page_number: int

    @property
    def part(self) -> str:
        return f"page={self.page_number}"

    def make_name(self, file_name: str) -> str:
        return f"{file_name}#{self.part}"

    def load(self, decode: Decoder) -> Content:
        return decode(documents.Page(self.path, self.page_number))


@dataclass(frozen=True)
class DescriptorSource(ImageSource):
    path: Path
    entry: str  # empty if the file holds one image

    @property
    def part(self) -> str:
        return self.entry

    def make_name(self, file_name: str) -> str:
        return self.entry or file_name

    def load(self, decode: Decoder) -> Content:
        (features,) = descriptor_files.read_entries(self.path, [self.entry])
        return features


@dataclass(frozen=True)
class MemorySource(ImageSource):
    """Encoded bytes, a file object, a PIL image, an array, or content that is already loaded."""

    image: ImageLike | Features = field(repr=False)
    path = None

    def load(self, decode: Decoder) -> Content:
        return self.image if isinstance(self.image, Features) else decode(self.image)

    def compute_digest(self, content: Content) -> str:
        if isinstance(self.image, bytes):  # equal to the digest of a file with these bytes
            return compute_digest(self.image)
        if isinstance(content, DecodedImage):
            return compute_digest(repr(content.size).encode() + content.image.tobytes())
        return super().compute_digest(content)


def is_video_file(path: Path) -> bool:
    return path.suffix.lower() in video.SUFFIXES


def is_document_file(path: Path) -> bool:
    return path.suffix.lower() in documents.SUFFIXES


def is_descriptor_file(path: Path) -> bool:
    return path.suffix.lower() in descriptor_files.SUFFIXES


def make_file_source(path: Path, part: str = "") -> ImageSource:
    """Return the source with this `path` and `part`."""
    if is_descriptor_file(path):
        return DescriptorSource(path, part)
    if part.startswith("page="):
        return PageSource(path, int(part.removeprefix("page=")))
    return FrameSource(path, parse_interval(part)) if part else FileSource(path)


def parse_interval(part: str) -> tuple[float, float]:
    start, end = map(float, part.removeprefix("t=").split(","))
    return start, end


def list_image_sources(path: Path, fps: float | None = None) -> list[ImageSource]:
    """Return every image in a file. Raise `InputError` if it holds several and is unreadable."""
    if is_video_file(path):
        intervals = video.list_sample_intervals(path, fps or DEFAULT_FPS)
        return [FrameSource(path, interval) for interval in intervals]
    if is_descriptor_file(path):
        return [DescriptorSource(path, entry) for entry in descriptor_files.list_entries(path)]
    if is_document_file(path) and (page_count := count_pages(path)) > 1:
        return [PageSource(path, number) for number in range(1, page_count + 1)]
    return [FileSource(path)]


def parse_path_argument(argument: PathLike) -> ImageSource:
    """Interpret "scan.pdf#page=3" as a page, unless a file has that very name."""
    path = validate_path(argument)
    match = re.fullmatch(r"(?s)(.+)#(page=[1-9][0-9]{0,8})", str(path))
    if match and is_document_file(Path(match[1])) and not os.path.lexists(path):
        return make_file_source(Path(match[1]), match[2])
    return make_file_source(path)


def read_file_object(image: T) -> T | bytes:
    """Read a binary file object now, as its owner may close it before the image is decoded."""
    if isinstance(image, io.TextIOBase) or getattr(image, "closed", False):
        return image  # decoding reports it
    if isinstance(image, bytearray | memoryview):
        return bytes(image)
    return image.read() if hasattr(image, "read") else image


def make_image_source(image: ImageLike | Features | ImageSource) -> ImageSource:
    """Wrap an argument that stands for exactly one image."""
    if isinstance(image, ImageSource):
        return image
    if not isinstance(image, str | os.PathLike):
        return MemorySource(image)
    if not isinstance(source := parse_path_argument(image), DescriptorSource):
        return source
    path = source.path
    first, *others = list_image_sources(path)
    if others:
        raise InputError(f"{path} holds {len(others) + 1:,} images; pick one with read_descriptors")
    return first
