"""Finished fits on disk: their keys, the file, and older formats."""
