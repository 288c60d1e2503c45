"""Sends what a pipeline makes to an executor's output files and goldens."""
