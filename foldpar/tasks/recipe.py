"""What to do with a fold. Everything foldpar runs is one of a few recipes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from foldpar.records import FoldRecord
from foldpar.splits import Split
from foldpar.tasks.data import FoldData

Params = dict[str, Any]


class Recipe:
    """Fits and scores candidates. A failure is returned as a record; an exception ends the run."""

    holds_state = False  # then all that a fold changes is undone, and not just its models
    identity_in_words = "the scoring, the metadata or what is returned"

    def run(self, fold: FoldData, candidates: dict[int, Params]) -> Iterator[FoldRecord]:
        """Yield one record for each candidate, in any order."""
        raise NotImplementedError

    def run_across(
        self, folds: Sequence[FoldData], candidates: dict[int, Params]
    ) -> list[FoldRecord]:
        """Records that can be had for many folds at once. A fold gets all of its own or none."""
        return []

    def groups(self, candidates: Sequence[Params]) -> list[list[list[int]]]:
        """Candidates that should run together, as groups of parts that are never divided."""
        return [[[index]] for index in range(len(candidates))]

    def spans_folds(self, candidates: Sequence[Params], split: Split) -> bool:
        """Whether to try `run_across`, given the first of a job's splits."""
        return False

    def asks_for_gpu(self, candidates: Sequence[Params]) -> bool:
        return False

    def identity(self) -> Any:
        """All that a record depends on, but for the candidate and the fold."""
        raise NotImplementedError

    def candidate_identity(self, params: Params) -> Any:
        """All that a record depends on through its candidate."""
        return dict(sorted(params.items()))
