"""Runs jobs: the supervisor, and the executor processes that it starts."""
