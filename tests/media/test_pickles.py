import os
import pickle

import numpy as np
import pytest

from ntnindex.errors import InputError
from ntnindex.media.pickles import read_pickle


@pytest.mark.parametrize("protocol", range(6))
def test_read_pickle_loads_arrays_and_runs_no_code(tmp_path, protocol):
    class Command:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    path, array = tmp_path / "x.pkl", np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3))
    path.write_bytes(pickle.dumps({"a": [array, np.int64(7), np.zeros(0)]}, protocol))
    loaded, scalar, empty = read_pickle(path)["a"]
    assert (loaded.tolist(), scalar, empty.size) == (array.tolist(), 7, 0)
    for value in (Command(), np.array([Command()])):
        path.write_bytes(pickle.dumps(value, protocol))
        with pytest.raises(InputError, match="was not run"):
            read_pickle(path)
    assert not (tmp_path / "executed").exists()
