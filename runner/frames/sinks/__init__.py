"""Writing frames: a Writer for each kind of file, and OutputFiles, which decides the file that each frame goes to."""
