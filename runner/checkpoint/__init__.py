"""Saves an executor's state, and decides whether a run may resume from it."""
