"""The common model of match kernels (Tolias, Avrithis and Jégou, ICCV 2013), and its instances.

    K(X, Y) = γ(X) γ(Y) Σ_c w_c M(X_c, Y_c),   with γ(X) such that K(X, X) = 1

    not aggregated:  M = Σ_x Σ_y σ(φ(x) · φ(y))
    aggregated:      M = σ(ψ(Σ_x φ(x)) · ψ(Σ_y φ(y)))

X_c holds the descriptors of X that are assigned to word c, and w_c is 1 or its squared idf.
"""

import math
import re
from dataclasses import dataclass, replace
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from ntnindex import _checks
from ntnindex._checks import Floats
from ntnindex.errors import InputError

# The keys of a stored kernel. They are part of the file format, and of `Index.fingerprint`.
_STORED_KEYS = (
    *("vector", "aggregate", "bits", "storage", "rotate", "centre", "seed", "budget"),
    *("gaussian", "burstiness", "alpha", "tau", "idf", "distinct"),
)


class KernelSettings(TypedDict, total=False):
    """The keyword arguments of the kernel constructors; `MatchKernel` describes each."""

    storage: str
    rotate: bool
    centre: bool
    seed: int
    budget: int | None
    distinct: bool
    burstiness: bool
    alpha: float
    tau: float
    idf: bool


@dataclass(frozen=True)
class MatchKernel:
    """The settings of a match kernel.

    Create one with `ASMK`, `SMK`, `HammingEmbedding`, `VLADKernel` or `BoW`.

    Attributes
    ----------
    vector : {"count", "sum", "direction"}
        What an entry stores of its residuals x - c. A direction is a unit vector, or `bits` signs.
    aggregate : bool
        Whether an image has one entry per visual word, rather than one per descriptor.
    bits : int or None
        The length of a binary code: a multiple of 32, up to 1,024. None for real-valued codes.
    storage : str
        The encoding of real-valued codes: "float32", "float16", or "PQ" and a byte count.
    rotate : bool
        Apply a random rotation before binarization.
    centre : bool
        Binarize relative to each word's median, which requires training.
    seed : int
        Seeds the rotation and the training.
    budget : int or None
        The maximum number of words that a stored image keeps, by summed descriptor strength.
    gaussian : bool
        Vote exp(-(4h / bits)²) at Hamming distance h, instead of u^alpha.
    burstiness : bool
        Divide a query entry's votes for one image by the square root of their number.
    alpha, tau : float
        The selectivity σ(u) = sign(u) |u|^alpha where u >= tau, else 0. A search can override them.
    idf : bool
        Weight each word by its squared inverse document frequency. A search can override it.
    distinct : bool
        Spend `budget` on the most distinctive words instead, which suits a small budget.
    """

    vector: Literal["count", "sum", "direction"]
    aggregate: bool
    bits: int | None = None
    storage: str = "float32"
    rotate: bool = True
    centre: bool = False
    seed: int = 0
    budget: int | None = None
    gaussian: bool = False
    burstiness: bool = False
    alpha: float = 3.0
    tau: float = 0.0
    idf: bool = False
    distinct: bool = False

    def __post_init__(self) -> None:
        def set_field(name: str, value: object) -> None:  # to a built-in type, for JSON
            object.__setattr__(self, name, value)

        if self.bits is not None:
            set_field("bits", _checks.validate_int(self.bits, "bits", 32, 1024))
            if self.bits % 32:
                raise InputError(f"bits must be a multiple of 32, got {self.bits}")
            if self.storage != "float32":
                raise InputError(f"storage={self.storage!r} needs bits=None, got bits={self.bits}")
        elif not re.fullmatch(r"PQ[1-9]\d*", str(self.storage)):
            _checks.validate_choice(self.storage, "storage", ["float32", "float16", "PQ16"])
        if self.budget is not None:
            set_field("budget", _checks.validate_int(self.budget, "budget", 1))
        set_field("seed", _checks.validate_int(self.seed, "seed", 0))
        set_field("alpha", _checks.validate_float(self.alpha, "alpha", 0, 32))
        set_field("tau", _checks.validate_float(self.tau, "tau", -1, 1))
        for name in ("rotate", "centre", "burstiness", "idf", "distinct"):
            _checks.validate_choice(getattr(self, name), name, (False, True))
            set_field(name, bool(getattr(self, name)))
        if self.vector != "direction" and (self.alpha != 1 or self.tau > 0):
            raise InputError(
                f"BoW and VLAD are linear kernels: expected alpha=1 and tau=0, "
                f"got alpha={self.alpha:g} and tau={self.tau:g}"
            )
        if self.vector == "count" and self.storage != "float32":
            raise InputError(f"BoW stores float32 counts, got storage={self.storage!r}")

    @property
    def pq_bytes(self) -> int:
        """The bytes of a product-quantized code, or 0 for any other `storage`."""
        return int(self.storage[2:]) if self.storage.startswith("PQ") else 0

    @property
    def has_unit_self_similarity(self) -> bool:
        """Whether M(X_c, X_c) = σ(1) = 1 for every word, so that γ⁻² is the sum of the weights."""
        return self.aggregate and self.vector == "direction"


def serialize_kernel(kernel: MatchKernel) -> dict[str, Any]:
    return {key: getattr(kernel, key) for key in _STORED_KEYS}


def deserialize_kernel(settings: dict[str, Any]) -> MatchKernel:
    """Invert `serialize_kernel`. A key that an older version did not store takes its default."""
    return MatchKernel(**settings)


def override_settings(kernel: MatchKernel, **settings: Any) -> MatchKernel:
    """Return `kernel` with those of `settings` that are not None."""
    overrides = {name: value for name, value in settings.items() if value is not None}
    return replace(kernel, **overrides) if overrides else kernel


def compute_hamming_votes(kernel: MatchKernel) -> Floats:
    """Return σ(u) at each Hamming distance h, where u = 1 - 2h / bits."""
    u = np.linspace(1, -1, (kernel.bits or 0) + 1)
    votes = np.exp(-4 * (1 - u) ** 2) if kernel.gaussian else np.sign(u) * np.abs(u) ** kernel.alpha
    return np.where(u >= kernel.tau - 1e-9, votes, 0).astype(np.float32)


def get_selectivity(kernel: MatchKernel) -> dict[str, float]:
    """Return the parameters of σ for real-valued codes. Linear kernels have no threshold."""
    tau = kernel.tau if kernel.vector == "direction" else -math.inf
    return {"alpha": kernel.alpha, "tau": tau, "burstiness": kernel.burstiness}


def ASMK(bits: int | None = 128, **settings: Unpack[KernelSettings]) -> MatchKernel:
    """Create the aggregated selective match kernel, with one entry per visual word.

    Parameters
    ----------
    bits : int or None
        The code length of the binary ASMK*: a multiple of 32, up to 1,024. None is real-valued.
    **settings
        Fields of `MatchKernel`, such as `alpha`, `tau`, `idf`, `budget` and `storage`.

    Returns
    -------
    MatchKernel
        The kernel, for `MatchKernelIndex`.

    Raises
    ------
    InputError
        If a setting is out of range, or `storage` is given together with `bits`.
    """
    return MatchKernel("direction", True, bits or None, **settings)


def SMK(bits: int | None = 128, **settings: Unpack[KernelSettings]) -> MatchKernel:
    """Create the selective match kernel, with one entry per descriptor.

    Parameters
    ----------
    bits : int or None
        The code length of the binary SMK*: a multiple of 32, up to 1,024. None is real-valued.
    **settings
        Fields of `MatchKernel`, such as `alpha`, `tau`, `idf`, `burstiness` and `storage`.

    Returns
    -------
    MatchKernel
        The kernel, for `MatchKernelIndex`.

    Raises
    ------
    InputError
        If a setting is out of range, or `storage` is given together with `bits`.
    """
    return MatchKernel("direction", False, bits or None, **settings)


def HammingEmbedding(bits: int = 64, **settings: Unpack[KernelSettings]) -> MatchKernel:
    """Create the Hamming embedding of Jégou et al., with Gaussian votes.

    Parameters
    ----------
    bits : int
        The code length: a multiple of 32, up to 1,024.
    **settings
        Fields of `MatchKernel`. `centre`, `burstiness` and `idf` default to True, and `tau` to
        0.25, which is a Hamming threshold of 24 in 64 bits.

    Returns
    -------
    MatchKernel
        The kernel, for `MatchKernelIndex`. With `centre`, the index needs training.

    Raises
    ------
    InputError
        If a setting is out of range.
    """
    defaults = KernelSettings(centre=True, burstiness=True, tau=0.25, idf=True)
    return MatchKernel("direction", False, bits, gaussian=True, **(defaults | settings))


def VLADKernel(**settings: Unpack[KernelSettings]) -> MatchKernel:
    """Create the kernel that computes the cosine of two VLAD vectors from an inverted file.

    Parameters
    ----------
    **settings
        Fields of `MatchKernel`, such as `storage`, `idf` and `budget`.

    Returns
    -------
    MatchKernel
        The kernel, for `MatchKernelIndex`.

    Raises
    ------
    InputError
        If a setting is out of range, or `alpha` or `tau` would make the kernel nonlinear.
    """
    return MatchKernel("sum", True, **(KernelSettings(alpha=1) | settings))


def BoW(**settings: Unpack[KernelSettings]) -> MatchKernel:
    """Create the bag-of-words kernel: the cosine of two tf-idf histograms.

    Parameters
    ----------
    **settings
        Fields of `MatchKernel`, such as `budget` and `idf`, which defaults to True.

    Returns
    -------
    MatchKernel
        The kernel, for `MatchKernelIndex`.

    Raises
    ------
    InputError
        If a setting is out of range, or `alpha` or `tau` would make the kernel nonlinear.
    """
    return MatchKernel("count", True, **(KernelSettings(alpha=1, idf=True) | settings))
