"""What to do with a fold. Everything foldpar runs is one of a few recipes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from foldpar.records import Failure, Scores
from foldpar.splits import Split
from foldpar.tasks.data import FoldData
from foldpar.types import Params

Chunks = tuple[tuple[int, ...], ...]
Bundle = Chunks  # candidates that share work. It may be divided, but only between its chunks


class Outcome(NamedTuple):
    """What a recipe knows of one candidate on one split."""

    candidate: int
    split: int
    test: Scores = math.nan
    train: Scores | None = None
    fit_time: float = 0.0
    score_time: float = 0.0
    failure: Failure | None = None
    extras: Any = None  # "estimator", "predictions", "kept"
    fits_saved: int = 0
    pruned: bool = False


class Decline(NamedTuple):
    """These candidates turned out not to share their work."""

    candidates: tuple[int, ...]
    reason: str
    is_handed_back: bool = False  # to be spread over idle workers, with no outcome from this task


class Recipe:
    """Fits and scores candidates. A failure is an outcome; an exception ends the call."""

    holds_state = False  # then all that a fold changes is undone, and not just its models
    talks = False  # whether its fits may report and save
    identity_in_words = "the scoring, the metadata or what is returned"

    def run(self, fold: FoldData, candidates: dict[int, Params]) -> Iterator[Outcome | Decline]:
        """Yield an outcome for each candidate that is not handed back, in any order."""
        raise NotImplementedError

    def run_across(
        self, folds: Sequence[FoldData], candidates: dict[int, Params]
    ) -> Iterator[Outcome | Decline]:
        """What can be had for many folds at once. A fold gets all of its outcomes or none."""
        return iter(())

    def bundles(self, n_candidates: int) -> list[Bundle]:
        return [((index,),) for index in range(n_candidates)]

    def most_threads(self, candidates: Sequence[int], n_rows: int) -> int:
        """That a task of these is sure to keep busy."""
        return 1

    def spans_folds(self, candidates: Sequence[Params], split: Split) -> bool:
        """Whether to try `run_across`, given the first of a job's splits."""
        return False

    def asks_for_gpu(self, candidates: Sequence[Params]) -> bool:
        return False

    def identity(self) -> object:
        """All that an outcome depends on, but for the candidate and the fold."""
        raise NotImplementedError

    def candidate_identity(self, candidate: int, params: Params) -> object:
        """All that an outcome depends on through its candidate."""
        return dict(sorted(params.items()))
