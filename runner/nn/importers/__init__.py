"""Reads ONNX, NNEF and stored graphs into Graphs."""
