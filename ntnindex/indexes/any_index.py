"""The static type of an index whose class a recipe or a file decides at run time."""

from typing import TYPE_CHECKING, Any

from ntnindex.indexes.base import Index

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ntnindex._checks import Floats
    from ntnindex.codebooks.codebook import Codebook
    from ntnindex.matching.kernels import MatchKernel

    class AnyIndex(Index[Any]):
        """Also declares the members that only some kinds of index have."""

        nprobe: int
        max_codes: int
        k_factor: float
        kernel: MatchKernel
        codebook: Codebook | None

        def reconstruct(self, ids: ArrayLike) -> Floats: ...
else:
    AnyIndex = Index
