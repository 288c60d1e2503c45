"""Helpers of VideoReader: decoding packets, checking a container's structure, and copying a frame's pixels."""
