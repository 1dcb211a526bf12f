"""What a loaded image consists of."""

from typing import TypeAlias

from ntnindex.features.items import Features
from ntnindex.media.images import DecodedImage

Content: TypeAlias = DecodedImage | Features  # pixels, or precomputed descriptors
