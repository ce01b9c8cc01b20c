"""How long each candidate takes, learnt from those that have finished."""

from collections.abc import Hashable, Sequence


class Costs:
    def __init__(self) -> None:
        self._sums: dict[tuple[Hashable, int | None], tuple[float, int]] = {}

    def learn(self, cost_key: Hashable, candidate: int | None, seconds: float) -> None:
        """With None for the candidate, it is a guess for all of them."""
        for key in {(cost_key, candidate), (cost_key, None)}:
            total, count = self._sums.get(key, (0.0, 0))
            self._sums[key] = total + seconds, count + 1

    def measured(self, cost_key: Hashable, candidates: Sequence[int]) -> float | None:
        """Seconds for these candidates on one split, if each has been seen."""
        if all((cost_key, each) in self._sums for each in candidates):
            return self.estimated(cost_key, candidates)
        return None

    def estimated(self, cost_key: Hashable, candidates: Sequence[int]) -> float | None:
        """The same, taking an unseen candidate for a typical one. None until one is seen."""
        typical = self._sums.get((cost_key, None))
        if typical is None:
            return None
        sums = (self._sums.get((cost_key, each), typical) for each in candidates)
        return max(sum(total / count for total, count in sums), 1e-6)
