"""From a call's arguments to jobs and plans: splitting, routing, searching and placement."""
