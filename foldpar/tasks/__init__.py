"""What runs in a worker: slice, seed, fit, score."""
