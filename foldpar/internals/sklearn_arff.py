"""The ARFF reader that scikit-learn ships. SciPy's takes no strings, and only ASCII."""

from sklearn.externals._arff import ArffException, loads

__all__ = ["ArffException", "loads"]
