"""Exceptions that pass between layers."""

from __future__ import annotations

import pickle


class CannotTravel(pickle.PicklingError):
    """Something that a fold needs, or gives, cannot get from one process to another."""

    needs: str | None = None  # a module, or "__main__:name", that the caller could still send
    latest: CannotTravel | None = None

    @classmethod
    def noted(cls, message: str, needs: str | None = None) -> CannotTravel:
        """One to raise inside a fit. It is remembered, because the fit may catch it and go on."""
        error = cls.latest = cls(message)
        error.needs = needs
        return error


class StaleWorker(BaseException):
    """What this process has loaded cannot be undone, so the batch needs a new one."""


class Cancelled(BaseException):
    """Ends a fit that nobody wants any more, from inside a report or a save."""
