"""Loads image sources in parallel, and isolates the failure of each."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from ntnindex._parallel import iter_batches, map_ordered
from ntnindex.errors import Error, ImageError, InputError, MissingExtraError
from ntnindex.features.content import Content
from ntnindex.media import video
from ntnindex.sources import descriptor_files
from ntnindex.sources.image_source import Decoder, ImageSource, PageSource, is_video_file

T = TypeVar("T")
R = TypeVar("R")
Loader: TypeAlias = Callable[[], list[Content]]

# Errors that concern one image, so that the rest of a batch can continue.
IMAGE_ERRORS = (InputError, MissingExtraError)
_RUN_LENGTH = 16  # images of one file that are processed together


def map_sources(
    process: Callable[[list[T], Loader], Iterable[R]],
    items: Iterable[T],
    get_source: Callable[[T], ImageSource],
    decode: Decoder,
    ahead: int = 0,
) -> Iterator[tuple[T, R | Error]]:
    """Yield each item with its result, or with the error that it caused, in order.

    `process(run, load)` runs on all threads. It takes consecutive items that share a file, gets
    their contents from `load()`, and returns a result for each.
    """

    def process_run(task: tuple[list[T], Callable[[slice], list[Content]]]) -> list[Any]:
        run, load = task

        def process_slice(span: slice) -> list[Any]:
            try:
                return list(process(run[span], partial(load, span)))
            except IMAGE_ERRORS as error:
                if len(run[span]) == 1:
                    return [error.with_traceback(None)]
            return [process_slice(slice(i, i + 1))[0] for i in range(len(run))]

        return list(zip(run, process_slice(slice(None)), strict=True))

    def iter_tasks() -> Iterator[tuple[list[T], Callable[[slice], list[Content]]]]:
        for path, group in groupby(items, lambda item: _get_shared_file(get_source(item))):
            if path and is_video_file(path):
                frame_items = list(group)
                frames = _decode_video(path, list(map(get_source, frame_items)), decode)
                for batch in iter_batches(zip(frame_items, frames, strict=True), _RUN_LENGTH):
                    yield [item for item, _ in batch], partial(_get_frames, [f for _, f in batch])
            else:
                for run in iter_batches(group, _RUN_LENGTH if path else 1):
                    yield run, partial(_load_run, list(map(get_source, run)), decode)

    for results in map_ordered(process_run, iter_tasks(), ahead):
        yield from results


def _get_shared_file(source: ImageSource) -> Path | None:
    """Return the file if its images are read together. Pages are large, and load one by one."""
    return source.path if source.part and not isinstance(source, PageSource) else None


def _load_run(sources: list[ImageSource], decode: Decoder, span: slice) -> list[Content]:
    if path := _get_shared_file(sources[0]):
        return list(descriptor_files.read_entries(path, [source.part for source in sources[span]]))
    return [source.load(decode) for source in sources[span]]


def _decode_video(path: Path, sources: list[Any], decode: Decoder) -> Iterator[Content | Error]:
    """Decode frames sequentially. Those after a failure get its error."""
    intervals, decoded_count = [source.interval for source in sources], 0
    restarts = [i for i in range(1, len(intervals)) if intervals[i] < intervals[i - 1]]
    try:
        for start, stop in pairwise([0, *restarts, len(intervals)]):
            for frame in video.decode_frames(path, intervals[start:stop]):
                yield decode(frame)
                decoded_count += 1
    except (ImageError, MissingExtraError) as error:
        yield from [error] * (len(sources) - decoded_count)


def _get_frames(frames: list[Content | Error], span: slice) -> list[Content]:
    contents = []
    for frame in frames[span]:
        if isinstance(frame, Error):
            raise frame
        contents.append(frame)
    return contents
