"""OpenCV's SIFT with the asmk package, from photos to rankings, as a user would script it.

python -m benchmarks.peers.pipeline build DIRECTORY INDEX | add INDEX PHOTO | search INDEX PHOTO
"""

import pickle
import sys
from pathlib import Path

import faiss
import numpy as np

from benchmarks.peers import asmk
from benchmarks.peers.opencv import extract_rootsift

_DESCRIPTORS_PER_WORD = 24  # as when ntnindex trains a vocabulary
_MAX_WORD_COUNT = 16384


class Pipeline:
    def __init__(self, centroids: np.ndarray) -> None:
        self.centroids, self.index = centroids, asmk.Index(centroids)

    @classmethod
    def build(cls, paths: list[Path]) -> "Pipeline":
        """Train words with the package's 10 iterations of k-means, and index `paths`."""
        items = list(map(extract_rootsift, paths))
        rows = np.random.default_rng(0).permutation(np.concatenate(items))
        rows = rows[: _DESCRIPTORS_PER_WORD * _MAX_WORD_COUNT]
        word_count = len(rows) // _DESCRIPTORS_PER_WORD
        kmeans = faiss.Kmeans(128, word_count, niter=10, min_points_per_centroid=1)
        kmeans.train(rows)
        pipeline = cls(kmeans.centroids)
        pipeline.index.add(items)
        return pipeline

    def add(self, paths: list[Path]) -> None:
        self.index.add(list(map(extract_rootsift, paths)))

    def search(self, path: Path) -> int:
        """Return the id of the top image."""
        return int(self.index.search(extract_rootsift(path))[0][0])

    def save(self, path: str | Path) -> None:
        Path(path).write_bytes(pickle.dumps((self.centroids, self.index.inverted_file)))

    @classmethod
    def load(cls, path: str | Path) -> "Pipeline":
        """Unpickle a trusted file that `save` wrote."""
        centroids, inverted_file = pickle.loads(Path(path).read_bytes())
        pipeline = cls(centroids)
        pipeline.index.inverted_file = inverted_file
        return pipeline


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["build", image_directory, index_path]:
            Pipeline.build(sorted(Path(image_directory).iterdir())).save(index_path)
        case ["add", index_path, photo_path]:
            (pipeline := Pipeline.load(index_path)).add([Path(photo_path)])
            pipeline.save(index_path)
        case ["search", index_path, photo_path]:
            print(Pipeline.load(index_path).search(Path(photo_path)))
        case _:
            print(__doc__)
