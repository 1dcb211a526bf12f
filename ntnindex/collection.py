"""`Collection`: the public facade. It validates arguments and delegates."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from itertools import repeat
from pathlib import Path
from typing import Any

from ntnindex import _native
from ntnindex._checks import Floats
from ntnindex._files.layout import CATALOG_FILE
from ntnindex._files.paths import PathLike, PathOrPaths, list_paths, normalize_path, normalize_paths
from ntnindex.codebooks.codebook import Codebook
from ntnindex.errors import InputError, StoreError
from ntnindex.features.items import Features
from ntnindex.ingest.add import add_files
from ntnindex.ingest.build import build_collection, create_collection
from ntnindex.ingest.changes import Changes, report_skipped
from ntnindex.ingest.merge import merge_collections
from ntnindex.ingest.metadata import MetadataTable, replace_metadata
from ntnindex.ingest.remove import remove_images
from ntnindex.ingest.sync import sync_collection
from ntnindex.ingest.upsert import Upserter, UpsertRow
from ntnindex.ingest.vectors import compute_global_vectors
from ntnindex.media.images import ImageLike
from ntnindex.model.custom_extractors import get_custom_function
from ntnindex.search.hits import Hit, Hits
from ntnindex.search.query import QueryLike
from ntnindex.search.searcher import (
    DEFAULT_SHORTLIST_SIZE,
    Searcher,
    log_failures,
    make_search_options,
    unwrap_single_result,
)
from ntnindex.sources.scan import scan_sources
from ntnindex.storage.integrity import check_integrity
from ntnindex.storage.metadata import validate_metadata
from ntnindex.storage.snapshot import SnapshotReader
from ntnindex.storage.store import CollectionStore
from ntnindex.storage.writer import open_writer

log = logging.getLogger("ntnindex")


def _get_reader(index: "PathLike | Collection") -> SnapshotReader:
    if isinstance(index, Collection):
        return index._reader
    return SnapshotReader(CollectionStore(Path(os.path.realpath(normalize_path(index)))))


class Collection:
    """A searchable set of named images, stored in a directory.

    Get one from `create`, `build`, `open` or `merge`. Every call sees the latest commit, also one
    by another process, so there is nothing to save or close. It is safe to share between threads:
    searches run concurrently, and writers queue. `len`, `in` and iteration work on the names.

    Any method raises `CorruptError` if it reads a damaged file, and any that writes raises
    `BusyError` if another process is still writing after 3 seconds.

    Attributes
    ----------
    changes : Changes
        The outcome of the `build` or `merge` that returned this object.
    """

    def __init__(self, reader: SnapshotReader, changes: Changes | None = None) -> None:
        self._reader, self._store = reader, reader.store
        self.changes = changes or Changes()

    @classmethod
    def create(
        cls,
        path: PathLike,
        recipe: str | None = None,
        *,
        model: "PathLike | Collection | None" = None,
        overwrite: bool = False,
    ) -> "Collection":
        """Create an empty, searchable collection.

        Parameters
        ----------
        path : str or path-like
            A new or empty directory.
        recipe : str, optional
            Only `"default"` needs no training; any other recipe comes from `model`.
        model : path or Collection, optional
            A collection whose trained model is reused.
        overwrite : bool
            Replace a collection that is already at `path`.

        Returns
        -------
        Collection

        Raises
        ------
        InputError
            If `recipe` needs training and no `model` is given.
        StoreError
            If `path` holds other files, or a collection and `overwrite` is false.
        """
        reader, model_source = _get_reader(path), None if model is None else _get_reader(model)
        create_collection(reader.store, recipe, model_source, overwrite)
        return cls(reader)

    @classmethod
    def build(
        cls,
        source: PathOrPaths,
        path: PathLike,
        recipe: str | None = None,
        *,
        model: "PathLike | Collection | None" = None,
        codebook: Codebook | None = None,
        fps: float | None = None,
        metadata: MetadataTable | None = None,
        overwrite: bool = False,
    ) -> "Collection":
        """Index files as a new collection. An interrupted build resumes when it is run again.

        Parameters
        ----------
        source : path or iterable of paths
            Directories, images, documents, videos, descriptor files, or `.txt` lists of paths.
        path : str or path-like
            A new or empty directory.
        recipe : str, optional
            A preset or a factory string; `"default"` if None.
        model : path or Collection, optional
            A collection whose model is reused, so that nothing is trained.
        codebook : Codebook, optional
            Visual words to use in place of trained ones.
        fps : float, optional
            Frames a second to index from videos; 2 if None. Giving it also includes the videos of
            directories that hold images.
        metadata : path or mapping, optional
            A CSV or JSON Lines file with a `name` column, or a dict of metadata by name.
        overwrite : bool
            Atomically replace a collection that is already at `path`, even a damaged one.

        Returns
        -------
        Collection
            Its `changes.skipped` lists the files that could not be read.

        Raises
        ------
        InputError
            If a source is missing, no image can be read, or the recipe or metadata is invalid.
        StoreError
            If `path` is in use, or its disk is too small.
        """
        reader, model_source = _get_reader(path), None if model is None else _get_reader(model)
        scan = scan_sources(normalize_paths(source), fps)
        changes = build_collection(
            reader.store, scan, recipe, model_source, codebook, metadata, overwrite
        )
        return cls(reader, changes)

    @classmethod
    def open(cls, path: PathLike, *, require_extractors: bool = True) -> "Collection":
        """Open an existing collection.

        Parameters
        ----------
        path : str or path-like
            Its directory.
        require_extractors : bool
            If false, a custom extractor need not be registered until an image is encoded.

        Returns
        -------
        Collection

        Raises
        ------
        StoreError
            If `path` is not a collection, or has a newer format version.
        MissingExtractorError
            If the collection's custom extractor is not registered.
        """
        reader = _get_reader(path)
        if not reader.store.path.is_dir():
            exists = reader.store.path.exists()
            reason = "is a file, and a collection is a directory" if exists else "does not exist"
            raise StoreError(f"the index {path} {reason}")
        state = reader.take_snapshot().state
        if state.pending_build:
            log.warning("The build of %s is unfinished; run it again to continue.", path)
        for name, version in state.custom_extractors if require_extractors else ():
            get_custom_function(name, version)
        return cls(reader)

    @classmethod
    def merge(
        cls, parts: "Iterable[PathLike | Collection]", path: PathLike, *, overwrite: bool = False
    ) -> "Collection":
        """Join collections that share a model into a new one. It reads no image file.

        Parameters
        ----------
        parts : iterable of paths or Collections
            An image that is in several appears once. A different image with a name that is
            already taken is renamed.
        path : str or path-like
            A new or empty directory.
        overwrite : bool
            Replace a collection that is already at `path`.

        Returns
        -------
        Collection

        Raises
        ------
        MismatchError
            If the parts have different models.
        StoreError
            If `path` is in use, or the build of a part is unfinished.
        """
        reader = _get_reader(path)
        return cls(
            reader, merge_collections(reader.store, list(map(_get_reader, parts)), overwrite)
        )

    @property
    def path(self) -> Path:
        """The collection's directory."""
        return self._store.path

    def __len__(self) -> int:
        return self._reader.take_snapshot().state.image_count

    def __contains__(self, name: object) -> bool:
        with self._reader.begin() as (_, catalog):
            return isinstance(name, str) and catalog.find_by_name(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter([record.name for record in self._reader.list_records()[1]])

    def __repr__(self) -> str:
        return f"<Collection {str(self.path)!r}>"

    def __reduce__(self) -> tuple[object, ...]:
        return self.open, (self.path,)

    def files(self) -> dict[str, Path]:
        """List the file of each image that has one.

        Returns
        -------
        dict of str to Path
            By name, in the order that the images were added.
        """
        snapshot, records = self._reader.list_records()
        return {r.name: path for r in records if (path := snapshot.resolver.get_record_path(r))}

    def digests(self) -> dict[str, str]:
        """List each image's content hash.

        Returns
        -------
        dict of str to str
            By name. Only identical files, frames or descriptors share a hash.
        """
        return {record.name: record.digest for record in self._reader.list_records()[1]}

    def vectors(self) -> Iterator[tuple[str, Floats]]:
        """Compute each image's global descriptor again from its file.

        Returns
        -------
        iterator of (str, ndarray of shape (d,))
            Each name with a unit vector.

        Raises
        ------
        InputError
            If the recipe has no global descriptor, or an image's file is missing or changed.
        """
        return self._reader.retry_if_stale(lambda: compute_global_vectors(self._reader))

    def info(self) -> dict[str, Any]:
        """Describe the collection.

        Returns
        -------
        dict
            `images`, `bytes`, `model_bytes`, `recipe`, `trained_on`, `segments`, `sources`,
            `finished`, the stored `format_version`, and this CPU's `isa`.
        """
        with self._reader.begin() as (snapshot, _):
            state = snapshot.state
            for file in state.files:
                self._store.map_file(file)  # detects a missing or truncated file
        return {
            "images": state.image_count,
            "bytes": sum(file.size for file in state.files)
            + (self.path / CATALOG_FILE).stat().st_size,
            "model_bytes": state.model.size if state.model else 0,
            "recipe": state.recipe,
            "trained_on": state.training_image_count,
            "segments": len(state.segments),
            "sources": [root.path for root in state.roots],
            "finished": not state.pending_build,
            "format_version": state.format_version,
            "isa": _native.get_isa(),
        }

    def search(
        self,
        query: ImageLike | Features,
        k: int = 10,
        box: Sequence[float] | None = None,
        verify: int = DEFAULT_SHORTLIST_SIZE,
        expand: bool = True,
        *,
        where: Mapping[str, Any] | None = None,
        group_by: str | None = None,
    ) -> list[Hit]:
        """Find the images that show what `query` shows.

        Parameters
        ----------
        query : path, bytes, binary file, PIL image, array or Features
            An array is (H, W) gray or (H, W, 3 or 4) RGB(A). A collection of precomputed
            descriptors takes `Features` or an (n, d) array.
        k : int
            The maximum number of hits.
        box : (x1, y1, x2, y2), optional
            The part of the upright query that shows the object, in pixels.
        verify : int
            How many of the best candidates get geometric verification; 0 for none. While the last
            of them still verify, verification continues down to rank `k`.
        expand : bool
            Rerank the unverified hits by query expansion from the verified ones.
        where : dict, optional
            A MongoDB-style metadata filter, applied before the shortlist.
        group_by : str, optional
            A metadata key. The result is the best hit for each of up to `k` values; images
            without the key are left out.

        Returns
        -------
        list of Hit
            Best first. Without `where` or `group_by`, images that share nothing with the query
            are left out.

        Raises
        ------
        ImageError
            If the query cannot be read.
        InputError
            If `k`, `box`, `verify`, `where` or `group_by` is invalid.
        """
        searcher = Searcher(self._reader, make_search_options(k, verify, expand, where, group_by))
        return unwrap_single_result(searcher.search_images([(query, box)]))

    def search_many(
        self,
        queries: Iterable[QueryLike],
        k: int = 10,
        boxes: Iterable[Sequence[float] | None] | None = None,
        verify: int = DEFAULT_SHORTLIST_SIZE,
        expand: bool = True,
        *,
        where: Mapping[str, Any] | None = None,
        group_by: str | None = None,
    ) -> Iterator[Hits]:
        """Run `search` for each query, on all threads, in batches of up to 64 that share scans.

        Parameters
        ----------
        queries : iterable
            Each as for `search`. It is read up to a batch ahead of the results.
        boxes : iterable, optional
            A box or None for each query.
        k, verify, expand, where, group_by
            As for `search`.

        Returns
        -------
        iterator of Hits
            A list for each query, in order. A query that cannot be read is logged, and its list
            is empty and has an `error`.

        Raises
        ------
        InputError
            If an option is invalid.
        """
        if isinstance(queries, str | bytes):
            raise InputError("queries must be an iterable of images; use search for one")
        searcher = Searcher(self._reader, make_search_options(k, verify, expand, where, group_by))
        requests = zip(
            queries, repeat(None) if boxes is None else boxes, strict=isinstance(boxes, Sized)
        )
        return log_failures(searcher.search_images(requests))

    def similar(
        self,
        name: str,
        k: int = 10,
        verify: int = DEFAULT_SHORTLIST_SIZE,
        *,
        where: Mapping[str, Any] | None = None,
        group_by: str | None = None,
    ) -> list[Hit]:
        """Find the other images most similar to an indexed one.

        With binary match kernels, as in `default` and `large`, it reads no image file.

        Parameters
        ----------
        name : str
            The indexed image.
        k, verify, where, group_by
            As for `search`.

        Returns
        -------
        list of Hit

        Raises
        ------
        InputError
            If no image has that name, or an option is invalid.
        """
        searcher = Searcher(self._reader, make_search_options(k, verify, False, where, group_by))
        return unwrap_single_result(searcher.search_names([name]))

    def similar_many(
        self,
        names: Iterable[str],
        k: int = 10,
        verify: int = DEFAULT_SHORTLIST_SIZE,
        *,
        where: Mapping[str, Any] | None = None,
        group_by: str | None = None,
    ) -> Iterator[Hits]:
        """Run `similar` for each name, in batches. It is fastest in the collection's own order.

        Parameters
        ----------
        names : iterable of str
        k, verify, where, group_by
            As for `search`.

        Returns
        -------
        iterator of Hits
            As for `search_many`.

        Raises
        ------
        InputError
            If an option is invalid.
        """
        searcher = Searcher(self._reader, make_search_options(k, verify, False, where, group_by))
        return log_failures(searcher.search_names(names))

    def upsert(
        self, name: str, image: ImageLike | Features, metadata: Mapping[str, Any] | None = None
    ) -> Changes:
        """Add an image under `name`, or atomically replace the one with that name.

        The change is durable and visible to all readers on return. The collection keeps a small
        preview, and `sync` leaves the image alone.

        Parameters
        ----------
        name : str
            Any text of up to 1,024 bytes. It is never used as a path.
        image : path, bytes, binary file, PIL image, array or Features
            As the query of `search`.
        metadata : dict, optional
            A JSON object of up to 64 KB. If None, a replaced image's metadata stays.

        Returns
        -------
        Changes
            With `name` in `added` or `updated`.

        Raises
        ------
        InputError
            If the name, image or metadata is invalid. Nothing is changed.
        """
        upserter = self._run_upserts([(name, image, metadata)])
        for error in upserter.errors.values():
            raise error
        return upserter.changes

    def upsert_many(self, rows: Iterable[UpsertRow]) -> Changes:
        """Run `upsert` for each row, on all threads and with far fewer commits.

        Parameters
        ----------
        rows : iterable of (name, image) or (name, image, metadata)
            Consumed as a stream. If a name repeats, its last image wins.

        Returns
        -------
        Changes
            A row that fails is logged and listed by name in `skipped`; the rest continue.

        Raises
        ------
        InputError
            If a row is not a tuple of that form. As when `rows` itself raises, the rows before it
            are committed.
        """
        upserter = self._run_upserts(rows)
        report_skipped(
            upserter.changes, {name: f"{name!r:.200}: {e}" for name, e in upserter.errors.items()}
        )
        return upserter.changes

    def _run_upserts(self, rows: Iterable[UpsertRow]) -> Upserter:
        with open_writer(self._store) as writer:
            (upserter := Upserter(writer)).run(rows)
        return upserter

    def get_metadata(self, name: str) -> dict[str, Any]:
        """Return an image's metadata.

        Parameters
        ----------
        name : str
            An image; or a video or document, for its first frame or page.

        Returns
        -------
        dict
            A copy; `{}` if the image has none.

        Raises
        ------
        InputError
            If no image has that name.
        """
        with self._reader.begin() as (_, catalog):
            return catalog.get_named(name)[0].metadata

    def set_metadata(self, name: str, metadata: Mapping[str, Any]) -> None:
        """Replace an image's metadata.

        Parameters
        ----------
        name : str
            An image; or a video or document, for all of its frames or pages.
        metadata : dict
            A JSON object of up to 64 KB.

        Raises
        ------
        InputError
            If no image has that name, or `metadata` is invalid.
        """
        values = validate_metadata(metadata)
        with open_writer(self._store) as writer:
            replace_metadata(writer, name, values)

    def add(
        self,
        source: PathOrPaths,
        fps: float | None = None,
        *,
        metadata: MetadataTable | None = None,
    ) -> Changes:
        """Index the files that are new or changed.

        Parameters
        ----------
        source : path or iterable of paths
            As for `build`.
        fps : float, optional
            As for `build`. If None, an indexed video keeps its own rate.
        metadata : path or mapping, optional
            As for `build`. A row also updates an image that is already indexed, whose other keys
            stay.

        Returns
        -------
        Changes

        Raises
        ------
        InputError
            If a source is missing or has no images, or the metadata is invalid.
        MismatchError
            If every file has another type of descriptors than the collection.
        """
        scan = scan_sources(normalize_paths(source), fps)
        with open_writer(self._store) as writer:
            return add_files(writer, scan, metadata)

    def remove(self, names: PathOrPaths) -> Changes:
        """Remove images from the collection. Their files stay.

        Parameters
        ----------
        names : str, path or iterable of them
            Names, or else the paths of indexed files. A file's name removes all its parts.

        Returns
        -------
        Changes

        Raises
        ------
        InputError
            If any is unknown. Nothing is removed.
        """
        name_list = list_paths(names)
        with open_writer(self._store) as writer:
            return remove_images(writer, name_list)

    def sync(self, folder: PathOrPaths | None = None, *, prune: bool = False) -> Changes:
        """Follow new, changed, moved and deleted files. Upserted images are left alone.

        Parameters
        ----------
        folder : path or iterable of paths, optional
            Directories that indexed sources have moved to. Each is matched to its source by
            content.
        prune : bool
            Also remove the missing images whose disk may only be unmounted.

        Returns
        -------
        Changes
            `unavailable` lists the missing images that were kept.

        Raises
        ------
        InputError
            If a whole source is missing, or `folder` matches no source. Nothing is changed.
        """
        new_roots = [] if folder is None else normalize_paths(folder)
        with open_writer(self._store) as writer:
            return sync_collection(writer, new_roots, prune)

    def compact(self) -> None:
        """Release the space of removed images, and merge segments."""
        with open_writer(self._store) as writer:
            writer.compact()

    def check(self) -> None:
        """Read and verify every byte of the collection.

        Raises
        ------
        CorruptError
            If a file is damaged or missing. The message names it.
        """
        check_integrity(self._reader)
