"""What NumPy's global generator gave a call, so that an unseeded run can resume."""

from __future__ import annotations

import contextlib
import json
import weakref
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from foldpar.checkpoint.file import CheckpointFile
from foldpar.fingerprints.objects import Fingerprinter
from foldpar.randomness import Seeding, current_seeding, generators_mark

# How often each call has finished with something drawn, since the generator was last seeded.
_repetitions: weakref.WeakKeyDictionary[Seeding, Counter[tuple[Path, bytes]]]
_repetitions = weakref.WeakKeyDictionary()


class StoredDraws:
    """Calls on the same `subject` get the same draws, so that a larger grid extends a smaller.

    A seed that the user set gives other draws; and so does the very same `call`, repeated after
    it has finished, if anything in it was random.
    """

    def __init__(self, file: CheckpointFile, subject: Any, call: bytes) -> None:
        seeding = current_seeding()
        self._file, self._subject = file, subject
        self._counts, self._call = _repetitions.setdefault(seeding, Counter()), (file.path, call)
        self.repetition = self._counts[self._call]
        self._variant = (seeding.digest, self.repetition) * bool(seeding.digest or self.repetition)
        self.was_random = False
        self.has_drawn_seed = False

    def name_of(self, what: object) -> bytes:
        return Fingerprinter()((self._subject, what, *self._variant)).digest

    def remember(self, what: str, value: Any) -> None:
        """Something that chance has decided, such as a trial's parameters."""
        self._file.write("draws", self.name_of(what), json.dumps(value, default=np.generic.item))

    def recall(self, what: str) -> Any:
        stored = self._file.read("draws", name=self.name_of(what))
        return json.loads(stored[-1][1]) if stored else None

    @contextlib.contextmanager
    def replaying(self, what: str) -> Iterator[None]:
        name = self.name_of(what)
        own = np.random.get_state(legacy=False)
        current = json.dumps(own, default=np.ndarray.tolist)
        stored = self._file.read("draws", name=name)
        is_replay = bool(stored) and stored[0][1] != current
        if is_replay:
            np.random.set_state(json.loads(stored[0][1]))
        elif not stored:
            self._file.write("draws", name, current)
        before = generators_mark()
        try:
            yield
            self.has_drawn_seed |= what == "seed"
            self.was_random |= what != "seed" and generators_mark() != before
        finally:
            if is_replay:
                np.random.set_state(own)

    def finish(self) -> None:
        self._counts[self._call] += self.was_random
