"""How long each candidate takes, learnt from those that have finished."""

from collections.abc import Hashable, Sequence


class Costs:
    def __init__(self) -> None:
        self._sums: dict[tuple[Hashable, int | None], tuple[float, int]] = {}
        self._shares: dict[tuple[Hashable, int], tuple[float, Hashable]] = {}
        self._bundles: dict[Hashable, tuple[float, float]] = {}  # seconds spent, and those alone

    def learn(self, cost_key: Hashable, candidate: int | None, seconds: float) -> None:
        """With None for the candidate, it is a guess for all of them."""
        for key in {(cost_key, candidate), (cost_key, None)}:
            total, count = self._sums.get(key, (0.0, 0))
            self._sums[key] = total + seconds, count + 1

    def spread(
        self, cost_key: Hashable, candidate: int, bundle: Hashable, seconds: float, alone: float
    ) -> None:
        """Shared work falls to whichever candidate is first. Spread it by what each costs alone."""
        spent, all_alone = self._bundles.get(bundle, (0.0, 0.0))
        self._bundles[bundle] = spent + seconds, all_alone + alone
        self._shares[cost_key, candidate] = alone, bundle

    def share_saved(self, cost_key: Hashable, candidate: int) -> float:
        """Of its bundle's time, by sharing work. Until that is known, all of it."""
        share = self._shares.get((cost_key, candidate))
        spent, all_alone = self._bundles[share[1]] if share else (0, 1)
        return 1 - spent / all_alone

    def measured(self, cost_key: Hashable, candidates: Sequence[int]) -> float | None:
        """Seconds for these candidates on one split, if each has been seen."""
        if all((cost_key, each) in self._sums for each in candidates):
            return self.estimated(cost_key, candidates)
        return None

    def estimated(self, cost_key: Hashable, candidates: Sequence[int]) -> float | None:
        """The same, taking an unseen candidate for a typical one. None until one is seen."""
        if (cost_key, None) not in self._sums:
            return None
        return max(sum(self._of(cost_key, each) for each in candidates), 1e-6)

    def _of(self, cost_key: Hashable, candidate: int) -> float:
        if share := self._shares.get((cost_key, candidate)):
            spent, all_alone = self._bundles[share[1]]
            return share[0] * spent / all_alone
        total, count = self._sums.get((cost_key, candidate)) or self._sums[cost_key, None]
        return total / count
