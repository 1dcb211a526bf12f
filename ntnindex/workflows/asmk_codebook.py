"""Imports a codebook of the asmk package."""

from ntnindex._files.paths import PathLike, validate_path
from ntnindex.codebooks.codebook import Codebook
from ntnindex.errors import InputError
from ntnindex.media.pickles import read_pickle


def read_asmk_codebook(path: PathLike) -> Codebook:
    """Read the pickle that the asmk package saves, without running any code in it.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    Codebook

    Raises
    ------
    InputError
        If the file is not such a codebook, or holds more than arrays and plain containers.
    """
    content = read_pickle(validate_path(path))
    try:
        return Codebook(content["state"]["centroids"])
    except (LookupError, TypeError) as error:
        raise InputError(
            f"{path} is not an asmk codebook: it has no state with centroids"
        ) from error
