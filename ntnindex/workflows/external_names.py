"""The names by which hloc and COLMAP know images: paths relative to one image directory."""

import os
from collections.abc import Iterable
from pathlib import Path

from ntnindex.errors import InputError
from ntnindex.sources.image_source import DescriptorSource, ImageSource
from ntnindex.workflows.workflow_source import SourcedImage


def _is_named_by_path(image: SourcedImage) -> bool:
    """An entry of a descriptor file, and an upserted image, have names of their own."""
    is_entry = isinstance(image.source, DescriptorSource) and bool(image.source.entry)
    return image.root is not None and not is_entry


def find_common_root(images: Iterable[SourcedImage]) -> Path | None:
    roots = {image.root for image in images if image.root and _is_named_by_path(image)}
    if len({root.anchor for root in roots}) > 1:
        raise InputError("the images are on several drives, so no one directory contains them all")
    return Path(os.path.commonpath(roots)) if roots else None


def make_external_names(images: list[SourcedImage], root: Path | None) -> list[str]:
    """Return a distinct name for each image, relative to `root`."""
    sources_by_name: dict[str, ImageSource] = {}
    for image in images:
        name = image.source.part if image.root else image.name
        if root and image.source.path and _is_named_by_path(image):
            name = image.source.make_name(image.source.path.relative_to(root).as_posix())
        if name in sources_by_name:
            other = sources_by_name[name]
            raise InputError(
                f"two images are both named {name!r}, in {other.path or 'the index'} and "
                f"{image.source.path or 'the index'}; other programs could not tell them apart"
            )
        sources_by_name[name] = image.source
    return list(sources_by_name)
