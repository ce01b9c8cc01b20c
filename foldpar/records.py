"""What comes back from a fit. Plain data, shared by every layer."""

from __future__ import annotations

import contextlib
import os
import stat
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, NamedTuple

from foldpar.scratch import TemporaryFolder
from foldpar.stored_names import stored

Scores = float | dict[str, float]
Key = tuple[int, int]  # a candidate and a split
History = list[dict[str, float]]  # what a fit has reported, step by step

# A fit that calls sys.exit() has failed; it must not end the process that runs it.
FIT_ERRORS = (Exception, SystemExit)


class FileEntry(NamedTuple):
    """A file, a folder or a link in a fit's folder."""

    mode: int
    content: str = ""  # a file's digest, or a link's target
    size: int = 0
    mtime_ns: int = 0

    def create(self, path: Path) -> None:
        """With nothing in it."""
        if stat.S_ISLNK(self.mode):
            with contextlib.suppress(OSError):  # Windows may allow none; other workers still get it
                path.symlink_to(self.content)
        elif stat.S_ISDIR(self.mode):
            path.mkdir()
        else:
            path.touch()

    def finish(self, path: Path) -> None:
        if stat.S_ISREG(self.mode):
            os.utime(path, ns=(self.mtime_ns, self.mtime_ns))
            path.chmod(stat.S_IMODE(self.mode))

    def matches(self, path: Path) -> bool:
        return path.is_file() and path.stat().st_size == self.size


Files = dict[str, FileEntry]  # by relative path, each folder before what is in it


@stored
class ResultFolder(NamedTuple):
    """A folder inside a checkpoint, or inside a temporary one that it keeps alive."""

    root: str | TemporaryFolder
    name: str

    @property
    def path(self) -> Path:
        return Path(self.root if isinstance(self.root, str) else self.root.path, self.name)


@stored
class FoldWarning(NamedTuple):
    """A warning raised during a fold."""

    message: str
    categories: tuple[str, ...]  # "module:name" of its class, then of that class's bases
    filename: str
    lineno: int

    def __str__(self) -> str:
        return f"{self.categories[0].partition(':')[2]}: {self.message}"


@stored
@dataclass
class Failure:
    """Why a fold has no score.

    Attributes
    ----------
    fold : int
        Position of the split.
    kind : {"error", "crash", "timeout"}
        An exception, the death of the worker, or the time limit.
    message : str
        The exception's type and text, the signal, or the limit.
    traceback : str
        As printed in the worker; empty unless `kind` is "error".
    stage : {"setup", "fit", "score"}
        Where it happened. A failure in "setup" ends the whole call.
    """

    fold: int
    kind: Literal["error", "crash", "timeout"]
    message: str
    traceback: str = field(default="", repr=False)
    stage: Literal["setup", "fit", "score"] = "fit"
    spared: tuple[str, ...] = field(default=(), repr=False)  # metrics that were scored even so
    exception: Any = field(default=None, repr=False, compare=False)

    @classmethod
    def of(
        cls, error: BaseException, fold: int, stage: Literal["setup", "fit", "score"] = "fit"
    ) -> Failure:
        """Describe a caught exception."""
        message = "".join(traceback.format_exception_only(error)).strip()
        text = "".join(traceback.format_exception(error))
        return cls(fold, "error", message, text, stage, exception=error)

    @classmethod
    def of_a_part(cls, error: BaseException, fold: int, spared: Iterable[str]) -> Failure:
        """Something was wrong with what a function left behind, but not with these scores."""
        failure = cls.of(error, fold, "score")
        failure.spared = tuple(spared)
        return failure


@stored
class NoScoreError(ValueError):
    """Every fit failed, or no candidate of a search has a score.

    Attributes
    ----------
    folds : list of FoldRecord
        With their histories, folders and kept objects.
    failures : list of Failure
    """

    def __init__(self, message: str, folds: Iterable[FoldRecord] = ()) -> None:
        super().__init__(message)
        self.folds = list(folds)
        self.failures = [each.failure for each in self.folds if each.failure]


@stored
@dataclass(slots=True)
class FoldRecord:
    """The outcome of one candidate on one split.

    Attributes
    ----------
    index : int
        Position of the split.
    candidate : int
        Position of the candidate in a search, else 0.
    params : dict
        The candidate's parameters; in nested cross-validation, the ones this fold chose.
    fit_time, score_time : float
        Seconds. Where work was shared, `fit_time` estimates the cost of a fit alone.
    started, elapsed : float
        When the worker began (Unix time), and the seconds it really spent.
    worker : str
        Where it ran.
    warnings : tuple of FoldWarning
    failure : Failure or None
    reused : bool
        Whether it was read from a checkpoint.
    history : list of dict
        What the function passed to `Fold.report`, step by step.
    pruned : bool
        Whether it was stopped, or never begun, because its candidate was hopeless.
    """

    candidate: int
    index: int
    test: Scores = float("nan")
    train: Scores | None = field(default=None, repr=False)
    fit_time: float = 0.0
    score_time: float = 0.0
    failure: Failure | None = None
    extras: Any = field(default=None, repr=False)  # "estimator", "predictions", "kept"
    fits_saved: int = field(default=0, repr=False)
    started: float = field(default=0.0, repr=False)
    elapsed: float = field(default=0.0, repr=False)
    worker: str = ""
    warnings: tuple[FoldWarning, ...] = ()
    params: Any = None
    reused: bool = False
    was_random: bool = field(default=False, repr=False)  # known only with a checkpoint
    history: History = field(default_factory=list, repr=False)
    folder: ResultFolder | None = field(default=None, repr=False)
    pruned: bool = field(default=False, repr=False)

    @property
    def scores(self) -> dict[str, float]:
        """Test scores by metric; a lone metric is named "score"."""
        return by_metric(self.test)

    @property
    def score(self) -> float:
        """The test score of the first metric."""
        return next(iter(self.scores.values()))

    @property
    def kept(self) -> dict[str, Any]:
        """What the function passed to `Fold.keep`."""
        return (self.extras or {}).get("kept", {})

    @property
    def dir(self) -> Path | None:
        """The final content of `Fold.dir`, if it was used; after a crash, its last save.

        It is in the checkpoint, or else lasts as long as this record.
        """
        return self.folder.path if self.folder else None

    def has_failed(self, metric: str) -> bool:
        """Whether this metric's score is only a stand-in for one that could not be had."""
        return self.failure is not None and metric not in self.failure.spared

    def __reduce__(self) -> tuple[Any, ...]:
        # Three times as fast as the default, which shows on thousands of tiny fits.
        return FoldRecord, _values_of(self)


_values_of = attrgetter(*(each.name for each in fields(FoldRecord)))


def by_metric(scores: Scores) -> dict[str, float]:
    """Scores as a dict, whether there is one metric or several."""
    return scores if isinstance(scores, dict) else {"score": scores}


@stored
@dataclass
class RunSummary:
    """How a call went.

    Attributes
    ----------
    where : str
    wall_seconds : float
        From the call to its end.
    fold_seconds : float
        What the workers spent, summed.
    n_fits : int
        Candidates times splits, without refits.
    n_reused : int
        Those of them that a checkpoint had.
    n_saved : int
        Fits of models and pipeline steps that sharing made needless.
    not_shared : tuple of str
        Why candidates did not share their work, or not all of it.
    """

    where: str = ""
    wall_seconds: float = 0.0
    fold_seconds: float = 0.0
    n_fits: int = 0
    n_reused: int = 0
    n_saved: int = 0
    not_shared: tuple[str, ...] = ()
