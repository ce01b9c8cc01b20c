"""The `foldpar` command."""
