"""Grow a forest once for several limits of depth and split size, one tree at a time."""

from __future__ import annotations

import functools
import itertools
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from foldpar.internals.sklearn_trees import Draw, Growth, Limits, TreeBuilder

_PURE = np.finfo(float).eps  # no node with so little impurity is split

Answers = dict[str, np.ndarray]  # by part: rows x outputs x classes


class Shape(NamedTuple):
    limits: Limits
    ccp_alpha: float


class Forests(NamedTuple):
    means: dict[tuple[Shape, int], Answers]  # by shape and size
    seconds: dict[Shape, float]  # for each tree, if it were grown alone
    rows_split: int  # a measure of the work
    rows_split_by_loosest: int


class _Grown(NamedTuple):
    tree: Any
    limits: Limits
    needs: Limits  # the tightest under which it is the same tree
    seconds: float
    rows_split: int


class _Round(NamedTuple):
    """One tree of each forest."""

    answers: dict[Shape, Answers]
    seconds: dict[Shape, float]
    rows_split: list[int]  # by each tree that was grown


def grow_forests(
    builder: TreeBuilder,
    growth: Growth,
    sizes: dict[Shape, set[int]],
    draws: Iterable[Draw],
    queries: dict[str, Any],
    *,
    cut_from: Limits | None,
    n_threads: int,
) -> Forests:
    """The answers are summed in the forest's own order, and each tree is let go."""
    largest = {shape: max(sizes[shape]) for shape in sorted(sizes, key=_loose_first)}
    work: Callable[..., _Round] = functools.partial(_cut_back, cut_from) if cut_from else _exactly
    tasks = (
        (builder, growth, draw, [each for each in largest if largest[each] > n], queries)
        for n, draw in enumerate(itertools.islice(draws, max(largest.values())))
    )
    rounds = (
        _in_threads(work, tasks, n_threads) if n_threads > 1 else itertools.starmap(work, tasks)
    )
    totals: dict[Shape, Answers] = {}
    means, seconds, all_rows, loosest_rows = {}, dict.fromkeys(sizes, 0.0), 0, 0
    for size, each in enumerate(rounds, 1):
        all_rows += sum(each.rows_split)
        loosest_rows += max(each.rows_split)
        for shape, answers in each.answers.items():
            seconds[shape] += each.seconds[shape] / largest[shape]
            if size == 1:
                totals[shape] = {part: np.zeros(e.shape) for part, e in answers.items()}
            for part, total in totals[shape].items():
                total += answers[part]
            if size in sizes[shape]:
                means[shape, size] = {part: total / size for part, total in totals[shape].items()}
    return Forests(means, seconds, all_rows, loosest_rows)


def _in_threads(
    work: Callable[..., _Round], tasks: Iterable[tuple[Any, ...]], n_threads: int
) -> Iterator[_Round]:
    """In order. Unlike `map`, it makes a task's draws only when their turn is near."""
    with ThreadPoolExecutor(n_threads) as pool:
        pending: deque[Future[_Round]] = deque()
        for task in tasks:
            pending.append(pool.submit(work, *task))
            if len(pending) > 2 * n_threads:
                yield pending.popleft().result()
        yield from (each.result() for each in pending)


def _loose_first(shape: Shape) -> tuple[int, int]:
    return -shape.limits.depth, shape.limits.rows


def _allow(looser: Limits, tighter: Limits) -> bool:
    return looser.depth >= tighter.depth and looser.rows <= tighter.rows


def _grow(builder: TreeBuilder, growth: Growth, limits: Limits, draw: Draw) -> _Grown:
    started = time.perf_counter()
    tree = builder.grow(growth, limits, draw)
    seconds = time.perf_counter() - started
    # The splitter draws random numbers at each node that it is tried on, even if it finds no split.
    levels, rows = tree.compute_node_depths(), tree.n_node_samples  # the root's level is 1
    tried = (levels <= limits.depth) & (rows >= limits.rows) & ~(tree.impurity <= _PURE)
    levels, rows = levels[tried], rows[tried]
    needs = Limits(levels.max(initial=0), rows.min(initial=sys.maxsize))
    return _Grown(tree, limits, needs, seconds, int(rows.sum()))


def _answers(tree: Any, queries: dict[str, Any]) -> Answers:
    return {part: tree.value.take(tree.apply(X), 0) for part, X in queries.items()}


def _exactly(
    builder: TreeBuilder, growth: Growth, draw: Draw, shapes: list[Shape], queries: dict[str, Any]
) -> _Round:
    """A tree also is that of tighter limits, if they allow every split that was tried in it."""
    grown: list[_Grown] = []
    known: dict[tuple[Limits, float], Answers] = {}
    answers, seconds = {}, {}
    for shape in shapes:
        limits = shape.limits
        same = next(
            (e for e in grown if _allow(e.limits, limits) and _allow(limits, e.needs)), None
        )
        if same is None:
            grown.append(same := _grow(builder, growth, limits, draw))
        if (key := (same.limits, shape.ccp_alpha)) not in known:
            known[key] = _answers(builder.pruned(same.tree, shape.ccp_alpha), queries)
        answers[shape], seconds[shape] = known[key], same.seconds
    return _Round(answers, seconds, [each.rows_split for each in grown])


def _cut_back(
    loosest: Limits,
    builder: TreeBuilder,
    growth: Growth,
    draw: Draw,
    shapes: list[Shape],
    queries: dict[str, Any],
) -> _Round:
    """A row stops at the first node that the tighter limits would not have split."""
    grown = _grow(builder, growth, loosest, draw)
    tree, answers = grown.tree, {shape: Answers() for shape in shapes}
    if all(_allow(each.limits, grown.needs) for each in shapes):
        whole, seconds = _answers(tree, queries), dict.fromkeys(shapes, grown.seconds)
        return _Round(dict.fromkeys(shapes, whole), seconds, [grown.rows_split])
    levels, rows = tree.compute_node_depths(), tree.n_node_samples
    for part, X in queries.items():
        paths = tree.decision_path(X)
        starts, lengths, on_path = paths.indptr[:-1], np.diff(paths.indptr), rows[paths.indices]
        steps = {
            fewest: np.minimum(np.add.reduceat(on_path >= fewest, starts, dtype=int), lengths - 1)
            for fewest in {each.limits.rows for each in shapes}
        }
        for shape in shapes:
            stops = starts + np.minimum(steps[shape.limits.rows], shape.limits.depth)
            answers[shape][part] = tree.value.take(paths.indices[stops], 0)
    # A tree's time goes by the rows that it splits, which those of each level show.
    by_level = np.bincount(levels, rows * (tree.children_left > 0)).cumsum() + 1
    shares = (by_level[min(e.limits.depth, len(by_level) - 1)] / by_level[-1] for e in shapes)
    seconds = {shape: grown.seconds * share for shape, share in zip(shapes, shares, strict=True)}
    return _Round(answers, seconds, [grown.rows_split])
