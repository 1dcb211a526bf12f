"""Loop closure: search the earlier frames for each frame, and then add it to the index.

python loop_closure.py FRAMES [TRAINING]

FRAMES is a directory of numbered images. TRAINING is a directory of photos to train the vocabulary
on; the default is FRAMES.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import ntnindex as ntn

RECENT = 10  # the number of preceding frames to exclude, as they overlap the current one
MAX_TRAINING_IMAGES = 200


def revisits(
    frame_paths: list[Path], training_paths: list[Path]
) -> Iterator[tuple[int, int, float]]:
    """Yield each frame's index, the index of the most similar earlier frame, and their score."""
    extractor = ntn.DenseSIFT()
    index = ntn.index_factory(128, "NTN,ASMK128")
    index.train(map(extractor, training_paths))
    for frame_index, path in enumerate(frame_paths):
        codes = index.encode([extractor(path)])  # shared by search and add
        scores, ids = index.search(codes, 1, subset=range(frame_index - RECENT))
        if ids[0, 0] >= 0:
            yield frame_index, int(ids[0, 0]), float(scores[0, 0])
        index.add(codes)


def images(directory: str | Path) -> list[Path]:
    """List the files of `directory` in numeric order, so that 9.png precedes 10.png."""
    return sorted(Path(directory).iterdir(), key=lambda path: (len(path.name), path.name))


if __name__ == "__main__":
    frame_paths, training_paths = images(sys.argv[1]), images(sys.argv[-1])[:MAX_TRAINING_IMAGES]
    for frame_index, match_index, score in revisits(frame_paths, training_paths):
        frame_name, match_name = frame_paths[frame_index].name, frame_paths[match_index].name
        print(f"{frame_name} is most similar to {match_name}: {score:.4f}")
