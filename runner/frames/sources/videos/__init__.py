"""Helpers of VideoReader: decoding packets, timing and skipping frames, checking a container, and copying pixels."""
