"""All that a job's results depend on, as far as it is known before any fit."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import scipy
import sklearn

from foldpar.fingerprints.code import Name
from foldpar.fingerprints.objects import Fingerprint, Fingerprinter
from foldpar.inputs.named import files_named_by
from foldpar.isolation.settings import unusual_arithmetic
from foldpar.project import effects
from foldpar.project.ownership import loaded_user_modules
from foldpar.project.sources import source_of
from foldpar.tasks.job import Data, Job

REVISION = 2  # goes up when a fix changes scores, so that the wrong ones are not reused
KEY_BYTES = 16
_COSMETIC_SETTINGS = ("display", "print_changed_only")

Dependencies = dict[str, str]  # the digest of each name


class DataKey(NamedTuple):
    digest: bytes
    names: frozenset[Name]
    files: list[str]


class Keys(NamedTuple):
    context: bytes
    candidates: list[bytes]
    folds: dict[int, bytes]
    aspects: dict[str, str]  # the digest of each part of the call, to tell the user which changed
    dependencies: list[Dependencies]  # of each candidate, with those that all have
    named_files: list[str]  # by parameters, constants and globals
    data_files: list[str]

    @property
    def all_dependencies(self) -> Dependencies:
        distinct = {id(each): each for each in self.dependencies}.values()
        return {name: digest for each in distinct for name, digest in each.items()}

    @property
    def is_complete(self) -> bool:
        """Whether the keys alone decide a result: there is no code of the user's, and no file."""
        return not (any(self.dependencies) or self.named_files or self.data_files)


class KeyMaker:
    """For the jobs of one call."""

    def __init__(self, version: str | None) -> None:
        self.fingerprint, self._version = Fingerprinter(), version
        self._of_data: dict[Data, DataKey] = {}
        self._reached: dict[frozenset[Name], tuple[Dependencies, list[str]]] = {}

    def digest(self, obj: Any) -> bytes:
        return self.fingerprint(obj).digest[:KEY_BYTES]

    def of_data(self, data: Data) -> DataKey:
        if data not in self._of_data:
            X = data.X_payload.content  # data on a cluster was digested there
            is_here = not data.is_remote
            found = (
                self.fingerprint(X, "features") if is_here else Fingerprint(X, frozenset(), set())
            )
            whole = self.fingerprint((found.digest, *data.labels_payload.content), "data")
            files = files_named_by(found.strings | whole.strings, is_data=True)
            names = found.dependencies | whole.dependencies
            self._of_data[data] = DataKey(whole.digest, names, files)
        return self._of_data[data]

    def of_call(self, arguments: dict[str, Any]) -> bytes:
        found = self.fingerprint(arguments)
        return self.digest((found.digest, self._reach(found.dependencies)[0], self._version))

    def of_job(self, job: Job) -> Keys:
        data, recipe = self.of_data(job.data), self.fingerprint(job.recipe.identity())
        identities = [job.recipe.candidate_identity(*each) for each in enumerate(job.candidates)]
        candidates = list(map(self.fingerprint, identities))
        if len({each.digest for each in candidates}) < len(candidates):  # n_jobs is searched
            candidates = [self.fingerprint(each, "exact") for each in identities]
        aspects = {
            "the data": data.digest,
            job.recipe.identity_in_words: recipe.digest,
            "the seed": job.seed,
            "the order in time": job.chronology and tuple(map(str, job.chronology)),
            "a library's version or setting": (*library_context(), unusual_arithmetic(), REVISION),
            "the version": self._version,
        }
        folds = {
            index: hashlib.sha256(b"%d " % index + split.digest()).digest()[:KEY_BYTES]
            for index, split in job.splits.items()
        }
        keys = [each.digest[:KEY_BYTES] for each in candidates]
        told = aspects | {"the splits": list(folds.values()), "the parameters": keys}
        reached = [
            self._reach(e.dependencies | recipe.dependencies | data.names) for e in candidates
        ]
        strings = recipe.strings.union(*(each.strings for each in candidates))
        files = {path for _, paths in reached for path in paths}
        return Keys(
            self.digest(list(aspects.values())),
            keys,
            folds,
            {name: self.digest(value).hex() for name, value in told.items()},
            [dependencies for dependencies, _ in reached],
            sorted(files.union(files_named_by(strings, is_data=False))),
            data.files,
        )

    def _reach(self, names: frozenset[Name]) -> tuple[Dependencies, list[str]]:
        if names not in self._reached:
            reached = self.fingerprint.reached_from([*names, *self._patches(is_users=bool(names))])
            strings = set[str]().union(*(each.strings for each in reached.values()))
            self._reached[names] = (
                {str(name): each.digest[:KEY_BYTES].hex() for name, each in reached.items()},
                files_named_by(strings, is_data=False) if strings else [],
            )
        return self._reached[names]

    def _patches(self, *, is_users: bool) -> Iterable[Name]:
        """What the user's source assigns in libraries; for a library's job, in scikit-learn."""
        sources = filter(None, map(source_of, loaded_user_modules()))
        texts: list[list[Any]] = [effects.script_texts(), *([each.text] for each in sources)]
        assigned = (name for each in texts for name in effects.effects_of(each).assigned)
        wanted = (name for name in assigned if is_users or name.startswith("sklearn."))
        values = effects.library_attributes(each for each in wanted if ".display." not in each)
        label = "what the script sets in libraries" if is_users else "a patch to scikit-learn"
        named = self.fingerprint.code.setting("", label, sorted(values.items()))
        return [named] if named and (values or is_users) else []


def library_context() -> tuple[dict[str, Any], tuple[Any, ...]]:
    settings = {k: v for k, v in sklearn.get_config().items() if k not in _COSMETIC_SETTINGS}
    return settings, (sys.version_info[:2], np.__version__, scipy.__version__, sklearn.__version__)
