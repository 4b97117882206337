"""The loop that polls, evaluates and commits, with all that surrounds it."""
