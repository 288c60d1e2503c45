"""Passes that rewrite a graph so that it needs fewer and faster kernels. `fitting.py` runs them in order."""
