"""Finds out what a file holds, for `runner probe`."""
