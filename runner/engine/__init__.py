"""Streams frames from a source, through a pipeline on its devices, to a sink."""
