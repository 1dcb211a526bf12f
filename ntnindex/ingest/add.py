"""`add`: indexes the scanned files that are new or changed."""

from collections.abc import Collection
from pathlib import Path

from ntnindex.errors import MismatchError
from ntnindex.ingest.changes import Changes, report_skipped
from ntnindex.ingest.commit import run_jobs
from ntnindex.ingest.estimate import MIN_ESTIMATED_IMAGES, estimate_job
from ntnindex.ingest.metadata import MetadataTable, apply_metadata
from ntnindex.ingest.names import register_sources
from ntnindex.ingest.plan import Plan
from ntnindex.ingest.retraining import retrain_if_outgrown
from ntnindex.sources.scan import Scan
from ntnindex.storage.catalog import Catalog, open_catalog
from ntnindex.storage.writer import Writer

_METADATA = "metadata"


def plan_scan(
    writer: Writer, catalog: Catalog | None, scan: Scan, metadata: MetadataTable | None
) -> Plan:
    plan = Plan(writer, catalog)
    register_sources(plan.resolver, scan)
    records_by_path = plan.resolver.find_records(catalog, scan.files) if catalog else {}
    for path in scan.files:
        plan.add_file(path, records_by_path.get(path, []), scan.fps)
    if metadata is not None:
        apply_metadata(plan, scan, metadata)
    report_skipped(plan.changes, scan.failures)
    plan.changes.ignored = scan.ignored_counts
    return plan


def add_files(writer: Writer, scan: Scan, metadata: MetadataTable | None) -> Changes:
    with open_catalog(writer.store.path) as catalog:
        plan = plan_scan(writer, catalog, scan, metadata)
    arguments = list_build_arguments(scan, metadata)
    return apply_plan(plan, arguments, len(scan.files))


def list_build_arguments(scan: Scan, metadata: MetadataTable | None = None) -> list[str]:
    """Return what a call must be given in order to finish an interrupted build of `scan`."""
    return [path.as_posix() for path in scan.arguments] + [_METADATA] * (metadata is not None)


def apply_plan(plan: Plan, arguments: Collection[str], requested_count: int = 0) -> Changes:
    """Run the jobs and commit, so the plan's catalog transaction must have ended.

    An interrupted build is finished if `arguments` includes all of its own. If each of
    `requested_count` files has the wrong type for the model, nothing is committed.
    """
    writer, changes = plan.writer, plan.changes
    new_sources = [job.source for job in plan.new_jobs]
    if len(new_sources) >= MIN_ESTIMATED_IMAGES:
        estimate_job(writer.model, new_sources, writer.store.path)
    run_jobs(writer, plan.update_jobs, changes)
    if new_sources:
        retrain_if_outgrown(writer, new_sources, changes)
    errors = run_jobs(writer, plan.new_jobs, changes)
    is_rejected = len(errors) == len(new_sources) and len(changes.skipped) == requested_count
    if errors and is_rejected and all(isinstance(error, MismatchError) for error in errors):
        raise errors[0]
    changes.updated = list(dict.fromkeys(changes.updated))
    if plan.obsolete_names:
        with open_catalog(writer.store.path) as catalog:  # retraining may have changed their ids
            for record in filter(None, map(catalog.find_by_name, plan.obsolete_names)):
                writer.delete(record.id)
    # The other arguments of a build chose its model, which is already stored.
    pending = writer.state.pending_build or ()
    required = {text for text in pending if text == _METADATA or Path(text).is_absolute()}
    if writer.state.image_count and required and required.issubset(arguments):
        writer.state.pending_build = None
    writer.commit_and_merge()
    return changes
