"""Work that candidates have in common, done once per fold."""
