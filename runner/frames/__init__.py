"""What a frame is, and how frames are read and written."""
