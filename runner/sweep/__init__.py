"""Sweeps: measuring jobs over a matrix of settings, storing the results, and comparing them with a baseline."""
