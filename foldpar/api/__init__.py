"""The public functions and searches: each checks its arguments, and calls a plan."""
