"""The public functions: check arguments, describe the work, shape the result."""
