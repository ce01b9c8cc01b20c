"""Work as workers see it: jobs, folds, scoring, and the runner of a batch."""
