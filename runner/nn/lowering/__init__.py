"""Turns a graph into kernel launches. `layers.py` is the entry."""
