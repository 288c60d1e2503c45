"""Sweeps: measuring jobs over a matrix, storing that, and comparing it with a baseline."""
