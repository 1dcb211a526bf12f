"""The recipe step from an image's descriptors to one vector, such as "NTN64,VLAD"."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ntnindex import _checks, pooling
from ntnindex._checks import Array, Floats
from ntnindex.codebooks.codebook import MAX_WORDS, Codebook
from ntnindex.codebooks.kmeans import DEFAULT_ITERATIONS
from ntnindex.codebooks.mixture import Mixture
from ntnindex.codebooks.sample import draw_sample
from ntnindex.features.items import Item
from ntnindex.indexes.recipe_parser import RecipeParser

_DEFAULT_WORD_COUNT = 64
_MAX_D_OUT = 1 << 22


class _PoolingType(NamedTuple):
    create_representation: Callable[..., pooling.Representation]
    uses_mixture: bool
    values_per_dimension: int  # a word contributes values_per_dimension × d + extra_values
    extra_values: int
    options: dict[str, Any]  # stored with an index, so that later defaults do not change it


_POOLING_TYPES = {
    "BoW": _PoolingType(pooling.Histogram, False, 0, 1, {"power": 0.5}),
    "VLAD": _PoolingType(pooling.VLAD, False, 1, 0, {"power": 0.5}),
    "Fisher": _PoolingType(pooling.FisherVector, True, 2, 0, {"power": 0.5}),
    "SV": _PoolingType(pooling.SuperVector, False, 1, 1, {"power": 0.5, "s": 1}),
    "GMMSV": _PoolingType(pooling.GMMSupervector, True, 1, 0, {"power": 0.5, "tau": 20}),
    "LLC": _PoolingType(pooling.LLC, False, 0, 1, {"power": 1, "best": 5}),
}
POOLING_NAMES = tuple(_POOLING_TYPES)


@dataclass(frozen=True)
class Pooling:
    """The representation `name`, over `word_count` words, for descriptors of dimension `d`.

    pads_sample: with fewer descriptors than words, training adds random ones.
    arrays: those of the codebook or mixture, once trained.
    """

    name: str
    d: int
    word_count: int
    pads_sample: bool
    options: dict[str, Any]
    arrays: dict[str, Array] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def parse(cls, d: int, parser: RecipeParser) -> "Pooling | None":
        """Consume the next two parts if they are a vocabulary and a pooling."""
        if not parser.remainder.startswith("NTN"):
            return None
        word_count_text, search = parser.expect(
            r"NTN(\d{0,9})(?:_(exact|walk|probe))?",
            "NTN and a number of words, then optionally _exact, _walk or _probe",
        ).groups()
        part, name = parser.expect(
            rf"({'|'.join(POOLING_NAMES)})(_intra|_power\d(\.\d+)?)*",
            f"one of {', '.join(POOLING_NAMES)}, then optionally _intra or _power0.5",
        ).group(0, 1)
        options = {"search": search or "auto", "agreement": 0.99, **_POOLING_TYPES[name].options}
        options["intra"] = "_intra" in part
        for power in re.findall(r"_power([\d.]+)", part):
            options["power"] = _checks.validate_float(float(power), "power", 0.01, 1)
        word_count = int(word_count_text or _DEFAULT_WORD_COUNT)
        _checks.validate_int(word_count, "the number of words", options.get("best", 1), MAX_WORDS)
        _checks.validate_int(d, "the descriptors' dimension", 1, _checks.MAX_DIM)
        result = cls(name, d, word_count, not word_count_text, options)
        _checks.validate_int(result.d_out, "the pooled vector's length", 1, _MAX_D_OUT)
        return result

    @property
    def _type(self) -> _PoolingType:
        return _POOLING_TYPES[self.name]

    @property
    def d_out(self) -> int:
        values_per_word = self._type.values_per_dimension * self.d + self._type.extra_values
        return self.word_count * values_per_word

    def train(self, items: Iterable[Item]) -> "Pooling":
        """Return a copy with a trained codebook or mixture."""
        word_count = self.word_count
        max_rows = min(max(1024 * word_count, 1 << 16), max(32 * word_count, 1 << 19))
        sample = draw_sample(items, max_rows, 32 * word_count, 0, self.d)
        if self.pads_sample and len(sample.rows) < word_count:
            padding = np.random.default_rng(0).integers(24, size=(word_count, self.d), dtype="u1")
            sample = sample._replace(rows=np.concatenate([sample.rows, padding]))
        if self._type.uses_mixture:
            return replace(self, arrays=Mixture.train(sample.rows, word_count).to_arrays())
        codebook = Codebook.from_sample(sample, word_count, 0, DEFAULT_ITERATIONS)
        return replace(self, arrays=codebook.to_arrays())

    @cached_property
    def _representation(self) -> pooling.Representation:
        vocabulary = (Mixture if self._type.uses_mixture else Codebook).from_arrays(self.arrays)
        return self._type.create_representation(vocabulary, **self.options)

    def pool(self, item: Item) -> Floats:
        """Return a unit vector, or zeros for an item without descriptors."""
        return self._representation(item)

    def to_settings(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "d": self.d,
            "words": self.word_count,
            "lenient": self.pads_sample,
            "options": self.options,
        }

    @classmethod
    def from_settings(cls, settings: dict[str, Any], arrays: dict[str, Array]) -> "Pooling":
        return cls(
            name=settings["name"],
            d=settings["d"],
            word_count=settings["words"],
            pads_sample=settings["lenient"],
            options=settings["options"],
            arrays=arrays,
        )
