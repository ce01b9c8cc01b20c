"""How code and data become bytes."""
