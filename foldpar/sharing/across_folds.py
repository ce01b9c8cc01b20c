"""Work that folds have in common: ridge and least squares, from one pass over the data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from foldpar.project.patches import patched_methods
from foldpar.sharing.candidate import Candidate
from foldpar.sharing.rule import Declined, guarded, is_amount, is_exactly, require
from foldpar.sharing.rules import ridge_k_fold, ridge_leave_one_out
from foldpar.sharing.rules.ridge import RidgeRule
from foldpar.sharing.rules.ridge_problem import FoldFit, Problem
from foldpar.splits import Split
from foldpar.tasks.data import FoldData


def may_pay(candidates: Iterable[Candidate], first: Split) -> bool:
    is_large = len(first.test) == 1 or first.n_rows >= ridge_k_fold.FEWEST_ROWS
    return first.train is None and is_large and all(map(_is_least_squares, candidates))


def _is_least_squares(candidate: Candidate) -> bool:
    if not is_exactly(candidate, "sklearn.linear_model", "LinearRegression", "Ridge"):
        return False
    try:
        require(not patched_methods(type(candidate.base)), "a method has been replaced")
        if candidate.name == "Ridge":
            RidgeRule().check(candidate)
            return True
    except Declined:
        return False
    tolerance = candidate.get("tol")
    return candidate.get("positive") is False and is_amount(tolerance) and tolerance <= 1e-6


def fit(
    candidates: dict[int, Candidate], folds: Sequence[FoldData], *, is_strict: bool
) -> Iterator[FoldFit | Declined]:
    def work() -> Iterator[FoldFit]:
        usable = [f for f in folds if f.split.train is f.split.within is f.split.y_order is None]
        require(usable, "they do not train on all other rows")
        is_one_out = all(len(fold.split.test) == 1 for fold in usable)
        way = ridge_leave_one_out if is_one_out else ridge_k_fold
        yield from way.fit(Problem(usable, candidates), usable)

    return guarded(work(), is_strict=is_strict)
