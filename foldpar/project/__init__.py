"""The user's project: which modules are theirs, their files, and how a worker imports them."""
