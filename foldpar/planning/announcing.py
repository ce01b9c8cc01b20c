"""Tell the user of finished and of failed fits, in scikit-learn's words."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from sklearn.exceptions import FitFailedWarning

from foldpar.records import FoldRecord, NoScoreError, by_metric


def report_failures(records: Iterable[FoldRecord], error_score: Any, *, fatal: bool = True) -> None:
    """Warn once of all failed fits. If none succeeded and that is `fatal`, raise."""
    folds = list(records)
    failures = [each.failure for each in folds if not each.pruned]
    causes = Counter(
        each.traceback or f"{each.kind}: {each.message}\n"
        for each in failures
        if each and each.stage == "fit"
    )
    if not causes:
        return
    details = "\n".join(
        f"{'-' * 80}\n{count} fits failed with the following error:\n{cause}"
        for cause, count in causes.items()
    )
    details = f"\n\nBelow are more details about the failures:\n{details}"
    if fatal and causes.total() == len(failures):
        advice = "No fit raised an error: they were stopped, or their workers died."
        if any(each and each.kind == "error" for each in failures):
            advice = (
                "It is very likely that your model is misconfigured.\n"
                "To debug it, set error_score='raise'."
            )
        raise NoScoreError(f"\nAll the {len(failures)} fits failed.\n{advice}{details}", folds)
    warnings.warn(
        f"\n{causes.total()} fits failed out of a total of {len(failures)}.\nThe score on these "
        f"train-test partitions for these parameters will be set to {error_score}.\nTo debug "
        f"them, set error_score='raise'.{details}",
        FitFailedWarning,
        stacklevel=3,
    )


def announcer(verbose: int, n_splits: int, train: bool) -> Callable[[FoldRecord], None] | None:
    """Prints a line for each finished fit, in the form of scikit-learn's `verbose`."""

    def announce(record: FoldRecord) -> None:
        words = [", ".join(f"{key}={value}" for key, value in sorted(record.params.items())) + ";"]
        trained = by_metric(record.train) if train and record.train is not None else {}
        for name, score in sorted(record.scores.items()) if verbose > 2 else ():
            text = f"train={trained[name]:.3f}, test={score:.3f}" if trained else f"{score:.3f}"
            if isinstance(record.test, dict):
                words.append(f"{name}: ({'' if trained else 'test='}{text})")
            else:
                words.append(f"score=({text})" if trained else f"score={text}")
        words.append(f"total time={record.fit_time + record.score_time:6.1f}s")
        position = f" {record.index + 1}/{n_splits}" if verbose > 2 else ""
        print(f"[CV{position}] END", " ".join(words).lstrip("; "))

    return announce if verbose > 1 else None
