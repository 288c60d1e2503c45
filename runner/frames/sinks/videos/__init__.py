"""Helpers of VideoWriter: codecs and containers, encoding in segments, sound, and writing the container."""
