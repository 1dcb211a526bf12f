"""`Plan`: compares files with the catalog, and collects the jobs and record changes."""

from dataclasses import replace
from pathlib import Path

from ntnindex.errors import Error
from ntnindex.ingest.changes import Changes, report_skipped
from ntnindex.ingest.encode import Job
from ntnindex.ingest.frame_rates import get_indexed_fps, get_watched_fps
from ntnindex.ingest.names import make_default_name, make_unique_name
from ntnindex.sources.fingerprints import FileFingerprint, read_fingerprint
from ntnindex.sources.image_source import (
    DescriptorSource,
    ImageSource,
    is_descriptor_file,
    is_document_file,
    is_video_file,
    list_image_sources,
)
from ntnindex.sources.loading import IMAGE_ERRORS
from ntnindex.storage.catalog import Catalog
from ntnindex.storage.records import Location, Record
from ntnindex.storage.writer import Writer


class Plan:
    """`catalog` is the writer's own read transaction, or None if the collection starts empty."""

    def __init__(self, writer: Writer, catalog: Catalog | None) -> None:
        self.writer, self.catalog, self.resolver = writer, catalog, writer.resolver
        self.new_jobs: list[Job] = []
        self.update_jobs: list[Job] = []
        # Names that are removed last: until then, they hold their file's path and metadata.
        self.obsolete_names: list[str] = []
        self.changes = Changes()
        self._is_name_taken: dict[str, bool] = {}  # where the plan overrides the catalog

    def allocate_name(self, location: Location, source: ImageSource) -> str:
        def is_taken(name: str) -> bool:
            if name in self._is_name_taken or self.catalog is None:
                return self._is_name_taken.get(name, False)
            return self.catalog.find_by_name(name) is not None

        name = make_unique_name(make_default_name(self.resolver, location, source), is_taken)
        self._is_name_taken[name] = True
        return name

    def release_name(self, name: str) -> None:
        self._is_name_taken.setdefault(name, False)

    def remove_record(self, record: Record) -> None:
        self.writer.delete(record.id)
        self.changes.removed.append(record.name)
        self.release_name(record.name)

    def skip_file(self, path: Path, error: Exception) -> None:
        reason = error if isinstance(error, Error) else f"cannot read {path}: {_describe(error)}"
        report_skipped(self.changes, {path: reason})

    def add_file(
        self,
        path: Path,
        records: list[Record],
        fps: float | None = None,
        fingerprint: FileFingerprint | None = None,
    ) -> None:
        """Plan whatever makes `records`, the file's current ones, match the file.

        `fps` overrides a video's rate. `fingerprint` is the file's, if it has just been read.
        """
        synced = [record for record in records if not record.is_upserted]
        if records and not synced:
            return
        location = synced[0].location if synced else self.resolver.locate(path)
        assert location is not None
        path = self.resolver.get_path(location)  # the file may have been given through a link
        can_have_parts = is_video_file(path) or is_descriptor_file(path) or is_document_file(path)
        try:
            if fingerprint is None and synced:
                fingerprint = read_fingerprint(path, synced[-1].file if synced else None)
            if not is_video_file(path):
                fps = None
            elif fps is None:
                fps = get_watched_fps(self.resolver.roots, location)
                fps = get_indexed_fps(synced, fps) if synced else fps
            # Format versions 1 and 2 have no part count, and only the first page of a TIFF.
            is_complete = synced and all(
                (r.file, r.fps, r.part_count, r.unavailable_path)
                == (fingerprint, fps, len(records) if can_have_parts else None, None)
                for r in synced
            )
            if is_complete:
                return
            sources = list_image_sources(path, fps)
            fingerprint = fingerprint or (read_fingerprint(path) if sources[0].part else None)
        except (*IMAGE_ERRORS, OSError) as error:
            self.skip_file(path, error)
            return
        template = Job(sources[0], "", location, fps=fps)
        template.file = fingerprint if sources[0].part else None
        template.part_count = len(sources) if can_have_parts else None
        self._match_parts(sources, records, template, fingerprint)

    def _match_parts(
        self,
        sources: list[ImageSource],
        records: list[Record],
        template: Job,
        fingerprint: FileFingerprint | None,
    ) -> None:
        assert template.location is not None
        # An image that was upserted from this file may have the location of another.
        records = [r for r in records if r.location and r.location[:2] == template.location[:2]]
        unmatched = {record.location.part: record for record in records if record.location}
        # Metadata that was given for a whole video or document also applies to its new parts.
        is_sequence = not isinstance(template.source, DescriptorSource)
        is_shared = is_sequence and all(r.metadata == records[0].metadata for r in records)
        shared_metadata = records[0].metadata if records and is_shared else {}
        for source in sources:
            location = template.location._replace(part=source.part)
            record = unmatched.pop(source.part, None)
            if record is None:
                name = self.allocate_name(location, source)
                self.new_jobs.append(
                    replace(
                        template,
                        source=source,
                        name=name,
                        location=location,
                        metadata=shared_metadata,
                    )
                )
            elif record.is_upserted:
                continue
            elif record.file and fingerprint and record.file.has_same_content(fingerprint):
                refreshed = replace(
                    record,
                    file=fingerprint,
                    fps=template.fps,
                    part_count=template.part_count,
                    unavailable_path=None,
                )
                if refreshed != record:
                    self.writer.update_record(refreshed)
            else:
                job = replace(template, source=source, name=record.name, location=location)
                self.update_jobs.append(
                    replace(job, replaced_id=record.id, metadata=record.metadata)
                )
        for record in unmatched.values():
            if record.is_upserted:
                continue
            if is_sequence:
                self.obsolete_names.append(record.name)
                self.changes.removed.append(record.name)
            else:
                self.remove_record(record)


def _describe(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
