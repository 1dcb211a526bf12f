"""Create indexes from recipe strings such as "NTN16384,ASMK128"."""

import re
from collections.abc import Callable
from typing import Any, cast

from ntnindex import _checks
from ntnindex.codebooks.codebook import DEFAULT_AGREEMENT
from ntnindex.errors import InputError, RecipeError
from ntnindex.indexes.any_index import AnyIndex
from ntnindex.indexes.base import Index
from ntnindex.indexes.compact import create_compact_index
from ntnindex.indexes.compact.pooling import POOLING_NAMES
from ntnindex.indexes.match_kernel import DEFAULT_MAX_WORDS, MatchKernelIndex
from ntnindex.indexes.recipe_parser import RecipeParser
from ntnindex.matching import kernels

_KERNEL_CONSTRUCTORS: dict[str, Callable[..., kernels.MatchKernel]] = {
    "ASMK": kernels.ASMK,
    "SMK": kernels.SMK,
    "HE": kernels.HammingEmbedding,
    "VLAD": kernels.VLADKernel,
    "BoW": kernels.BoW,
}
_KERNEL_PATTERN = r"(ASMK|SMK|HE)(\d*)((?:_[^_]*)*)|(VLAD|BoW)()((?:_[^_]*)*)"
_NUMBER_PATTERN = r"(-?\d+(?:\.\d+)?)"
# A kernel's suffixes, as in ASMK128_alpha2_top3000: pattern, setting, and the parser of its value.
_SUFFIXES: list[tuple[str, str, Callable[[str], object]]] = [
    (r"(fp16)", "storage", lambda _: "float16"),
    (r"(PQ\d+)", "storage", str),
    (r"top(\d+)", "budget", int),
    (r"seed(\d+)", "seed", int),
    (f"alpha{_NUMBER_PATTERN}", "alpha", float),
    (f"tau{_NUMBER_PATTERN}", "tau", float),
    *(
        (f"((?:no)?){name}", name, lambda negation: not negation)
        for name in ("idf", "rotate", "centre", "burstiness", "distinct")
    ),
]


def index_factory(d: int, recipe: str) -> AnyIndex:
    """Create an empty index from a factory string, like `faiss.index_factory`.

    Parameters
    ----------
    d : int
        The dimension of the descriptors or vectors.
    recipe : str
        A match kernel such as "NTN16384,ASMK128"; pooled vectors such as
        "NTN128,VLAD,PCAW256,IVF256,PQ32"; or plain vectors such as "IVF256,LOPQ8".

    Returns
    -------
    Index
        The index. Nearly every recipe needs `train` before `add`.

    Raises
    ------
    RecipeError
        If `recipe` does not parse, does not suit `d`, or would not fit in memory.
    InputError
        If `d` is not a positive integer.
    """
    return cast(AnyIndex, build_index(d, RecipeParser(recipe)))


def build_index(d: int, parser: RecipeParser) -> Index[Any]:
    """Create an index from the remaining parts of a recipe."""
    d, recipe = _checks.validate_int(d, "d", 1), parser.remainder
    create_index = _create_match_kernel_index if _is_match_kernel(recipe) else create_compact_index
    try:
        index = create_index(d, parser)
    except RecipeError:
        raise
    except InputError as error:
        raise RecipeError(f"in the recipe {parser.text!r}, {error}") from error
    index.recipe = recipe
    return index


def _is_match_kernel(recipe: str) -> bool:
    """VLAD and BoW are match kernels at the end of a recipe, and poolings anywhere else."""
    first_part, *later_parts = recipe.split(",")
    if not first_part.startswith("NTN"):
        return False
    if not later_parts or not later_parts[0].startswith(POOLING_NAMES):
        return True
    return len(later_parts) == 1 and bool(re.match(_KERNEL_PATTERN, later_parts[0]))


def _create_match_kernel_index(d: int, parser: RecipeParser) -> Index[Any]:
    word_count, max_words, search, agreement_percent = parser.expect(
        r"NTN(?:(\d+)|_upto(\d+))?(?:_(exact|walk|probe))?(?:_agree(\d\d))?",
        "NTN and a number of words, then optionally _exact, _walk or _probe, and _agree95",
    ).groups()
    kernel = _parse_kernel(parser)
    return MatchKernelIndex(
        int(word_count) if word_count else None,
        kernel,
        search or "auto",
        int(agreement_percent) / 100 if agreement_percent else DEFAULT_AGREEMENT,
        d=d,
        max_words=int(max_words or DEFAULT_MAX_WORDS),
    )


def _parse_kernel(parser: RecipeParser) -> kernels.MatchKernel:
    kernel_match = parser.expect(
        _KERNEL_PATTERN,
        "a kernel (ASMK128, SMK128 or HE64 for any bits; ASMK, SMK, VLAD, BoW) or a pooling "
        f"({', '.join(POOLING_NAMES)})",
    )
    name, bits, suffixes = (group for group in kernel_match.groups() if group is not None)
    settings: dict[str, object] = {}
    if bits or "SMK" in name:
        settings["bits"] = int(bits) if bits else None
    for suffix in suffixes.split("_")[1:]:
        for pattern, setting, parse_value in _SUFFIXES:
            if suffix_match := re.fullmatch(pattern, suffix):
                settings[setting] = parse_value(suffix_match[1])
                break
        else:
            raise parser.make_error(
                "only the suffixes _fp16, _PQ16, _top3000, _alpha2, _tau0.1, _seed1, and _idf, "
                "_rotate, _centre, _burstiness and _distinct with or without 'no'",
                offset=-1,
            )
    parser.expect_end()
    return _KERNEL_CONSTRUCTORS[name](**settings)
