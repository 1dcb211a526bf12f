"""The extractor registry: each extractor's name in recipes and in stored models."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from ntnindex._checks import validate_int
from ntnindex.errors import InputError, MismatchError
from ntnindex.features.deep import DINOv2
from ntnindex.features.items import Features
from ntnindex.features.sift import PHOW, DenseSIFT
from ntnindex.model.custom_extractors import CUSTOM_FUNCTIONS, CustomExtractor, ExtractorFunction


class Extractor(Protocol):
    """A frozen dataclass, whose fields are all its settings."""

    @property
    def d(self) -> int: ...
    @property
    def pixels(self) -> int | None: ...
    def __call__(self, image: Any) -> Features: ...


@dataclass(frozen=True)
class PrecomputedFeatures:
    """The extractor of a collection of descriptor files: it only checks their type."""

    d: int
    is_uint8: bool
    pixels: None = None

    @classmethod
    def from_features(cls, features: Features) -> "PrecomputedFeatures":
        return cls(features.d, bool(features.descriptors.dtype == np.uint8))

    def __str__(self) -> str:
        return f"precomputed descriptors of {self.d} {'bytes' if self.is_uint8 else 'floats'}"

    def __call__(self, image: object) -> Features:
        if isinstance(image, Features) and not len(image):
            return Features(np.empty((0, self.d), np.uint8))
        received = self.from_features(image) if isinstance(image, Features) else "an image"
        if not isinstance(image, Features) or received != self:
            raise MismatchError(f"the index holds {self}, and cannot take {received}")
        return image


class _StoredType(NamedTuple):
    cls: type
    fields: dict[str, str]  # by stored key
    needs_color: bool = False


def _map_keys(*keys: str) -> dict[str, str]:
    return {key: key for key in keys}


# A saved model must extract as it was built, so an extractor whose output changes takes a new name.
_STORED_TYPES = {
    "sift 1": _StoredType(DenseSIFT, _map_keys("oriented", "step", "pixels", "min_contrast")),
    "phow 1": _StoredType(PHOW, _map_keys("step", "sizes", "cells", "pixels")),
    "dinov2 1": _StoredType(DINOv2, _map_keys("model", "pixels", "whole"), True),
    "ready 1": _StoredType(
        PrecomputedFeatures, {"d": "d", "is_bytes": "is_uint8", "pixels": "pixels"}
    ),
    "custom 1": _StoredType(CustomExtractor, _map_keys("name", "version", "d"), True),
}
_STORED_NAMES = {stored_type.cls: name for name, stored_type in _STORED_TYPES.items()}

# By the pattern of a recipe's first part. Each factory takes the pattern's one group.
RECIPE_EXTRACTORS: dict[str, Callable[[str | None], Extractor]] = {
    r"SIFT(\d*)": lambda step: DenseSIFT(step=int(step or 4)),
    r"Upright(\d*)": lambda step: DenseSIFT(oriented=False, step=int(step or 4), pixels=76_800),
    r"PHOW(\d*)": lambda step: PHOW(step=int(step or 4), pixels=307_200),
    r"DINOv2(?:=(.+))?": lambda model: DINOv2(_resolve_model_name(model)),
    r"DINOv2_whole(?:=(.+))?": lambda model: DINOv2(_resolve_model_name(model), whole=True),
}


def _resolve_model_name(name: str | None) -> str:
    """A directory is stored by its absolute path."""
    return str(Path(name).resolve()) if name and Path(name).is_dir() else name or DINOv2.model


def register_extractor(name: str, function: ExtractorFunction, version: int = 1) -> None:
    """Make a function available as the extractor of a recipe, such as `"MyNet,NTN4096,ASMK128"`.

    A collection stores the name and the version, never the code, so every process that opens it
    must register the function first.

    Parameters
    ----------
    name : str
        Letters, digits and underscores. The built-in extractors' names are reserved.
    function : callable
        Takes an upright RGB `PIL.Image.Image`, possibly from several threads at once. Returns an
        (H, W, d) grid that covers the image evenly; a `(descriptors, keypoints)` tuple of shapes
        (n, d) and (n, 2) or (n, 4), in that image's pixels; `Features`; or an (n, d) array, whose
        hits cannot be verified.
    version : int
        Raise it whenever the function's output changes. Several versions can be registered, and
        a new collection uses the highest.

    Raises
    ------
    InputError
        If `name` is invalid or reserved, `function` is not callable, or `version` is negative.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII):
        raise InputError(
            f"name must be up to 64 letters, digits and underscores, starting with a letter; "
            f"got {name!r:.80}"
        )
    if name.startswith("NTN") or any(re.fullmatch(p, name) for p in RECIPE_EXTRACTORS):
        raise InputError(f"the name {name!r} is reserved for a built-in part of a recipe")
    if not callable(function):
        raise InputError(f"function must be callable, got {type(function).__name__}")
    CUSTOM_FUNCTIONS.setdefault(name, {})[validate_int(version, "version", 0)] = function


def needs_color(extractor: Extractor) -> bool:
    return _STORED_TYPES[_STORED_NAMES[type(extractor)]].needs_color


def serialize_extractor(extractor: Extractor) -> tuple[str, dict[str, Any]]:
    name = _STORED_NAMES[type(extractor)]
    fields = _STORED_TYPES[name].fields
    return name, {key: getattr(extractor, field) for key, field in fields.items()}


def deserialize_extractor(name: str, settings: dict[str, Any]) -> Extractor:
    cls, fields, _ = _STORED_TYPES[name]
    extractor: Extractor = cls(**{field: settings[key] for key, field in fields.items()})
    return extractor
