"""The parts of reading a video file: its packets, its container's structure, and its frames' pixels."""
