"""What the user's function is handed."""

from __future__ import annotations

import numbers
import os
import signal
import threading
import time
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from foldpar.randomness import note_draw
from foldpar.records import Failure, History, Key, by_metric
from foldpar.tasks.data import FoldData
from foldpar.tasks.folder import WorkingFolder
from foldpar.tasks.line import Line, Report, Resumption
from foldpar.tasks.recipe import Outcome
from foldpar.types import Params, Score


class Link:
    """A fold's tie to the caller, for as long as its function runs."""

    def __init__(self, line: Line, fit: Key, resumption: Resumption) -> None:
        self.line, self.fit, self.folder = line, fit, WorkingFolder(line, fit, resumption.files)
        self.process: int | None = os.getpid()
        self.started, self.lock = time.perf_counter(), threading.RLock()
        self._n_reported, self._reporting = len(resumption.history), threading.RLock()
        self._on_sigterm = signal.getsignal(signal.SIGTERM)

    def report(self, numbers: dict[str, float], n_steps: int | None) -> None:
        with self._reporting:
            self._n_reported += 1
            seconds = time.perf_counter() - self.started
            self.line.tell(Report(self.fit, self._n_reported, n_steps, numbers, seconds))

    def finish(self, outcome: Outcome) -> Outcome:
        """Hand over the final folder. If that cannot be read, the scores still count."""
        try:
            if self.process == os.getpid():  # a forked child may leave the function too
                with self.lock:
                    self.folder.hand_over()
        except OSError as error:
            error.add_note("fold.dir could not be handed to the caller.")
            failure = Failure.of_a_part(error, outcome.split, by_metric(outcome.test))
            return outcome._replace(failure=outcome.failure or failure)
        return outcome

    def close(self) -> None:
        if self.process == os.getpid():
            self.process = None
            if self._on_sigterm not in (None, signal.getsignal(signal.SIGTERM)):
                signal.signal(signal.SIGTERM, self._on_sigterm)  # the fold's handler ends with it
            self.folder.close()
            self.line.flush()


class Fold:
    """One split of the data, as `run_folds` and `search_folds` hand it to a function.

    Attributes
    ----------
    index : int
        Position of the split.
    train_indices, test_indices : ndarray
        Row numbers in the whole data set.
    X_train, y_train, X_test, y_test
        This fold's own copies, of the same type as the data; made when first used.
    params : dict
        The candidate's parameters in `search_folds`, else empty.
    seed : int
        The split's seed. The global generators have been seeded from it and from `params`.
    attempt : int
        0, then one more after each crash, lost worker or resumption.
    history : list of dict
        What has been reported. A later attempt starts with it as of the last `save`.
    n_steps : int or None
        Set it to how many reports there will be at most. The time left, and pruning, then need
        not wait for another fold to end.

    Examples
    --------
    >>> from foldpar import run_folds
    >>> def train(fold):
    ...     for epoch in range(len(fold.history), 2):
    ...         (fold.dir / "weights").write_text(str(epoch))
    ...         fold.report(loss=1 / (1 + epoch))
    ...         fold.save()
    ...     return len(fold.X_test)
    >>> first = run_folds(train, list(range(10))).folds[0]
    >>> first.history, (first.dir / "weights").read_text()
    ([{'loss': 1.0}, {'loss': 0.5}], '1')
    """

    def __init__(self, data: FoldData, params: Params, link: Link, resumption: Resumption) -> None:
        self._data = data
        self._link: Link | None = link
        self.attempt = resumption.attempt
        self.history: History = list(map(dict, resumption.history))
        self.n_steps: int | None = None
        self._kept: dict[str, Any] = {}
        self.index = data.index
        self.params = params
        self.train_indices = data.rows("train").copy()
        self.test_indices = data.rows("test").copy()

    @cached_property
    def seed(self) -> int:
        note_draw()  # whatever it seeds is as random as the run's own seed
        return self._data.seed

    @cached_property
    def X_train(self) -> Any:
        return self._data.features("train")

    @cached_property
    def y_train(self) -> Any:
        return self._data.targets("train")

    @cached_property
    def X_test(self) -> Any:
        return self._data.features("test")

    @cached_property
    def y_test(self) -> Any:
        return self._data.targets("test")

    def split_train(self, size: float = 0.1) -> tuple[Any, Any, Any, Any]:
        """Set some training rows aside, for early stopping.

        The split is stratified when y holds classes and keeps groups whole. Under a time-ordered
        splitter it takes the last rows and keeps the splitter's gap; it raises if the rows are not
        sorted by time. Every candidate of a search gets the same rows.

        Parameters
        ----------
        size : float or int, default=0.1
            A share of the training rows, or a number of them.

        Returns
        -------
        X_fit, X_validation, y_fit, y_validation
            In the order of scikit-learn's `train_test_split`.
        """
        from foldpar.tasks.carving import carve_from_fold  # loads scikit-learn

        data, train = self._data, self._data.rows("train")
        y, groups = data.targets("train"), data.training_groups()
        parts = carve_from_fold(data, size, y, groups, self.seed)
        X_fit, X_validation = (data.X.take(train[part]) for part in parts)
        y_fit, y_validation = (data.labels.y.take(train[part]) for part in parts)
        return X_fit, X_validation, y_fit, y_validation

    def keep(self, **things: Any) -> None:
        """Send weights or anything picklable back, to `result.folds[i].kept`."""
        self._kept.update(things)

    def report(self, /, **values: Score) -> None:
        """Note the numbers of one step, such as an epoch. It never waits for the caller.

        They are shown while the fold runs, and come back as `result.folds[i].history`.
        """
        link, step = self._linked(), dict[str, float]()
        for name, value in values.items():
            number = int(value) if isinstance(value, numbers.Integral) else as_number(value)
            if number is None:
                raise TypeError(f"fold.report takes one number a name; got {name}={value!r:.60}.")
            step[name] = number
        self.history.append(dict(step))
        link.report(step, int(self.n_steps) if self.n_steps else None)

    @property
    def dir(self) -> Path:
        """A folder for this candidate and split alone. Its path differs between attempts.

        It starts empty, or as it was at the last `save`. Its final content comes back as
        `result.folds[i].dir`.
        """
        with (link := self._linked()).lock:
            return link.folder.path

    def save(self) -> None:
        """Hand `dir` and the history to the caller, and return once it holds them.

        If this fold is cut off, its next attempt starts from here, on any worker.
        """
        with (link := self._linked()).lock:
            link.folder.save()

    def _linked(self) -> Link:
        if self._link is None or self._link.process != os.getpid():
            raise RuntimeError(
                "fold.report, fold.dir and fold.save work only while the fold's function runs, and "
                "in its own process. Pass the path fold.dir to other processes."
            )
        return self._link

    def __deepcopy__(self, memo: Any) -> Fold:
        return self  # frameworks copy their callbacks, which must still reach the caller

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_link": None}

    def __repr__(self) -> str:
        sizes = f"{len(self.train_indices)} training and {len(self.test_indices)} test rows"
        return f"<Fold {self.index}: {sizes}>"


def as_number(value: Any) -> float | None:
    """None if it is not one. An array or a tensor of one element is."""
    if isinstance(value, str | bytes | list | tuple):
        return None
    try:
        return float(value.item() if hasattr(value, "item") else np.asarray(value).item())
    except (TypeError, ValueError, RuntimeError):
        return None
