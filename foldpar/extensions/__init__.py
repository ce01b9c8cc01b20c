"""Splitters, scorers and wrappers that also work in plain scikit-learn."""
