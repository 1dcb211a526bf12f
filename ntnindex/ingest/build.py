"""`build` and `create`: make a new collection."""

import hashlib

from ntnindex.codebooks.codebook import Codebook
from ntnindex.errors import InputError
from ntnindex.ingest.add import add_files, list_build_arguments, plan_scan
from ntnindex.ingest.changes import Changes
from ntnindex.ingest.commit import run_jobs
from ntnindex.ingest.estimate import estimate_job
from ntnindex.ingest.metadata import MetadataTable
from ntnindex.ingest.plan import Plan
from ntnindex.ingest.training import TrainingPlan, plan_training
from ntnindex.model.model import Model
from ntnindex.model.presets import DEFAULT_PRESET, get_presets, load_builtin_model
from ntnindex.model.recipes import validate_recipe_name
from ntnindex.sources.scan import Scan
from ntnindex.storage.output_directory import acquire_output_directory
from ntnindex.storage.records import CollectionState
from ntnindex.storage.snapshot import SnapshotReader
from ntnindex.storage.store import CollectionStore
from ntnindex.storage.writer import Writer


def _resolve_model(
    recipe: str | None, model_source: SnapshotReader | None, codebook: Codebook | None
) -> tuple[str, Model | None, list[str]]:
    """Return the recipe, the model to reuse, and what a resumed build must share with this one."""
    if model_source is None:
        recipe = validate_recipe_name(DEFAULT_PRESET if recipe is None else recipe, get_presets(0))
        if codebook is None:
            return recipe, None, []
        if not isinstance(codebook, Codebook):
            raise InputError(f"codebook must be a Codebook, got {type(codebook).__name__}")
        return (
            recipe,
            None,
            [f"codebook {hashlib.sha256(codebook.centroids.tobytes()).hexdigest()}"],
        )
    snapshot, model = model_source.load_model()
    if recipe not in (None, snapshot.state.recipe) or codebook is not None:
        raise InputError("a model has its own recipe and codebook; give it alone")
    assert snapshot.state.model is not None
    return snapshot.state.recipe, model, [f"model {snapshot.state.model.crc}"]


def create_collection(
    store: CollectionStore, recipe: str | None, model_source: SnapshotReader | None, overwrite: bool
) -> None:
    recipe, model, _ = _resolve_model(recipe, model_source, None)
    if model is None and recipe != DEFAULT_PRESET:
        raise InputError(
            f"the recipe {recipe!r} must be trained on images: build a collection from a sample "
            f"with it, and pass that as model= (--model); or use the default recipe"
        )
    initial_state = CollectionState(recipe, pending_build=["create"])
    with acquire_output_directory(store, initial_state, overwrite) as (writer, _):
        writer.reset(model or load_builtin_model())
        finish_build(writer)


def build_collection(
    store: CollectionStore,
    scan: Scan,
    recipe: str | None,
    model_source: SnapshotReader | None = None,
    codebook: Codebook | None = None,
    metadata: MetadataTable | None = None,
    overwrite: bool = False,
) -> Changes:
    recipe, model, options = _resolve_model(recipe, model_source, codebook)
    arguments = list_build_arguments(scan, metadata) + options
    initial_state = CollectionState(recipe, pending_build=arguments)
    with acquire_output_directory(store, initial_state, overwrite) as (writer, replaces_collection):
        if writer.state.model is not None:
            changes = add_files(writer, scan, metadata)
        else:
            plan = plan_scan(writer, None, scan, metadata)
            changes = plan.changes
            if plan.new_jobs:
                _run_first_build(plan, model, codebook, commit=not replaces_collection)
        if not writer.state.image_count:
            raise InputError(f"no image could be read: {next(iter(changes.skipped.values()))}")
    return changes


def _run_first_build(
    plan: Plan, model: Model | None, codebook: Codebook | None, commit: bool
) -> None:
    """Without `commit`, an old collection stays until the final commit replaces it."""
    writer, sources = plan.writer, [job.source for job in plan.new_jobs]
    training = (
        TrainingPlan(model) if model else plan_training(writer.state.recipe, sources, codebook)
    )
    training_image_count = len(training.sample) if training.sample and codebook is None else None
    estimate_job(training.model, sources, writer.store.path, training_image_count or 0)
    model, decode = training.run()
    writer.reset(model, training_image_count)
    if commit:
        writer.commit()
    run_jobs(writer, plan.new_jobs, plan.changes, commit, decode)
    if writer.state.image_count:
        finish_build(writer)


def finish_build(writer: Writer) -> None:
    writer.state.pending_build = None
    writer.commit_and_merge()
