"""Writing frames: a Writer for each kind of file, and an Output that decides which file each frame goes to."""
