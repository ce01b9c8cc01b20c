"""Digests that are equal from run to run for as long as objects and their code are."""
