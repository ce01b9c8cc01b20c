"""Any other estimator of scikit-learn's: a candidate that is listed twice is fitted once."""

from foldpar.internals.sklearn import plain_parameters
from foldpar.sharing.candidate import Candidate, is_scalar
from foldpar.sharing.rule import Declined, Rule


class RepeatRule(Rule):
    gives_models = True

    def applies_to(self, candidate: Candidate) -> bool:
        own = plain_parameters(candidate.base)
        return bool(own) and all(map(is_scalar, own.values()))

    def check(self, candidate: Candidate) -> None:
        raise Declined("there is no rule for it")
