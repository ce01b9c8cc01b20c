"""The user's code with its settings: packed in the caller, and set up in a worker."""
