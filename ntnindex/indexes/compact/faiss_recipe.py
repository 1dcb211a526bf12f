"""Validate the part of a recipe that is passed to `faiss.index_factory`.

FAISS does not validate its string: PQ0 divides by zero, and OPQ with too few training vectors
corrupts the heap. Only parts with known requirements are accepted.
"""

from ntnindex import _checks
from ntnindex.errors import InputError
from ntnindex.indexes.compact.memory import require_memory
from ntnindex.indexes.compact.transforms import MAX_AXES, check_subvector_count
from ntnindex.indexes.recipe_parser import RecipeParser

CELLS_PATTERN = r"IVF(\d{1,9})|IMI2x(\d{1,2})"
_BYTES_PER_LIST = 200
_COUNT = r"([1-9]\d{0,5})"
_EXPECTED_CODES = (
    "a code: Flat, SQ8 (4, 6, fp16, bf16), PQ16, PQ16x4, PQ16x4fs, PQ8+8, RaBitQ, RQ8x8, LSQ8x8, "
    "PRQ2x4x8, LSH, or after IVF256 or IMI2x8 also LOPQ8 or LORPQ8"
)


def parse_cells(d: int, ivf_size: str | None, imi_bits: str | None) -> tuple[int, int]:
    """Return the parts of a vector and the centroids per part, from `CELLS_PATTERN`'s groups."""
    if ivf_size is not None:
        part_count = 1
        centroid_count = _checks.validate_int(int(ivf_size), "the number of cells", 1, 1 << 24)
    else:
        part_count = 2
        centroid_count = 1 << _checks.validate_int(int(imi_bits or 0), "IMI's bits", 1, 15)
        if d % 2:
            raise InputError(f"a multi-index halves vectors, and {d} is odd; put PCA{d - 1} first")
    list_bytes = centroid_count**part_count * _BYTES_PER_LIST
    require_memory(list_bytes + 12 * centroid_count * d, "the cells")
    return part_count, centroid_count


class FaissRecipe:
    """Consumes the rest of a recipe, for vectors of dimension `d`.

    text: the string for FAISS.
    min_training_count: the training vectors that FAISS needs; 0 if it needs no training.
    hamming_bit_count: the code length if scores are Hamming distances, else 0.
    """

    def __init__(self, d: int, parser: RecipeParser) -> None:
        self._parser, self._parts, first_position = parser, list(parser.parts), parser.position
        self.d, self.is_multi_index = d, False
        self.min_training_count = self.hamming_bit_count = 0
        d = self._parse_rotations(d)
        self._parse_code(d, has_cells=self._parse_coarse_quantizer(d))
        if refinement := parser.accept(r"RFlat|Refine\((Flat|SQ(4|6|8|fp16|bf16))\)"):
            self._require_training(1 if refinement[2] else 0)
            self.hamming_bit_count = 0
        parser.expect_end()
        self.text = ",".join(self._parts[first_position:])

    def _require_training(self, vector_count: int) -> None:
        self.min_training_count = max(self.min_training_count, vector_count)

    def _parse_rotations(self, d: int) -> int:
        """Return the dimension after them."""
        while match := self._parser.accept(r"OPQ(\d{1,6})(?:_(\d{1,6}))?|RR(\d{1,6})?|L2norm"):
            part, subvector_count = match.group(0, 1)
            if part == "L2norm":
                continue
            if d > MAX_AXES:
                raise InputError(f"{part} is too slow for dimension {d:,}; put PCA256 first")
            d_out = int(match[2] or match[3] or d)
            _checks.validate_int(d_out, f"the dimension after {part}", 1, d)
            if subvector_count:
                check_subvector_count(d_out, int(subvector_count))
            self._require_training(max(d, 256) if subvector_count else 1)
            d = d_out
        return d

    def _parse_coarse_quantizer(self, d: int) -> bool:
        """Return whether there is one."""
        if match := self._parser.accept(r"IVF(\d{1,9})_HNSW(\d{1,4})?"):
            _checks.validate_int(int(match[2] or 32), "HNSW's degree", 2, 512)
            part_count, centroid_count = parse_cells(d, match[1], None)
        elif match := self._parser.accept(CELLS_PATTERN):
            part_count, centroid_count = parse_cells(d, *match.groups())
        else:
            return False
        self.is_multi_index = part_count == 2
        self._require_training(centroid_count)
        return True

    def _parse_code(self, d: int, has_cells: bool) -> None:
        parser, is_ivf = self._parser, has_cells and not self.is_multi_index
        if not has_cells and (match := parser.accept(r"HNSW(\d{1,4})?")):
            _checks.validate_int(int(match[1] or 32), "HNSW's degree", 2, 512)
            if parser.remainder and not parser.remainder.startswith(("RFlat", "Refine")):
                # Removal rebuilds the graph from decoded vectors, which only Flat stores exactly.
                parser.expect("Flat", "Flat; to compress, use cells such as IVF4096_HNSW32")
        elif match := parser.accept(r"Flat|SQ(?:fp16|bf16)|(SQ[468]|RaBitQ(?:[2-9]|fs)?)"):
            self._require_training(1 if match[1] else 0)
        elif not has_cells and (match := parser.accept(r"LSH(r?t?)")):
            self.hamming_bit_count = _checks.validate_int(d, "LSH's dimension", 1, MAX_AXES)
            self._require_training(2 if match[1] else 0)
        elif match := parser.accept(r"PQ(\d{1,6})x4fs" + ("r?" if has_cells else "")):
            # Other block sizes, as in PQ8x4fs_64, lose codes when rows are merged or removed.
            self._check_product_quantizer(d, int(match[1]), 4)
            _checks.validate_int(int(match[1]), "FastScan's number of subvectors", 1, 256)
        elif is_ivf and (match := parser.accept(rf"PQ{_COUNT}\+{_COUNT}")):
            for subvector_count in match.groups():
                self._check_product_quantizer(d, int(subvector_count), 8)
        elif match := parser.accept(r"PQ(\d{1,6})(?:x(\d{1,2}))?(np)?"):
            self._check_product_quantizer(d, int(match[1]), int(match[2] or 8))
            if not match[3]:  # polysemous training dominates the time, and no search here uses it
                self._parts[parser.position - 1] += "np"
        else:
            self._parse_additive_quantizer(d)

    def _parse_additive_quantizer(self, d: int) -> None:
        norm = "(?:_N(?:float|qint8|qint4))?"  # _Ncqint8 crashes if there are few distinct norms
        match = self._parser.expect(
            rf"(?:P(?:RQ|LSQ){_COUNT}x|RQ|LSQ){_COUNT}x{_COUNT}{norm}", _EXPECTED_CODES
        )
        check_subvector_count(d, int(match[1] or 1))
        codebook_count = _checks.validate_int(int(match[2]), "the number of codebooks", 1, 64)
        codeword_count = 1 << _checks.validate_int(int(match[3]), "a codebook's bits", 1, 12)
        _checks.validate_int(d, "an additive quantizer's dimension", 1, MAX_AXES)
        require_memory(16 * (codebook_count * codeword_count) ** 2, match[0])
        self._require_training(max(codeword_count, 256, d))

    def _check_product_quantizer(self, d: int, subvector_count: int, bit_count: int) -> None:
        check_subvector_count(d, subvector_count, self.is_multi_index)
        self._require_training(1 << _checks.validate_int(bit_count, "a subvector's bits", 1, 16))
        require_memory(12 * d << bit_count, "the product quantizer")
