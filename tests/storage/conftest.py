from tests.storage.helpers import (  # noqa: F401
    build_labeled_collection,
    build_small_model,
    make_builder,
    write_photos,
)
