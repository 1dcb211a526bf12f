"""Image pairs against COLMAP's own retrieval, duplicates, video and loop closure.

python -m benchmarks.workflows [pairs] [duplicates] [video] [loop]
"""

import io
import itertools
import runpy
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import av
import numpy as np
import pycolmap
from PIL import Image

import ntnindex as ntn
from benchmarks.data import DATA_DIRECTORY, RetrievalSet, list_photos
from benchmarks.harness import Table, limit_threads, run_sections, time_call

Pairs = list[tuple[str, str]]


def _find_colmap_pairs(database_path: Path, k: int) -> Pairs:
    """Train 4,096 words on 100,000 descriptors in 10 iterations, far below COLMAP's defaults."""
    with pycolmap.Database.open(database_path) as database:
        names = {image.image_id: image.name for image in database.read_all_images()}
        rows = np.concatenate([database.read_descriptors(i).to_float().data for i in names])
        sample = rows[np.random.default_rng(0).choice(len(rows), 100_000, replace=False)]
        index = pycolmap.VisualIndex.create(128, 64)
        index.build(
            index.BuildOptions(num_visual_words=4096, num_iterations=10, num_rounds=1),
            pycolmap.FeatureDescriptorsFloat(pycolmap.FeatureExtractorType.SIFT, sample),
        )
        index.write(vocabulary_path := database_path.with_name("words.bin"))
        options = pycolmap.VocabTreePairingOptions(
            vocab_tree_path=vocabulary_path, num_images=k + 1
        )
        id_pairs = pycolmap.VocabTreePairGenerator(options, database).all_pairs()
    return [(names[first], names[second]) for first, second in id_pairs if first != second]


def benchmark_pairs() -> None:
    dataset, true_pairs = RetrievalSet("landmarks"), set()
    for query in dataset.queries:
        positive_names = [dataset.images[index].name for index in query.positives]
        true_pairs |= set(itertools.permutations(positive_names, 2))
    with tempfile.TemporaryDirectory() as directory, limit_threads(2):
        database_path, pairs_path = Path(directory, "database.db"), Path(directory, "pairs.txt")
        pycolmap.logging.minloglevel = 2
        pycolmap.extract_features(database_path, dataset.directory / "db")
        table = Table("Top 10 of landmarks, including training, 2 threads", ["", "true pairs", "s"])
        for name, find_pairs in {
            "ntnindex": lambda: ntn.pairs(database_path, pairs_path, 10),
            "COLMAP": lambda: _find_colmap_pairs(database_path, 10),
        }.items():
            seconds, pairs = time_call(find_pairs)
            table.print_row(name, len(true_pairs & set(pairs)), f"{seconds:.1f}")
        pairs_path.write_text("".join(pairs_path.read_text().splitlines(keepends=True)[::40]))
        options = pycolmap.ImportedPairingOptions(match_list_path=pairs_path)
        pycolmap.match_image_pairs(database_path, pairing_options=options)
        with closing(sqlite3.connect(database_path)) as connection:
            imported_count, verified_count = connection.execute(
                "SELECT count(*), sum(rows > 0) FROM two_view_geometries"
            ).fetchone()
    print(f"\nOf every 40th pair, COLMAP imported {imported_count} and verified {verified_count}.")


def _crop_image(image: Image.Image, side_fraction: float) -> Image.Image:
    x, y = (int(side * (1 - side_fraction)) for side in image.size)
    return image.crop((x // 3, y * 2 // 3, image.width - x * 2 // 3, image.height - y // 3))


_EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "downscaled 2×": lambda image: image.reduce(2),
    "recompressed": lambda image: image,
    "cropped to 70%": lambda image: _crop_image(image, 0.7),
    "rotated 90°": lambda image: image.rotate(90, expand=True),
    "rotated 10°, cropped": lambda image: _crop_image(
        image.rotate(10, Image.Resampling.BICUBIC), 0.8
    ),
}


def benchmark_duplicates() -> None:
    with tempfile.TemporaryDirectory() as directory:
        copy_directory, edit_by_name = Path(directory, "copies"), {}
        copy_directory.mkdir()
        for path, edit in zip(list_photos()[:300], itertools.cycle(_EDITS)):
            image = _EDITS[edit](Image.open(path).convert("RGB"))
            quality = 20 if edit == "recompressed" else 75
            image.save(copy_directory / path.name, "JPEG", quality=quality)
            edit_by_name[path.name] = edit
        groups = ntn.duplicates([DATA_DIRECTORY / "photos", copy_directory])
    pairs = [pair for group in groups for pair in itertools.combinations(group, 2)]
    detected_names = {first for first, second in pairs if second == f"copies/{first}"}
    table = Table("1,000 photos and 300 edited copies", ["edit", "recall"])
    for edit in _EDITS:
        names = [name for name in edit_by_name if edit_by_name[name] == edit]
        table.print_row(edit, f"{len(detected_names.intersection(names)) / len(names):.1%}")
    table.print_row("all", f"{len(detected_names) / len(edit_by_name):.1%}")
    table.print_row("precision", f"{len(detected_names) / len(pairs):.1%}")
    print("\nOther pairs:", [pair for pair in pairs if pair[1] != f"copies/{pair[0]}"])


def benchmark_video() -> None:
    table = Table("Every 7th frame, cropped and recompressed", ["clip", "queries", "within 1 s"])
    with tempfile.TemporaryDirectory() as directory:
        collection = ntn.Collection.build(DATA_DIRECTORY / "video", directory)
        for clip_path in sorted((DATA_DIRECTORY / "video").iterdir()):
            is_correct = []
            with av.open(clip_path) as container:
                for frame in itertools.islice(container.decode(video=0), 0, None, 7):
                    jpeg = io.BytesIO()
                    _crop_image(frame.to_image(), 0.8).save(jpeg, "JPEG", quality=50)
                    hit = collection.search(jpeg.getvalue(), k=1)[0]
                    time_error = abs(np.mean(hit.time) - frame.time)
                    is_correct.append(hit.path.name == clip_path.name and time_error <= 1)
            table.print_row(clip_path.name, len(is_correct), f"{np.mean(is_correct):.0%}")


def compute_loop_closure_accuracy(example: dict[str, Any]) -> float:
    """Return the fraction of revisits with a correct top hit, given the example's globals."""
    is_revisit = np.asarray(Image.open(DATA_DIRECTORY / "loop" / "truth.bmp").convert("L")) > 127
    is_revisit = np.tril(is_revisit, -example["RECENT"] - 1)
    top_hits = example["revisits"](
        example["images"](DATA_DIRECTORY / "loop" / "frames"), list_photos()[:40]
    )
    is_correct = [is_revisit[frame, hit] for frame, hit, _ in top_hits if is_revisit[frame].any()]
    return float(np.mean(is_correct))


def benchmark_loop() -> None:
    example_path = Path(__file__).parents[1] / "docs" / "examples" / "loop_closure.py"
    accuracy = compute_loop_closure_accuracy(runpy.run_path(str(example_path)))
    print(f"\nThe top hit is correct for {accuracy:.1%} of revisits.")


if __name__ == "__main__":
    run_sections(benchmark_pairs, benchmark_duplicates, benchmark_video, benchmark_loop)
