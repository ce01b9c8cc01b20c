"""What foldpar's functions take, as protocols and aliases."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, SupportsFloat, TypeAlias

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike


class Estimator(Protocol):
    def fit(self, *arguments: Any, **metadata: Any) -> Any: ...

    def get_params(self, deep: bool = True) -> dict[str, Any]: ...

    def set_params(self, **params: Any) -> Any: ...


class Splitter(Protocol):
    def split(self, *data: Any, **metadata: Any) -> Iterator[tuple[ArrayLike, ArrayLike]]: ...

    def get_n_splits(self, *data: Any, **metadata: Any) -> int: ...


class Indexable(Protocol):
    """An array, a sparse matrix, a table, a list or a map-style data set."""

    def __getitem__(self, key: Any, /) -> Any: ...


class DaskFuture(Protocol):
    def result(self) -> Any: ...


class DaskClient(Protocol):
    def submit(self, *arguments: Any, **options: Any) -> Any: ...


class DaskCluster(Protocol):
    @property
    def scheduler_address(self) -> str: ...


Rows: TypeAlias = "Indexable | DaskFuture"  # Dask's collections and delayed values are indexable
Params: TypeAlias = dict[str, Any]
ParamGrid: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]
Space: TypeAlias = Mapping[str, Any] | Callable[[Any], Params | None]  # or of an Optuna trial
CV: TypeAlias = "int | Splitter | Iterable[tuple[ArrayLike, ArrayLike]] | None"
Scorer: TypeAlias = Callable[..., Any]  # of a fitted estimator, X and y
Metrics: TypeAlias = str | Scorer | Sequence[str] | set[str] | Mapping[str, str | Scorer] | None
Score: TypeAlias = SupportsFloat
ErrorScore: TypeAlias = float | Literal["raise"]
RandomState: TypeAlias = "int | np.random.RandomState | None"
BackendName: TypeAlias = str | DaskClient | DaskCluster
ShareWork: TypeAlias = bool | Literal["equivalent"]
