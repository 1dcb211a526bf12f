"""File primitives: atomic writes, the checksummed container format, and the output guard."""
