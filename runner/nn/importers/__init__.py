"""Reads ONNX and NNEF models into Graphs."""
