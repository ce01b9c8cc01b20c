"""How code and data become bytes: to travel, and to be recognised again."""
