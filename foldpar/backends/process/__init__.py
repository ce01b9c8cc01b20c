"""Slots: worker processes that can each be stopped alone."""
