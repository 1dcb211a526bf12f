"""The outcome of a build or an update."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

log = logging.getLogger("ntnindex")


@dataclass
class Changes:
    """What a call changed, and what it left out.

    Attributes
    ----------
    added, updated, moved, removed : list of str
        Image names. A moved image is listed by its new name.
    skipped : dict
        The reason that each input failed, by path; for `upsert_many`, by name.
    retrained : bool
        Whether the collection outgrew its vocabulary, and every image was encoded again.
    unavailable : dict of Path to int
        For each path that may be unmounted, the number of missing images that `sync` kept.
    ignored : dict of str to int
        For each extension that is not indexed, the number of files that were passed over.
    unmatched : list of str
        The names of the metadata rows that match no image.
    """

    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    moved: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    skipped: dict[Any, str] = field(default_factory=dict)
    retrained: bool = False
    unavailable: dict[Path, int] = field(default_factory=dict)
    ignored: dict[str, int] = field(default_factory=dict, compare=False)
    unmatched: list[str] = field(default_factory=list)


def report_skipped(changes: Changes, failures: Mapping[Any, object]) -> None:
    """Log each failure once, and add it to `changes.skipped`."""
    for key, error in failures.items():
        if changes.skipped.get(key) != (reason := str(error)):
            log.warning("Skipped: %s", reason)
        changes.skipped[key] = reason
