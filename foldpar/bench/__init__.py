"""Time one job in several ways, for `foldpar bench` and the scripts in benchmarks/."""
