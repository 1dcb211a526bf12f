"""Opening of a video file and selection of its stream, through PyAV (the `video` extra)."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ntnindex._extras import import_extra
from ntnindex.errors import Error, ImageError

# Sync bytes of five consecutive packets of 188 or 192 bytes.
_TRANSPORT_STREAM_PACKETS = re.compile(rb"G(.{187}G){4}|G(.{191}G){4}", re.DOTALL)


@contextmanager
def open_video(path: Path) -> Iterator[tuple[Any, Any]]:
    """Yield the container and its main video stream. Errors in the block become `ImageError`."""
    av = import_extra("av", "video")
    # Before version 19, PyAV rejects tags that are not UTF-8 unless told otherwise.
    tag_options = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    try:
        if not path.is_file():
            raise OSError("it is not a regular file" if path.exists() else "it does not exist")
        with av.open(
            f"file:{path}", container_options=_get_options(path), **tag_options
        ) as container:
            yield container, _select_stream(container, av.stream.Disposition.attached_pic)
    except Error:
        raise
    except Exception as error:  # PyAV raises many exception types on damaged files
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise ImageError(f"cannot read {path}: {reason}") from error


def has_continuous_timestamps(container: Any) -> bool:
    """Return whether the format has timestamps that may not jump, unlike MPEG-TS or raw H.264."""
    flags = import_extra("av", "video").format.Flags
    return not container.format.flags & (flags.ts_discont.value | flags.no_timestamps.value)


def get_declared_seconds(container: Any) -> float:
    """Return the duration in the container's header, or 0."""
    return float(container.duration or 0) / 1e6


def _get_options(path: Path) -> dict[str, str]:
    options = {"protocol_whitelist": "file"}  # a playlist with a video suffix must not open URLs
    with path.open("rb") as file:
        if _TRANSPORT_STREAM_PACKETS.search(file.read(2048)):  # PyAV warns of unused options
            options["merge_pmt_versions"] = "1"  # follow a video that changes its PID
    return options


def _select_stream(container: Any, cover_art_flag: Any) -> Any:
    # `best` returns cover art if there is no other video, or if only that is marked as default.
    for stream in (container.streams.best("video"), *container.streams.video):
        if stream is not None and not stream.disposition & cover_art_flag:
            if stream.codec_context is None:
                raise OSError("its video codec is not supported")
            return stream
    raise OSError("it has no video stream")
