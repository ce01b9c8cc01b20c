"""Pure functions of scores."""
