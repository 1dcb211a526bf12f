"""The byte layout of a serialized `IndexBinaryIVF`.

    header | table of list sizes | for each list: its codes, then its ids

FAISS can only write or map a complete index, without validation, and a segment may be larger than
memory. The layout is therefore repeated here, and the tests compare it with FAISS's output.
"""

import struct

import numpy as np

from ntnindex._checks import Bytes, Longs

_HEADER = struct.Struct("<4siiq?iQQ 4siiq?iQ bQ 4sQQ4sQ")
HEADER_BYTES = _HEADER.size
ID_BYTES = 8


def pack_preamble(list_sizes: Longs, code_size: int) -> bytes:
    """Return the header and the size table, which is sparse if at most half the lists are used."""
    list_count, nonempty_lists = len(list_sizes), np.flatnonzero(list_sizes)
    is_dense = len(nonempty_lists) > list_count // 2
    table = list_sizes if is_dense else np.stack([nonempty_lists, list_sizes[nonempty_lists]], 1)
    header = _HEADER.pack(
        *(b"IBwF", 8 * code_size, code_size, int(list_sizes.sum()), True, 1, list_count, 1),
        *(b"IBxF", 8 * code_size, code_size, 0, True, 1, 0),  # the empty quantizer
        *(0, 0),  # no direct map
        *(b"ilar", list_count, code_size, b"full" if is_dense else b"sprs", table.size),
    )
    return header + table.astype("<i8").tobytes()


def read_preamble_length(payload: Bytes) -> int:
    """Return the byte length of the header and the size table."""
    return HEADER_BYTES + 8 * int(_HEADER.unpack_from(payload.data)[-1])


def unpack_list_sizes(preamble: Bytes, list_count: int) -> Longs:
    """Invert `pack_preamble`."""
    table, list_sizes = preamble[HEADER_BYTES:].view("<i8"), np.zeros(list_count, np.int64)
    if _HEADER.unpack_from(preamble.data)[-2] == b"full":
        list_sizes[:] = table
    else:
        list_sizes[table[::2]] = table[1::2]
    return list_sizes


def compute_list_offsets(list_sizes: Longs, code_size: int, first_offset: int = 0) -> Longs:
    """Return the (2, list_count) byte offsets of each list's codes and ids."""
    byte_counts = list_sizes * (code_size + ID_BYTES)
    code_offsets = first_offset + np.cumsum(byte_counts) - byte_counts
    return np.stack([code_offsets, code_offsets + list_sizes * code_size])
