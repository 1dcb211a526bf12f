"""Vector transforms before quantization: PCA, whitening, parametric OPQ, L2 normalization."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ntnindex import _checks
from ntnindex._checks import Array, Floats
from ntnindex.errors import InputError
from ntnindex.features.pca import compute_principal_axes
from ntnindex.indexes.compact.memory import require_memory
from ntnindex.indexes.compact.rotations import allocate_eigenvalues, draw_orthonormal_axes
from ntnindex.indexes.recipe_parser import RecipeParser

MAX_AXES = 4096
_MIN_ROWS_PER_WHITENED_AXIS = 4


@dataclass(frozen=True)
class Transform:
    """x → (x - mean) @ matrix, onto `d` principal axes; or, if `d` is 0, x → x / |x|.

    whitened_count: the leading axes that get unit variance. The rest are scaled like the last.
    rotate: apply a random rotation at the end.
    subvector_count: if not 0, order the axes for a product quantizer with that many subvectors.
    """

    d: int = 0
    whitened_count: int = 0
    rotate: bool = False
    subvector_count: int = 0
    arrays: dict[str, Array] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def parse(cls, d: int, parser: RecipeParser) -> "Transform | None":
        """Consume the next part if it is a transform, for input vectors of dimension `d`."""
        if parser.accept("L2norm"):
            return cls()
        if match := parser.accept(r"PCA(W)?(R)?(\d{1,9})(?(1)(?:_top([1-9]\d{0,8}))?)"):
            whiten, rotate, d_out, top = match.groups()
            transform = cls(int(d_out), int(top or d_out) if whiten else 0, bool(rotate))
        elif match := parser.accept(r"POPQ(\d{1,9})(?:_(\d{1,9}))?"):
            transform = cls(int(match[2] or d), subvector_count=int(match[1]))
            check_subvector_count(transform.d, transform.subvector_count)
        else:
            return None
        _checks.validate_int(transform.d, f"the dimension after {match[0]}", 1, min(d, MAX_AXES))
        require_memory(24 * d * transform.d, match[0])
        return transform

    @property
    def is_trained(self) -> bool:
        return not self.d or bool(self.arrays)

    def train(self, vectors: Array, mean_pseudocount: float = 0) -> "Transform":
        """Return a copy trained on any number of vectors.

        The mean is computed as if there were `mean_pseudocount` additional zero vectors.
        """
        if not self.d:
            return self
        row_count, d_in = vectors.shape
        total = vectors.sum(axis=0, dtype=float)
        mean = (total / (row_count + mean_pseudocount)).astype(np.float32)
        variances, axes = compute_principal_axes(vectors, mean, self.d)
        rank, rng = len(variances), np.random.default_rng(0)
        if rank < self.d:
            # New vectors leave the sample's span. A scaled random projection of its orthogonal
            # complement preserves their distances in expectation.
            scale = np.float32(np.sqrt((d_in - rank) / (self.d - rank)))
            axes = np.hstack([axes, draw_orthonormal_axes(self.d - rank, axes, rng) * scale])
            variances = np.pad(variances, (0, self.d - rank))
        if self.whitened_count and rank:
            # A sample estimates its smallest variances poorly, and whitening all of them would
            # make its own rows equidistant.
            last = min(self.whitened_count - 1, rank - 1, row_count // _MIN_ROWS_PER_WHITENED_AXIS)
            axes = axes / np.sqrt(np.maximum(variances, variances[last])).astype(np.float32)
        if self.subvector_count:
            axes = axes[:, allocate_eigenvalues(variances, self.subvector_count)]
        # The sample is zero along the random axes. Without a rotation, a quantizer would fit that.
        if self.rotate or row_count <= self.d:
            axes = axes @ draw_orthonormal_axes(self.d, np.empty((self.d, 0), np.float32), rng)
        return replace(self, arrays={"mean": mean, "matrix": np.ascontiguousarray(axes)})

    def apply(self, vectors: Array) -> Floats:
        if self.d:
            return np.asarray((vectors - self.arrays["mean"]) @ self.arrays["matrix"])
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=float))[:, None]
        return np.asarray(vectors / np.where(norms > 0, norms, 1), np.float32)

    def to_settings(self) -> dict[str, Any]:
        return {
            "d": self.d,
            "whiten": self.whitened_count,
            "rotate": self.rotate,
            "pieces": self.subvector_count,
        }

    @classmethod
    def from_settings(cls, settings: dict[str, Any], arrays: dict[str, Array]) -> "Transform":
        return cls(
            d=settings["d"],
            whitened_count=settings["whiten"],
            rotate=settings["rotate"],
            subvector_count=settings["pieces"],
            arrays=arrays,
        )


def check_subvector_count(d: int, subvector_count: int, is_multi_index: bool = False) -> None:
    """Raise unless a product quantizer can split `d` values into that many equal subvectors."""
    _checks.validate_int(subvector_count, "a product quantizer's number of subvectors", 1)
    if d % subvector_count:
        divisors = [count for count in range(1, 257) if d % count == 0]
        nearest = sorted(sorted(divisors, key=lambda count: abs(count - subvector_count))[:2])
        remedy = f"use {' or '.join(map(str, nearest))} subvectors"
        if d > subvector_count:
            remedy += f", or put PCA{d // subvector_count * subvector_count} first"
        raise InputError(f"{subvector_count} subvectors do not divide the dimension {d}; {remedy}")
    if is_multi_index and subvector_count % 2:
        raise InputError(f"a multi-index needs an even number of subvectors, got {subvector_count}")
