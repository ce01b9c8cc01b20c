"""Every kernel of an SVM from one Gram matrix.

libsvm keeps kernel values as float32, so it follows the same path as long as each rounds the same
way. The few that lie too near a rounding boundary are computed again as libsvm computes them, and
so is the diagonal, which it keeps in full.
"""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.blas import ddot

from foldpar.sharing.rule import require

_EPSILON = float(np.finfo(float).eps)
_BLOCK_CELLS = 2**15  # stays in the cache
_MOST_IN_DOUBT = 0.002  # of the cells; each costs as much as 500 others
# NumPy's functions may differ from the C library's in the last digit.
_C_LIBRARY = SimpleNamespace(exp=np.vectorize(math.exp), tanh=np.vectorize(math.tanh))


class Kernel(NamedTuple):
    name: str
    gamma: float = 0.0
    coef0: float = 0.0
    degree: int = 0

    def of(self, products: Any, norms: Any, library: Any = np) -> Any:
        """From dot products and the sums of two squared norms, in libsvm's order of operations."""
        if self.name == "linear":
            return products
        if self.name == "rbf":
            return library.exp(-self.gamma * (norms - 2 * products))
        inner = self.gamma * products + self.coef0
        return library.tanh(inner) if self.name == "sigmoid" else _power(inner, self.degree)


def _power(base: Any, times: int) -> Any:
    result = 1.0 if times else base * 0 + 1
    while times:
        result = result * base if times % 2 else result
        times //= 2
        base = base * base if times else base
    return result


class Kernels(NamedTuple):
    training: np.ndarray
    queries: dict[str, np.ndarray]
    error: float  # a bound in practice, for a value of a query


class Gram:
    """Dot products of the training rows with themselves and with each query."""

    def __init__(self, X: np.ndarray, queries: dict[str, np.ndarray]) -> None:
        self._X, self._norms = X, np.array([ddot(row, row) for row in X])
        self._products, self._kernel = X @ X.T, np.empty((len(X), len(X)))
        self._queries = {k: (v @ X.T, np.einsum("ij,ij->i", v, v)) for k, v in queries.items()}
        self._rounding = 2 * _EPSILON * (2 + math.sqrt(X.shape[1]))  # of a dot product
        tables = X, *queries.values()
        self._is_exact = all(np.abs(e).max() < 2**16 and (e == np.rint(e)).all() for e in tables)
        self._never_cancels = all(each.min() >= 0 for each in tables)

    def kernels(self, kernel: Kernel) -> Kernels:
        """The training kernel overwrites the last one."""
        n_rows, n_doubtful = len(self._X), 0
        step = max(1, _BLOCK_CELLS // n_rows)
        with np.errstate(all="ignore"):
            for start in range(0, n_rows, step):
                rows = slice(start, start + step)
                block, error = self._values(kernel, self._products[rows], self._norms[rows])
                self._kernel[rows] = block
                doubtful = (block - error).astype(np.float32) != (block + error).astype(np.float32)
                n_doubtful += int(np.count_nonzero(doubtful))
                require(n_doubtful < _MOST_IN_DOUBT * n_rows**2 + 50, "rounding decides its kernel")
                for row, column in np.argwhere(doubtful) + (start, 0) if doubtful.any() else ():
                    self._kernel[row, column] = self._as_libsvm(kernel, row, column)
            diagonal = kernel.of(self._norms, 2 * self._norms, _C_LIBRARY)
            np.fill_diagonal(self._kernel, diagonal)
            queries = {part: self._values(kernel, *each) for part, each in self._queries.items()}
        largest = max(np.abs(diagonal).max(), *(np.abs(each).max() for each, _ in queries.values()))
        require(largest < 1e30, "its kernel's values are huge")
        error = max(float(np.max(each)) for _, each in queries.values())
        return Kernels(self._kernel, {part: each for part, (each, _) in queries.items()}, error)

    def _values(self, kernel: Kernel, products: np.ndarray, norms: np.ndarray) -> tuple[Any, Any]:
        """Of some rows' kernel, and a bound in practice on how far libsvm's may be from them."""
        if kernel.name == "rbf":
            sums = norms[:, None] + self._norms
            values = kernel.of(products, sums)
            return values, values * (4 * _EPSILON + kernel.gamma * self._rounding * sums)
        values = kernel.of(products, None)
        if self._is_exact:
            error: Any = 0.0
        elif self._never_cancels:
            error = products * self._rounding
        else:
            error = np.sqrt(norms)[:, None] * (self._rounding * np.sqrt(self._norms))
        if kernel.name == "linear":
            return values, error
        error = kernel.gamma * error + 2 * _EPSILON * abs(kernel.coef0) * (error > 0)
        if kernel.name == "sigmoid":
            return values, error * (1 - values * values) + 4 * _EPSILON * np.abs(values)
        inner = np.abs(kernel.gamma * products + kernel.coef0) + error
        return values, error * kernel.degree * _power(inner, max(kernel.degree - 1, 0))

    def _as_libsvm(self, kernel: Kernel, row: int, column: int) -> float:
        norms = self._norms[row] + self._norms[column]
        return float(kernel.of(ddot(self._X[row], self._X[column]), norms, math))
