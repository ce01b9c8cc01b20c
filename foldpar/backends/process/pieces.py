"""What a worker process sends. Large things go in pieces, so that no relay holds one whole."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from typing import Any

# The first byte of each piece.
READY, DONE, DONE_ON_GPU, STALE = b"r", b"d", b"g", b"x"
DELIVERING = b"e"  # the user's code has ended
YIELDED, SAID, TOLD = b"y", b"s", b"t"  # by the batch, its output, and its line
MORE, MORE_YIELDED = b"+", b"*"  # all pieces but the last of one of those

PIECE_BYTES = 2**21


def pieces_of(kind: bytes, content: Any) -> Iterator[bytes]:
    whole = memoryview(pickle.dumps(content, protocol=5))
    more = MORE_YIELDED if kind == YIELDED else MORE
    for start in range(0, len(whole), PIECE_BYTES):
        is_last = start + PIECE_BYTES >= len(whole)
        yield (kind if is_last else more) + whole[start : start + PIECE_BYTES]


class Joiner:
    """For the pieces of one batch, in their order."""

    def __init__(self) -> None:
        self._held = bytearray()

    def join(self, pieces: Iterable[bytes]) -> Iterator[bytearray]:
        """The pickles that these pieces complete."""
        for piece in pieces:
            self._held += memoryview(piece)[1:]
            if piece[:1] not in (MORE, MORE_YIELDED):
                whole, self._held = self._held, bytearray()
                yield whole
