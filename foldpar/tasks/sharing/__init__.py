"""Work that candidates have in common, done once per fold. One rule a file."""
