"""Workflows that exchange data with other programs: pairs, duplicates, and vector export."""
